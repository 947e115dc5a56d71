package v8

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_V8_SCRIPT": kindScript, "KT_V8_FUNCTION": kindFunction, "KT_V8_NAME": kindName, "KT_V8_LINK": kindLink,
		"KT_V8_BYTECODE": kindBytecode, "KT_V8_BASELINE": kindBaseline, "KT_V8_MAGLEV": kindMaglev, "KT_V8_TURBOFAN": kindTurboFan,
		"KT_V8_FILE_PART": partFile, "KT_V8_SOURCE_PART": partSource, "KT_V8_LINE_PART": partLine,
		"KT_V8_POSITIONS_PART": partPositions, "KT_V8_OFFSETS_PART": partOffsets, "KT_V8_BYTECODES_PART": partBytecodes,
		"KT_V8_INLININGS_PART": partInlinings, "KT_V8_TRANSLATIONS_PART": partTranslations, "KT_V8_EXITS_PART": partExits,
		"KT_V8_ID_STEP": idStep, "KT_V8_MAX_PIECES": maxPieces, "KT_V8_MAX_INLINED": maxInlined,
		"KT_V8_LENGTH": arrayLength, "KT_V8_ELEMENTS": arrayElements, "KT_V8_SHARED_DATA": sharedData, "KT_V8_CODE_START": codeStart,
		"KT_V8_TRANSLATIONS": dataTranslations, "KT_V8_INLINED_COUNT": inlinedCount, "KT_V8_EXITS": firstExit,
		"KT_V8_SOURCE": scriptSource, "KT_V8_SCRIPT_NAME": scriptName, "KT_V8_LINE_OFFSET": scriptLineOffset, "KT_V8_SCRIPT_ID": scriptID,
	}
	cctest.Struct[Layout](values, "kt_v8_layout", "builtins", "builtins_size", "first_function_type", "shared_type", "wrapper_type",
		"debug_info_type", "script_type", "scope_type", "bytecode_type", "bytes_type", "trusted_bytes_type",
		"function_shared", "shared_scope", "shared_script", "shared_literal", "scope_locals", "scope_start", "bytecode_table", "bytecodes",
		"code_data", "code_table", "code_flags", "code_size", "instructions", "literals", "optimization", "optimized_shared", "inlinings",
		"scope_flags_shift", "baseline_kind", "regexp_marker")
	cctest.Agree(t, values, "stack_v8.h")
}

func TestPositionTables(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table []byte
		var before int64
		last := -1
		for range rapid.IntRange(1, 20).Draw(t, "entries") {
			step := rapid.IntRange(1, 300).Draw(t, "step")
			offset, inlining := rapid.IntRange(0, 1<<29).Draw(t, "offset"), rapid.IntRange(-1, 100).Draw(t, "inlining")
			written, next := int64(step), int64(offset+1)<<1|int64(inlining+1)<<31
			if rapid.Bool().Draw(t, "expression") {
				written = -written - 1
			}
			table = binary.AppendVarint(binary.AppendVarint(table, written), next-before)
			last += step
			if got := placeAt(string(table), last); got.offset() != offset || got.inlining() != inlining {
				t.Fatalf("%d is at %d in inlining %d, not at %d in %d", last, got.offset(), got.inlining(), offset, inlining)
			}
			if got := placeAt(string(table), last-1); got != place(before) {
				t.Fatalf("%d is at %#x, not %#x", last-1, got, before)
			}
			before = next
		}
	})
}

func TestBaselineOffsets(t *testing.T) {
	const sizes = "\x01\x01\x01\x02\x04" + "\x01\x01\x01\x03\x07" + "\x01\x01\x01\x05\x0d"
	rapid.Check(t, func(t *rapid.T) {
		want := slices.Repeat([]int{interp.NoPosition}, rapid.IntRange(0, 200).Draw(t, "prologue"))
		lengths := binary.AppendUvarint(nil, uint64(len(want)))
		var bytecodes []byte
		for range rapid.IntRange(1, 20).Draw(t, "bytecodes") {
			scale, code := rapid.IntRange(0, 2).Draw(t, "scale"), rapid.IntRange(2, 4).Draw(t, "code")
			length := rapid.IntRange(0, 200).Draw(t, "length")
			want, lengths = append(want, slices.Repeat([]int{len(bytecodes)}, length)...), binary.AppendUvarint(lengths, uint64(length))
			if scale > 0 {
				bytecodes = append(bytecodes, byte(scale-1))
			}
			bytecodes = append(append(bytecodes, byte(code)), make([]byte, sizes[5*scale+code]-1)...)
		}
		position := rapid.IntRange(0, len(want)).Draw(t, "position")
		want = append(want, interp.NoPosition)
		if got := bytecodeOffset(string(lengths), string(bytecodes), sizes, position); got != want[position] {
			t.Fatalf("%d was made of the bytecode at %d, not %d", position, got, want[position])
		}
	})
}

func TestLines(t *testing.T) {
	lineEnd := regexp.MustCompile("\r\n|[\r\n\u2028\u2029]")
	rapid.Check(t, func(t *rapid.T) {
		source := rapid.StringOf(rapid.RuneFrom([]rune("a \r\n\u2028\u2029\u010a😀"))).Draw(t, "source")
		first := rapid.IntRange(0, 100).Draw(t, "first")
		units := utf16.Encode([]rune(source))
		data, _ := binary.Append(nil, binary.LittleEndian, append(units, 'x', '\n', 'y'))
		script := interp.Function{Kind: kindScript}
		script.Parts[partSource] = interp.NewPart(data, 2)
		script.Parts[partLine] = interp.NewPart(binary.LittleEndian.AppendUint32(nil, uint32(first)), 1)
		want := first + 1 + len(lineEnd.FindAllString(source, -1))
		if got := lineOf(build{}.Condense(script), len(units)); got != want {
			t.Fatalf("line %d, not %d", got, want)
		}
	})
}

