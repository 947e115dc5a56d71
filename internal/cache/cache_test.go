package cache

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var folder = Folder{Limit: 64 << 20}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func emptyCache(t *testing.T) string {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	dir, err := folder.Dir()
	must(t, err)
	return dir
}

func TestDoubtfulEntriesAreNotUsed(t *testing.T) {
	for name, spoil := range map[string]func(entry string) error{
		"cut short":     func(entry string) error { return os.Truncate(entry, 100) },
		"empty":         func(entry string) error { return os.Truncate(entry, 0) },
		"writable":      func(entry string) error { return os.Chmod(entry, 0o666) },
		"open folder":   func(entry string) error { return os.Chmod(filepath.Dir(entry), 0o777) },
		"sticky folder": func(entry string) error { return os.Chmod(filepath.Dir(entry), 0o777|fs.ModeSticky) },
		"open parent":   func(entry string) error { return os.Chmod(filepath.Dir(filepath.Dir(entry)), 0o777) },
		"link": func(entry string) error {
			return errors.Join(os.Rename(entry, entry+"2"), os.Symlink(entry+"2", entry))
		},
		"pipe": func(entry string) error { return errors.Join(os.Remove(entry), syscall.Mkfifo(entry, 0o600)) },
	} {
		t.Run(name, func(t *testing.T) {
			inputs := []string{"input"}
			entry := filepath.Join(emptyCache(t), entryName(inputs))
			must(t, writeEntry(entry, bytes.Repeat([]byte("old"), 100)))
			must(t, spoil(entry))
			value, err := folder.Get(inputs, func() ([]byte, error) { return []byte("new"), nil })
			if err != nil || string(value) != "new" {
				t.Errorf("got %.10q, %v", value, err)
			}
		})
	}
}

func TestRunsShareTheCache(t *testing.T) {
	dir := emptyCache(t)
	want := bytes.Repeat([]byte("x"), 1<<18)
	var runs sync.WaitGroup
	for range 16 {
		runs.Go(func() {
			if got, err := folder.Get([]string{"input"}, func() ([]byte, error) { return want, nil }); err != nil || !bytes.Equal(got, want) {
				t.Errorf("got %d bytes, %v", len(got), err)
			}
		})
	}
	runs.Wait()
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("the cache holds %v", files)
	}
}

func TestTrimKeepsWhatWasUsedLast(t *testing.T) {
	dir := emptyCache(t)
	for age, name := range []string{"a.ktc", "b.ktc", "c.ktc", "d.ktc", "notes"} {
		must(t, writeEntry(filepath.Join(dir, name), nil))
		must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-time.Duration(age+1)*time.Hour)))
	}
	_, err := readEntry(filepath.Join(dir, "d.ktc"))
	must(t, err)
	trim(dir, 2*blockSize)
	left, err := fs.Glob(os.DirFS(dir), "*")
	must(t, err)
	if diff := cmp.Diff([]string{"a.ktc", "d.ktc", "notes"}, left); diff != "" {
		t.Error(diff)
	}
}
