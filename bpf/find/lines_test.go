package find

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
)

const linesSource = `volatile int sink;
static inline __attribute__((always_inline)) void store(int value)
{
	sink = value;
	sink = value + 1;
}



int main(int argc, char **argv)
{
	int twice = 2 * argc;
	store(twice);
	return sink;
}
`

func TestEveryLine(t *testing.T) {
	dir := t.TempDir()
	source, path := filepath.Join(dir, "lines.c"), filepath.Join(dir, "lines")
	if err := os.WriteFile(source, []byte(linesSource), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, "gcc", "-g", "-o", path, source)
	for function, want := range map[string]string{
		"main":  "11 {|12 int twice = 2 * argc;|14 return sink;|15 }",
		"store": "4 sink = value;|5 sink = value + 1;|6 }",
	} {
		entries, err := New(Options{}).List("uprobe:" + path + ":" + function + "@*")
		var lines []string
		for _, entry := range entries {
			lines = append(lines, strings.TrimPrefix(entry.Name, "uprobe:"+path+"@"+source+":")+" "+entry.Source)
		}
		if got := strings.Join(lines, "|"); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", function, got, err, want)
		}
	}
	for search, want := range map[string]string{
		"uprobe:P:main@*":   "P.c:14|int argc|char ** argv|int locals.twice|",
		"uprobe:P:store@*":  "P.c:4|int value|",
		"uprobe:P:absent@*": `P has no function "absent" with a line`,
	} {
		if got := listing(path, search); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", search, got, want)
		}
	}
}

// standIn links two units of a kernel into a file that has the running one's build id. It is only listed, never probed.
func standIn(t *testing.T, flags ...string) (path, buildID string) {
	t.Helper()
	notes, _ := os.ReadFile("/sys/kernel/notes")
	if buildID = elffile.BuildID(notes); buildID == "" {
		t.Skip("this kernel has no build id")
	}
	dir := t.TempDir()
	path = filepath.Join(dir, "vmlinux")
	args := append(flags, "-g", "-O2", "-nostdlib", "-static", "-Wl,--build-id=0x"+buildID+",--defsym=_stext=1,-e,outer", "-o", path)
	for name, text := range map[string]string{
		"one.c": "#line 1 \"kernel/signal.c\"\nextern volatile int sink;\nstatic inline void only_inlined(int level)\n{\n\tsink = level;\n}\n" +
			"void other(int);\nvoid outer(int n) { sink = 0; only_inlined(n); other(n); }",
		"two.c": "#line 1 \"arch/x86/kernel/signal.c\"\nvolatile int sink;\nvoid other(int depth)\n{\n\tsink = depth;\n}",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, filepath.Join(dir, name))
	}
	run(t, "gcc", args...)
	return path, buildID
}

func TestLinesOfTheImage(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	// The units of the second depend on each other.
	for _, flags := range [][]string{nil, {"-flto"}} {
		path, _ := standIn(t, flags...)
		for search, want := range map[string]string{
			"kprobe:only_inlined":               "kprobe:only_inlined|int level",
			"kprobe@kernel/signal.c:4":          "kprobe@kernel/signal.c:4|int level",
			"kprobe@x86/kernel/signal.c:4":      "kprobe@x86/kernel/signal.c:4|int depth",
			"kprobe@signal.c:4":                 "signal.c may be arch/x86/kernel/signal.c, kernel/signal.c; give more of its path",
			"kprobe@arch/x86/kernel/signal.c:1": "no statement of the kernel starts at that place in arch/x86/kernel/signal.c|list the lines",
		} {
			if got := listingWith(Options{Vmlinux: path}, path, search); !strings.HasPrefix(got, want) {
				t.Errorf("%v %s: got %q, want %q", flags, search, got, want)
			}
		}
	}
}

func TestImageIsFetchedOnlyForALine(t *testing.T) {
	if _, err := (kernelfile.Search{}).Image(); err == nil {
		t.Skip("the kernel's debug file is installed, so none would be fetched")
	}
	path, buildID := standIn(t)
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1); r.URL.Path == "/buildid/"+buildID+"/debuginfo" {
			http.ServeFile(w, r, path)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("DEBUGINFOD_URLS", server.URL)
	if got := listing(path, "kprobe:only_inlined"); !strings.Contains(got, "if it is inlined") || requests.Load() > 0 {
		t.Errorf("after %d requests, a name that may be mistyped gave %q", requests.Load(), got)
	}
	if got := listing(path, "kprobe@kernel/signal.c:4"); got != "kprobe@kernel/signal.c:4|int level" {
		t.Errorf("got %q", got)
	}
}
