package python

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/cctest"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_PYTHON_NAME": partName, "KT_PYTHON_FILE": partFile, "KT_PYTHON_LINES": partLines,
		"KT_PYTHON_FUNCTION_BIT": functionBit, "KT_PYTHON_ENTRY": entryFlag,
	}
	cctest.Struct[Layout](values, "kt_python_layout", "runtime", "first_interpreter", "next_interpreter", "first_thread",
		"thread_id", "thread_frame", "cframe_frame", "previous", "code", "instruction", "entry", "first_line", "parts", "instructions",
		"length", "ascii_data", "unicode_data", "copies", "copy_index", "state_shift", "has_cframe", "least_entry", "has_shims")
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