func TestSafepoints(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pcSize, registersSize := rapid.IntRange(2, 4).Draw(t, "pc"), rapid.IntRange(0, 4).Draw(t, "registers")
		pcs := rapid.SliceOfNDistinct(rapid.IntRange(1, 999), 1, 20, rapid.ID).Draw(t, "calls")
		table, _ := binary.Append(nil, binary.LittleEndian, []uint32{0, uint32(len(pcs)), uint32(1 | registersSize<<1 | pcSize<<4 | 1<<7), 0})
		for exit, pc := range pcs {
			for _, field := range [][2]int{{pc, pcSize}, {exit + 1, 1}, {1000 + 4*exit + 1, pcSize}, {0, 1 + registersSize}} {
				table = append(table, binary.LittleEndian.AppendUint64(nil, uint64(field[0]))[:field[1]]...)
			}
		}
		for exit, pc := range pcs {
			if live, deoptimized := exitOfCall(string(table), pc), exitOfCall(string(table), 1000+4*exit); live != exit || deoptimized != exit {
				t.Fatalf("exit %d is taken for %d and %d", exit, live, deoptimized)
			}
		}
		if exit := exitOfCall(string(table), 1001); exit != noExit {
			t.Fatalf("what is no call has exit %d", exit)
		}
	})
}

// A translation gives its frames whether it spells them out or repeats those of its basis.
func TestTranslations(t *testing.T) {
	const opRegister = 20
	anyCall := rapid.Custom(func(t *rapid.T) call {
		return call{rapid.IntRange(0, 200).Draw(t, "literal"), rapid.IntRange(0, 20000).Draw(t, "bytecode")}
	})
	spell := func(data []byte, c call) []byte {
		data = binary.AppendUvarint(binary.AppendUvarint(append(data, opFrame), uint64(2*c.bytecode)), uint64(2*c.literal))
		return append(data, 0, 0, opRegister, opBegin)
	}
	rapid.Check(t, func(t *rapid.T) {
		basis := rapid.SliceOfN(anyCall, 1, 8).Draw(t, "basis")
		data := []byte{opBegin, 0, 0, 0}
		for _, c := range basis {
			data = spell(data, c)
		}
		start, later := len(data), slices.Clone(basis)
		data = append(binary.AppendUvarint(append(data, opBeginWithFeedback), uint64(start)), 0, 0)
		for i := range later {
			switch rapid.IntRange(0, 2).Draw(t, "form") {
			case 0:
				data = append(data, opRepeat, 2)
			case 1:
				data = append(data, opcodes+2)
			default:
				later[i] = anyCall.Draw(t, "other")
				data = spell(data, later[i])
			}
		}
		if first, second := callsAt(string(data), 0), callsAt(string(data), start); !slices.Equal(first, basis) || !slices.Equal(second, later) {
			t.Fatalf("%v and %v, not %v and %v", first, second, basis, later)
		}
	})
}

// Whatever the records hold, and however they refer to each other, a word gives some frames, and the last is a real one.
func TestDamagedRecords(t *testing.T) {
	data := rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte{0, 1, opBegin, opRepeat})), 0, 60)
	rapid.Check(t, func(t *rapid.T) {
		b := build{version: maglevVersion, sizes: string(data.Draw(t, "sizes"))}
		var records [7]interp.Function
		for i := range records {
			f := interp.Function{Kind: rapid.Uint32Range(0, kindTurboFan).Draw(t, "kind"), Number: rapid.Uint64Range(0, 6).Draw(t, "number")}
			for j := range f.Parts {
				f.Parts[j] = interp.Part{Data: string(data.Draw(t, "data")), Width: rapid.IntRange(0, 2).Draw(t, "width")}
			}
			records[i] = b.Condense(f)
		}
		lookup := func(id uint64) interp.Function { return records[id%uint64(len(records))] }
		frames := b.AppendFrames(nil, 0, rapid.IntRange(0, 100).Draw(t, "position"), lookup)
		if len(frames) == 0 || frames[len(frames)-1].Inlined || frames[0].Symbol == "" || frames[0].Line < 0 {
			t.Fatalf("%+v", frames)
		}
		callsAt(string(data.Draw(t, "translations")), 0)
	})
}

// A name that has lost a piece is not passed off as a shorter one.
func TestNames(t *testing.T) {
	for slots, want := range map[string]string{"a.b": "a.b true", " a+ .+ b": "a.b true", "a.b a+": "a.b true", " a+  b": " false", "": " false"} {
		records := map[uint64]interp.Function{}
		for i, slot := range strings.Split(slots, " ") {
			if piece, continues := strings.CutSuffix(slot, "+"); piece != "" {
				f := interp.Function{Kind: kindName, Parts: [interp.MaxParts]interp.Part{{Data: piece, Width: 1}}}
				if continues {
					f.Number = 1
				}
				records[following(1, i)] = f
			}
		}
		name, isWhole := nameOf(1, func(id uint64) interp.Function { return records[id] })
		if got := fmt.Sprint(name, " ", isWhole); got != want {
			t.Errorf("%q gives %q, not %q", slots, got, want)
		}
	}
}
