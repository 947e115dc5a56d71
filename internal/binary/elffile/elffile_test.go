package elffile

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/internal/system/proc"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build runs a shell command in a new folder, with testdata/program.c as $0, and returns the path of the "app" that it makes.
func build(t testing.TB, script string) string {
	t.Helper()
	source, err := filepath.Abs("testdata/program.c")
	check(t, err)
	command := exec.Command("sh", "-ec", script, source)
	command.Dir = t.TempDir()
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(command.Dir, "app")
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func open(t testing.TB, path string, options Options) *File {
	t.Helper()
	data := read(t, path)
	if options.Path == "" {
		options.Path = path
	}
	f, err := Open(bytes.NewReader(data), int64(len(data)), options)
	check(t, err)
	t.Cleanup(f.Close)
	return f
}

func symbolNamed(t testing.TB, f *File, name string) (Symbol, bool) {
	t.Helper()
	symbols, err := f.Symbols()
	check(t, err)
	if i := slices.IndexFunc(symbols, func(s Symbol) bool { return s.Name == name }); i >= 0 {
		return symbols[i], true
	}
	return Symbol{}, false
}

func TestAgreesWithDebugELF(t *testing.T) {
	for name, script := range map[string]string{
		"pie":    `gcc -O1 -o app "$0"`,
		"static": `gcc -O1 -static -o app "$0"`,
		"32-bit": `echo 'int n; void _start(void) { n++; }' | gcc -m32 -nostdlib -static -o app -x c -`,
	} {
		t.Run(name, func(t *testing.T) {
			path := build(t, script)
			f := open(t, path, Options{})
			reference, err := elf.Open(path)
			check(t, err)
			defer reference.Close()
			libraries, _ := reference.ImportedLibraries()
			if f.Machine() != reference.Machine || f.Entry() != reference.Entry || f.Fixed() != (reference.Type == elf.ET_EXEC) || !slices.Equal(f.Libraries(), libraries) {
				t.Errorf("the headers give %v, %#x, %t and %q", f.Machine(), f.Entry(), f.Fixed(), f.Libraries())
			}
			want, err := reference.Symbols()
			check(t, err)
			got, err := f.Symbols()
			check(t, err)
			for _, s := range want {
				if elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Section == elf.SHN_UNDEF {
					continue
				}
				section := reference.Sections[s.Section]
				offset, _ := f.Offset(s.Value, elf.PF_X)
				back, _ := f.Address(offset)
				at, _ := f.Symbol(s.Value)
				if !slices.ContainsFunc(got, func(g Symbol) bool { return g == Symbol{s.Name, s.Value, s.Size, elf.STT_FUNC, g.Source} }) || offset != s.Value-section.Addr+section.Offset || back != s.Value || at.Start != s.Value {
					t.Errorf("%+v is not listed, or is at %#x as %+v", s, offset, at)
				}
			}
		})
	}
}

func TestDWARFInEveryForm(t *testing.T) {
	const split = `gcc -g -O1 -o app "$0"; objcopy --only-keep-debug app app.debug; strip app; `
	for name, c := range map[string]struct {
		script string
		dirs   []string
	}{
		"version 4":               {`gcc -gdwarf-4 -O1 -o app "$0"`, nil},
		"zlib":                    {`gcc -g -gz -O1 -o app "$0"`, nil},
		".zdebug":                 {`gcc -g -O1 -o app "$0"; objcopy --compress-debug-sections=zlib-gnu app`, nil},
		"beside the program":      {split, nil},
		"a relative debug folder": {split + "mkdir dbg; mv app.debug dbg", []string{"+dbg"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t, build(t, c.script), Options{DebugDirs: c.dirs})
			addresses, err := f.Statements("program.c", 9, 0)
			check(t, err)
			if len(addresses) == 0 {
				t.Fatal("line 9 has no statement")
			}
			places, err := f.Places(addresses[0])
			check(t, err)
			if function, _ := f.Symbol(addresses[0]); function.Name != "step" || len(places) != 2 || places[0].Function != "folded" || places[0].Line != 9 || places[1].Line != 14 {
				t.Errorf("line 9 is %+v in %q", places, function.Name)
			}
		})
	}
}

