package python

import (
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/runtime/event"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_PYTHON_NAME": partName, "KT_PYTHON_FILE": partFile, "KT_PYTHON_LINES": partLines, "KT_PIECE": pieceSize,
		"KT_PYTHON_FUNCTION_BIT": functionBit, "KT_PYTHON_ENTRY": entryFlag,
	}
	cctest.Struct[Layout](values, "kt_python_layout", "runtime", "first_interpreter", "next_interpreter", "first_thread",
		"thread_id", "thread_frame", "cframe_frame", "previous", "code", "instruction", "entry", "first_line", "parts", "instructions",
		"ascii_data", "unicode_data", "has_cframe", "least_entry", "has_shims")
	cctest.Struct[functionReport](values, "kt_python_function", "type", "build", "id", "first_line", "parts")
	cctest.Struct[partReport](values, "kt_python_part", "address", "size", "width")
	cctest.Agree(t, values, "stack_python.h")
}

// Each version's table gives back the line that each instruction was put on, and no table makes its reader fail.
func TestLineTables(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const first = 100
		lines := rapid.SliceOfN(rapid.IntRange(first-60, first+60), 1, 30).Draw(t, "lines")
		tables := map[int][]byte{}
		before := first
		for i, line := range lines {
			step := line - before
			signed := 2 * step
			if step < 0 {
				signed = 1 - signed
			}
			tables[9] = append(tables[9], byte(2*min(i, 1)), byte(step))
			tables[10] = append(tables[10], 2, byte(step))
			if step >= 0 && step < 3 {
				tables[11] = append(tables[11], 0x80|byte(10+step)<<3, 1, 2)
			} else {
				tables[11] = append(tables[11], 0x80|13<<3, 0x40|byte(signed&63), byte(signed>>6))
			}
			before = line
		}
		for minor, table := range tables {
			for i, want := range lines {
				if minor == 9 {
					i *= 2
				}
				if got := lineOf(minor, table, first, i); got != want {
					t.Fatalf("3.%d: instruction %d is on line %d, not %d", minor, i, got, want)
				}
			}
			if line := lineOf(minor, rapid.SliceOf(rapid.Byte()).Draw(t, "junk"), first, len(lines)); line < 0 {
				t.Fatalf("3.%d: line %d", minor, line)
			}
		}
	})
}

func TestTwoFunctionsWithOneDigestGetNoName(t *testing.T) {
	p := build{minor: 11, runtime: New().(*runtime)}
	send := func(id uint64, name string) {
		report := functionReport{ID: id, Parts: [parts]partReport{{Size: uint32(len(name)), Width: 1}}}
		record := append([]byte{}, unsafe.Slice((*byte)(unsafe.Pointer(&report)), unsafe.Sizeof(report))...)
		p.Take(append(append(record, name...), make([]byte, 2*pieceSize)...))
	}
	send(1, "caf\xe9")
	send(1, "caf\xe9")
	send(3, "one")
	send(3, "other")
	activations, named := p.Activations([]uint64{1 << functionBit, 3<<functionBit | entryFlag, entryFlag}, func() {})
	want := [][]event.Frame{{{Language: language, Symbol: "café"}, {Language: language, Symbol: "[unknown]"}}, {}}
	if diff := cmp.Diff(want, activations); diff != "" || named {
		t.Error(diff, named)
	}
}
