package flow

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// assembled is testdata/amd64.S, with all its labels.
type assembled struct {
	content []byte
	labels  []elf.Symbol
}

func assemble(t *testing.T) assembled {
	if runtime.GOARCH != "amd64" {
		t.Skip("the samples are in x86-64's assembly")
	}
	path := filepath.Join(t.TempDir(), "samples")
	if out, err := exec.Command("gcc", "-nostdlib", "-static-pie", "-Wl,-e,vector", "-o", path, "testdata/amd64.S").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	content, _ := os.ReadFile(path)
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	labels, _ := file.Symbols()
	return assembled{content, labels}
}

func (a assembled) program() *Program {
	file, err := elffile.Open(bytes.NewReader(a.content), int64(len(a.content)), elffile.Options{})
	if err != nil {
		return nil
	}
	symbols, _ := file.Symbols()
	return New(file, symbols)
}

func TestReturnsAreThoseMarked(t *testing.T) {
	a := assemble(t)
	p := a.program()
	for _, function := range p.symbols {
		var want []uint64
		for _, label := range a.labels {
			if name, _, _ := strings.Cut(label.Name, "."); name == "ret_"+function.Name {
				want = append(want, label.Value)
			}
		}
		slices.Sort(want)
		r := p.Returns(function)
		if !slices.Equal(r.Instructions, want) {
			t.Errorf("%s returns at %#x, not at %#x", function.Name, want, r.Instructions)
		}
		if r.Foreign != (function.Name == "entered") {
			t.Errorf("%s: Foreign is %v", function.Name, r.Foreign)
		}
		certain := slices.Contains([]string{"vector", "skips_table", "borrows_table", "skips_lock", "jumps_in", "entered", "moves", "loops_after_vector", "has_red_zone", "has_no_red_zone", "abort"}, function.Name)
		if certain == (r.Leaves || r.Doubtful) {
			t.Errorf("%s: Leaves is %v and Doubtful is %v", function.Name, r.Leaves, r.Doubtful)
		}
	}
}

func TestPlace(t *testing.T) {
	p := assemble(t).program()
	for _, test := range []struct {
		function     string
		offset, want uint64
		failure      string
	}{
		{"vector", 3, 3, ""},
		{"vector", 2, 0, "middle of an instruction"},
		{"skips_table", 9, 0, "may be data"},
		{"overlaps", 0, 0, "two instructions overlap"},
		{"row_disagrees", 5, 0, "its unwind table has a row"},
		{"passes_end", 2, 0, "pass its end"},
		{"skips_lock", 2, 0, "lock or a segment prefix"},
		{"skips_lock", 3, 0, "also the end of a longer one"},
		{"moves", 0, 4, ""},
		{"has_red_zone", 0, 5, ""},
		{"has_red_zone", 9, 14, ""},
		{"has_no_red_zone", 1, 6, ""},
		{"loops_after_vector", 0, 0, "takes that instruction for another"},
	} {
		function := p.symbols[slices.IndexFunc(p.symbols, func(s elffile.Symbol) bool { return s.Name == test.function })]
		got, err := p.Place(function, function.Start+test.offset)
		if test.failure == "" && (err != nil || got != function.Start+test.want) || test.failure != "" && (err == nil || !strings.Contains(err.Error(), test.failure)) {
			t.Errorf("%s+%d: got +%d, %v", test.function, test.offset, int64(got-function.Start), err)
		}
	}
}

// Whatever a file holds, a place is a whole instruction with no hazard, and no two places overlap.
func TestDamagedCode(t *testing.T) {
	a := assemble(t)
	first := a.program().symbols[0]
	text, _ := a.program().file.Offset(first.Start, elf.PF_X)
	rapid.Check(t, func(t *rapid.T) {
		damaged := assembled{content: slices.Clone(a.content)}
		for range rapid.IntRange(1, 30).Draw(t, "bytes") {
			at := rapid.OneOf(rapid.IntRange(int(text), int(text)+200), rapid.IntRange(0, len(a.content)-1)).Draw(t, "at")
			damaged.content[at] = rapid.Byte().Draw(t, "byte")
		}
		p := damaged.program()
		for i := 0; p != nil && i < len(p.symbols); i++ {
			function := p.symbols[i]
			p.Returns(function)
			p.ReturnSites(function, 8)
			p.Versions(function.Start)
			p.JumpsBack(function, function.Start)
			var last instructions.Instruction
			for address := function.Start; address-function.Start < min(function.Size, 64); address++ {
				place, err := p.Place(function, address)
				if err != nil || place == last.Address {
					continue
				}
				next, ok := p.decode(place)
				if !ok || next.Hazard != instructions.None || place < last.End() {
					t.Fatalf("%s: %+v follows %+v", function.Name, next, last)
				}
				last = next
			}
		}
	})
}