func TestDebugFileInAContainer(t *testing.T) {
	path := build(t, `gcc -g -o app "$0"; mkdir -p usr/lib/debug/bin; objcopy --only-keep-debug app usr/lib/debug/bin/app.debug; strip app`)
	if err := open(t, path, Options{Path: "/bin/app"}).WithDWARF(nil); !errors.Is(err, ErrNoDWARF) {
		t.Errorf("outside the container: %v", err)
	}
	if _, found := symbolNamed(t, open(t, path, Options{Path: "/bin/app", Root: proc.OpenRoot(filepath.Dir(path))}), "step"); !found {
		t.Error("inside it, step has no name")
	}
}

func TestNotes(t *testing.T) {
	f := open(t, build(t, `gcc -O1 -Wl,--build-id=0x0123456789 -o app "$0"`), Options{})
	markers, err := f.Markers()
	check(t, err)
	if f.BuildID != "0123456789" || len(markers) != 1 || markers[0].Provider != "sample" || markers[0].Name != "stepped" || len(markers[0].Operands) != 1 {
		t.Fatalf("got %s and %+v", f.BuildID, markers)
	}
	if function, _ := f.Symbol(markers[0].Address); function.Name != "step" {
		t.Errorf("the probe is in %q", function.Name)
	}
}

func TestAStrippedFunctionIsFoundByTheUnwindTable(t *testing.T) {
	path := build(t, `gcc -O1 -o whole "$0"; strip -o app whole`)
	step, _ := symbolNamed(t, open(t, filepath.Join(filepath.Dir(path), "whole"), Options{}), "step")
	if got, _ := open(t, path, Options{}).Function(step.Start + step.Size - 1); got.Start != step.Start || got.Name != "" {
		t.Errorf("got %+v, want the start of %+v", got, step)
	}
}

func TestStrippedGoProgram(t *testing.T) {
	const source = `printf 'package main\n// int one(void) { return 1; }\nimport "C"\nfunc main() { println(C.one()) }\n' >main.go; `
	for _, mode := range []string{"exe", "pie"} {
		path := build(t, source+`CGO_ENABLED=1 go build -buildmode=`+mode+` -ldflags=-w -o whole main.go; strip -o app whole`)
		want, _ := symbolNamed(t, open(t, filepath.Join(filepath.Dir(path), "whole"), Options{}), "main.main")
		f := open(t, path, Options{})
		listed, _ := symbolNamed(t, f, "main.main")
		if at, _ := f.Symbol(want.Start + 1); !f.IsGo() || want.Start == 0 || listed.Start != want.Start || at != listed {
			t.Errorf("%s: main.main is listed as %+v and found as %+v, want %+v", mode, listed, at, want)
		}
	}
}

// No old toolchain is at hand, so the tables are made here, and debug/gosym vouches for them.
func TestGoTablesBefore118(t *testing.T) {
	words := func(values ...uint64) (data []byte) {
		for _, value := range values {
			data = le.AppendUint64(data, value)
		}
		return data
	}
	const header, name, padding = 0x0801_0000_0000_0000, "main.f\x00\x00", 64
	for version, data := range map[string][]byte{
		"1.2":  slices.Concat(words(header|0xfffffffb, 1, 0x1000, 56, 0x1040, 96), []byte(name), words(0x1000, 48, 0, 0, 0, 1), make([]byte, padding)),
		"1.16": slices.Concat(words(header|0xfffffffa, 1, 0, 64, 72, 72, 72, 72), []byte(name), words(0x1000, 24, 0x1040, 0x1000, 0), make([]byte, padding)),
	} {
		reference, err := gosym.NewTable(nil, gosym.NewLineTable(data, 0))
		check(t, err)
		got := slices.Collect(parseGoTable(data).functions)
		if want := (Symbol{"main.f", 0x1000, 0x40, elf.STT_FUNC, 0}); !slices.Equal(got, []Symbol{want}) || reference.LookupFunc("main.f") == nil {
			t.Errorf("Go %s: got %+v, and debug/gosym %+v", version, got, reference.Funcs)
		}
	}
}

func TestTheWatchdogEndsAParserThatHoardsMemory(t *testing.T) {
	f := open(t, build(t, `gcc -g -o app "$0"`), Options{})
	var hoard [][]byte
	err := f.WithDWARF(func(d DWARF) error {
		for {
			if len(hoard) < 2*parseMemory>>20 {
				hoard = append(hoard, make([]byte, 1<<20))
			}
			if _, err := d.Data.Reader().Next(); err != nil {
				return err
			}
		}
	})
	if err == nil || !strings.Contains(err.Error(), "too much time or memory") {
		t.Errorf("got %v", err)
	}
}
