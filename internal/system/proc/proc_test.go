package proc

import (
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestLinksStayInsideARoot(t *testing.T) {
	root := t.TempDir()
	if err := errors.Join(os.Mkdir(root+"/usr", 0o700), os.WriteFile(root+"/usr/sh", nil, 0o600), os.Symlink("/../usr", root+"/bin"),
		os.Symlink("/loop", root+"/loop")); err != nil {
		t.Fatal(err)
	}
	if got, ok := Resolve(root, "/bin/sh"); !ok || got != root+"/usr/sh" {
		t.Errorf("/bin/sh is %s", got)
	}
	if got, ok := Resolve(root, "/loop"); ok {
		t.Errorf("a loop ends at %s", got)
	}
}

type stuckReader chan struct{}

func (r stuckReader) ReadAt([]byte, int64) (int, error) {
	<-r
	return 0, io.EOF
}

func TestAStuckFileIsGivenUp(t *testing.T) {
	stuck := make(stuckReader)
	defer close(stuck)
	r := newTimedReader(stuck)
	r.left.Store(int64(time.Millisecond))
	for range 2 {
		if _, err := r.ReadAt(make([]byte, 1), 0); !errors.Is(err, ErrStalled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestRootKeepsLinksAndPipesOut(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.Symlink("/etc/passwd", dir+"/link"), unix.Mkfifo(dir+"/pipe", 0o600), os.WriteFile(dir+"/file", []byte("x"), 0o600)); err != nil {
		t.Fatal(err)
	}
	root := OpenRoot(dir)
	defer root.Close()
	for path, opens := range map[string]bool{"/file": true, "../../file": true, "/link": false, "/pipe": false, "/": false} {
		if _, err := root.Open(path); (err == nil) != opens {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestOwnMappings(t *testing.T) {
	self, _ := os.Executable()
	code := uint64(reflect.ValueOf(TestOwnMappings).Pointer())
	mappings := CodeMappings(os.Getpid())
	i := slices.IndexFunc(mappings, func(m Mapping) bool { return m.Start <= code && code < m.End })
	if i < 0 || mappings[i].Path != self {
		t.Fatalf("%#x is not in %s among %+v", code, self, mappings)
	}
	if file, err := Open(self); err != nil || !file.Is(mappings[i].FileID) || !file.Unchanged() {
		t.Errorf("%s is not the file of %+v: %v", self, mappings[i], err)
	}
	if prefix, name := SplitRoot(Path(os.Getpid(), "root") + self); name != self || prefix != Path(os.Getpid(), "root") {
		t.Errorf("the path through /proc splits into %s and %s", prefix, name)
	}
	if threads := Threads(os.Getpid()); !slices.Contains(threads, unix.Gettid()) || !slices.Contains(All(), os.Getpid()) {
		t.Errorf("this thread is not among %v, or this process not among all", threads)
	}
}

func TestMappingWithAnOddName(t *testing.T) {
	m, executable := parseMapping("1000-3000 r-xp 00002000 fe:01 42      /a b/c (deleted)")
	name, deleted := m.Name()
	if want := (Mapping{0x1000, 0x3000, 0x2000, FileID{Device: unix.Mkdev(254, 1), Inode: 42}, "/a b/c (deleted)"}); m != want || !executable || name != "/a b/c" || !deleted {
		t.Errorf("got %+v, named %q", m, name)
	}
}
