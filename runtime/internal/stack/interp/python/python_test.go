package python

import (
	"encoding/binary"
	"slices"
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
		"length", "ascii_data", "unicode_data", "copies", "copy_index", "state_shift", "has_cframe", "least_entry", "has_shims", "has_base")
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

// A table whose words have moved, as in a later release, makes a build unknown, and no table makes its reader fail.
func TestDebugOffsets(t *testing.T) {
	// The words that are read of free-threaded 3.14's table, by their places.
	words := map[int]uint16{
		16: 1, 40: 808, 64: 7272, 72: 7344, 208: 72, 216: 152, 256: 8, 272: 56, 288: 78, 296: 64, 304: 72,
		320: 128, 336: 144, 344: 152, 352: 84, 384: 232, 392: 224, 400: 32, 408: 24, 424: 40, 584: 40, 600: 32, 608: 48,
		624: 48, 632: 32, 640: 56, 680: 88, 688: 83,
	}
	table := append([]byte("xdebugpy"), make([]byte, debugTables[14].size-8)...)
	for place, word := range words {
		binary.LittleEndian.PutUint16(table[place:], word)
	}
	b := build{minor: 14}
	if err := b.readDebugOffsets(table); err != nil || b.Copies != 224 || b.CopyIndex != 72 || b.UnicodeData != 72 {
		t.Fatalf("got %+v, %v", b, err)
	}
	rapid.Check(t, func(t *rapid.T) {
		place := 8 * rapid.IntRange(3, debugTables[14].str/8).Draw(t, "place")
		added := make([]byte, 8*rapid.IntRange(1, 8).Draw(t, "words"))
		if b.readDebugOffsets(slices.Insert(slices.Clone(table), place, added...)) == nil {
			t.Fatalf("got %+v", b)
		}
		if b.readDebugOffsets(table[:rapid.IntRange(0, len(table)-1).Draw(t, "length")]) == nil {
			t.Fatal("a table that is cut short was taken")
		}
	})
}
