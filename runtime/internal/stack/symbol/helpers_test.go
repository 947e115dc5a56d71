package symbol

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o644))
}

const testBuildID = "0123456789abcdef"

// build makes lib.so of testdata/library.c in a new folder, runs a shell command
// there, and returns the file with the addresses of its symbols.
func build(t testing.TB, flags, then string) (path string, symbols map[string]uint64) {
	t.Helper()
	source, err := filepath.Abs("testdata/library.c")
	check(t, err)
	dir := t.TempDir()
	script := `gcc -O1 -shared -fPIC -Wl,--build-id=0x` + testBuildID + " " + flags + ` -o whole.so "$0"; cp whole.so lib.so; ` + then
	command := exec.Command("sh", "-ec", script, source)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	file, err := elf.Open(filepath.Join(dir, "whole.so"))
	check(t, err)
	defer file.Close()
	list, err := file.Symbols()
	check(t, err)
	symbols = map[string]uint64{}
	for _, s := range list {
		symbols[s.Name] = s.Value
	}
	return filepath.Join(dir, "lib.so"), symbols
}

// mappingOf maps a whole file at an address.
func mappingOf(t testing.TB, path string, start uint64) proc.Mapping {
	t.Helper()
	var stat unix.Stat_t
	check(t, unix.Stat(path, &stat))
	return proc.Mapping{Start: start, End: start + uint64(stat.Size), FileID: proc.FileID{Device: stat.Dev, Inode: stat.Ino}, Path: path}
}

// show gives frames as "name@file:line", without what is not known.
func show(frames []event.Frame) string {
	var parts []string
	for _, f := range frames {
		if f.File != "" {
			f.Symbol += fmt.Sprintf("@%s:%d", filepath.Base(f.File), f.Line)
		}
		parts = append(parts, f.Symbol)
	}
	return strings.Join(parts, " ")
}

type warnings []string

func (w *warnings) add(text string) { *w = append(*w, text) }

func (w *warnings) wantOne(t testing.TB, part string) {
	t.Helper()
	if len(*w) != 1 || !strings.Contains((*w)[0], part) {
		t.Errorf("got the warnings %q, want one with %q", *w, part)
	}
}
