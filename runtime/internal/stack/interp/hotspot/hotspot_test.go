package hotspot

import (
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/cctest"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_HOTSPOT_CLASS": partClass, "KT_HOTSPOT_NAME": partName, "KT_HOTSPOT_FILE": partFile, "KT_HOTSPOT_LINES": partLines,
		"sizeof(((struct kt_interp_walk *)0)->object)": maxLoaded, "KT_HOTSPOT_LARGEST_FRAME": largestFrame,
	}
	cctest.Struct[Layout](values, "kt_hotspot_layout", "heaps", "interpreter", "call_stub_return",
		"array_data", "heap_low", "heap_high", "heap_map", "heap_shift", "block_size", "queue_buffer", "queue_limit",
		"header_size", "frame_size", "frame_complete", "nmethod_size", "method", "compile_id", "original_pc", "code", "deopt", "pcs", "pcs_end", "scopes", "metadata",
		"const_method", "const_method_size", "constants", "words", "flags", "code_size", "name_index",
		"pool_size", "holder", "source_index", "class_name", "symbol_length", "symbol_body", "excluded_bytes", "sender_register", "relative_last_sp")
	cctest.Agree(t, values, "stack_hotspot.h")
}

func appendUnsigned(dst []byte, n uint32, excluded uint8) []byte {
	low := 192 - uint32(excluded)
	for i := 0; n >= low && i < 4; i++ {
		n -= low
		dst, n = append(dst, byte(192+n%64)), n/64
	}
	return append(dst, byte(n)+excluded)
}

func TestLineTables(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		excluded := rapid.Uint8Range(0, 1).Draw(t, "excluded")
		starts := rapid.SliceOfNDistinct(rapid.IntRange(1, 65535), 1, 20, rapid.ID).Draw(t, "starts")
		lines := map[int]int{}
		var table []byte
		var at, line int
		for _, start := range starts {
			lines[start] = rapid.IntRange(1, 65535).Draw(t, "line")
			if bytecodes, step := start-at, lines[start]-line; bytecodes > 0 && bytecodes < 31 && step >= 0 && step < 8 {
				table = append(table, byte(bytecodes<<3|step))
			} else {
				table = appendUnsigned(appendUnsigned(append(table, 0xff), uint32(bytecodes<<1^bytecodes>>63), excluded), uint32(step<<1^step>>63), excluded)
			}
			at, line = start, lines[start]
		}
		bytecode := rapid.SampledFrom(starts).Draw(t, "start") + rapid.IntRange(-2, 2).Draw(t, "beyond")
		var want int
		for start := bytecode; start > 0 && want == 0; start-- {
			want = lines[start]
		}
		junk := rapid.SliceOf(rapid.Byte()).Draw(t, "junk")
		if got := lineOf(stream{string(table) + "\x00" + string(junk), excluded}, bytecode); got != want {
			t.Fatalf("bytecode %d is on line %d, not %d", bytecode, got, want)
		}
		if line := lineOf(stream{string(junk), excluded}, bytecode); line < 0 {
			t.Fatalf("line %d", line)
		}
	})
}

func TestModifiedUTF8(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		var encoded []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			if utf16.IsSurrogate(rune(unit)) {
				encoded = append(encoded, 0xed, 0x80|byte(unit>>6&0x3f), 0x80|byte(unit&0x3f))
			} else {
				encoded = append(encoded, string(rune(unit))...)
			}
		}
		if got := modifiedUTF8(string(encoded)); got != text {
			t.Fatalf("got %q", got)
		}
	})
}
