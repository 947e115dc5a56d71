package symbol

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// No process has a pid this high, so none of these tests reads one's /proc.
const (
	parentPID = 1<<23 + iota
	childPID
)

const loadBase = 0x7000_0000

func newProcesses(t testing.TB, options Options) *Processes {
	p := NewProcesses(options)
	t.Cleanup(p.Close)
	return p
}

// run starts a file in a process, and returns a time after that.
func (p *Processes) run(t testing.TB, pid uint32, path string) uint64 {
	p.Exec(pid, proc.Now())
	p.Map(pid, mappingOf(t, path, loadBase), proc.Now())
	return proc.Now()
}

func (p *Processes) name(pid uint32, time, address uint64) string {
	memory := p.Memory(pid, time, address)
	return show(memory.AppendFrames(nil, address, Exact))
}

func TestSourcesOfNames(t *testing.T) {
	const (
		lines = "folded@library.c:6 hidden@library.c:11"
		split = "objcopy --only-keep-debug lib.so lib.debug; strip lib.so; "
		link  = "objcopy --add-gnu-debuglink=lib.debug lib.so; "
		noID  = " -Wl,--build-id=none"
	)
	for name, c := range map[string]struct{ flags, then, want string }{
		"symtab":               {"", "", "hidden"},
		"dynsym":               {"", "strip lib.so", ""},
		"DWARF 4":              {"-gdwarf-4", "", lines},
		"DWARF 5, compressed":  {"-gdwarf-5 -gz", "", lines},
		"build id":             {"-g", split + "mkdir -p debug/.build-id/01; mv lib.debug debug/.build-id/01/23456789abcdef.debug", lines},
		"debuglink":            {"-g" + noID, split + link, lines},
		"debuglink in .debug":  {"-g", split + link + "mkdir .debug; mv lib.debug .debug", lines},
		"another build's file": {"-g" + noID, split + link + "echo >>lib.debug", ""},
		"a relative folder":    {"-g", split + link + "mkdir dbg; mv lib.debug dbg", lines},
		"a pipe for that file": {"-g", split + link + "rm lib.debug; mkfifo lib.debug", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path, symbols := build(t, c.flags, c.then)
			p := newProcesses(t, Options{DebugInfo: true, DebugDirs: []string{filepath.Join(filepath.Dir(path), "debug"), "dbg"}})
			time := p.run(t, parentPID, path)
			if got := p.name(parentPID, time, loadBase+symbols["in_folded"]); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if got, _, _ := strings.Cut(p.name(parentPID, time, loadBase+symbols["exported"]+1), "@"); got != "exported" {
				t.Errorf("got %q, want exported", got)
			}
		})
	}
}

// go test builds without a symbol table or DWARF, which leaves the pclntab.
func TestGoProgram(t *testing.T) {
	p := newProcesses(t, Options{DebugInfo: true})
	got := p.name(uint32(os.Getpid()), proc.Now(), uint64(reflect.ValueOf(TestGoProgram).Pointer()))
	if !strings.Contains(got, "/symbol.TestGoProgram@processes_test.go:") {
		t.Errorf("got %q", got)
	}
}

func TestAProcessWhoseFirstThreadHasEnded(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "main.c"), `#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
pthread_t first, second;
void *stay(void *unused) { pthread_join(first, 0); printf("%p\n", stay); fflush(stdout); pause(); }
int main(void) { first = pthread_self(); pthread_create(&second, 0, stay, 0); pthread_exit(0); }`)
	command := exec.CommandContext(t.Context(), "sh", "-c", "gcc -pthread main.c && exec ./a.out")
	command.Dir = dir
	output, err := command.StdoutPipe()
	check(t, err)
	check(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // it is killed
	var address uint64
	_, err = fmt.Fscan(output, &address)
	check(t, err)
	if got := newProcesses(t, Options{}).name(uint32(command.Process.Pid), proc.Now(), address); got != "stay" {
		t.Errorf("got %q", got)
	}
}

func TestHistory(t *testing.T) {
	first, symbols := build(t, "", "")
	second, _ := build(t, "-Dhidden=other", "")
	address := loadBase + symbols["hidden"]
	p := newProcesses(t, Options{})

	before := proc.Now()
	p.run(t, parentPID, first)
	p.Fork(parentPID, childPID, proc.Now())
	forked := proc.Now()
	replaced := p.run(t, childPID, second)
	p.Exit(childPID, proc.Now())
	p.Fork(parentPID, childPID, proc.Now())
	reused := proc.Now()
	p.Map(childPID, mappingOf(t, second, loadBase), proc.Now())
	remapped := proc.Now()
	p.Exit(childPID, proc.Now())
	check(t, os.Remove(first))
	check(t, os.Remove(second))

	expect := func(names map[uint64]string) {
		t.Helper()
		for time, want := range names {
			if got := p.name(childPID, time, address); got != want {
				t.Errorf("%d ns in: got %q, want %q", time-before, got, want)
			}
		}
	}
	expect(map[uint64]string{before: "", forked: "hidden", replaced: "other", reused: "hidden", remapped: "other"})
	p.Keep(childPID, replaced)
	p.Prune(proc.Now())
	expect(map[uint64]string{forked: "", replaced: "other"})
	p.Prune(proc.Now())
	if p.spaces != 0 || len(p.files.open) != 0 || p.cache.total != 0 {
		t.Errorf("%d processes, %d files and %d bytes of tables are left", p.spaces, len(p.files.open), p.cache.total)
	}
}

func TestOverwrittenFileGivesNoWrongNames(t *testing.T) {
	path, symbols := build(t, "", "")
	var said warnings
	p := newProcesses(t, Options{Warn: said.add})
	time := p.run(t, parentPID, path)
	other, _ := build(t, "-g -Dhidden=other", "")
	content, err := os.ReadFile(other)
	check(t, err)
	write(t, path, string(content))
	later := p.run(t, childPID, path)
	if got := p.name(parentPID, time, loadBase+symbols["hidden"]); got != "" {
		t.Errorf("the first run has the name %q", got)
	}
	if got := p.name(childPID, later, loadBase+symbols["hidden"]); got != "other" {
		t.Errorf("the second run has the name %q", got)
	}
	said.wantOne(t, "overwritten")
}

func TestDemangling(t *testing.T) {
	for mangled, want := range map[string]string{
		"_ZN5shape6Circle4areaEi":                       "shape::Circle::area(int)",
		"_Znwm@plt":                                     "operator new(unsigned long)@plt",
		"_ZN4core3fmt5write17h0123456789abcdefE":        "core::fmt::write",
		"_RNvNtCs1234_7mycrate3foo3bar":                 "mycrate::foo::bar",
		"_Zebra":                                        "_Zebra",
		"_ZN4core3fmt5write17h0123456789abcdefE.llvm.1": "core::fmt::write",
	} {
		if got := demangled(mangled); got != want {
			t.Errorf("%s: got %q, want %q", mangled, got, want)
		}
	}
}
