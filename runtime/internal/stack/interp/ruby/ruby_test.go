package ruby

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_RUBY_LABEL": partLabel, "KT_RUBY_PATH": partPath, "KT_RUBY_LINES": partLines, "KT_RUBY_INDEX": partIndex,
		"KT_RUBY_SEQUENCE": kindSequence, "KT_RUBY_C_METHOD": kindCMethod, "KT_RUBY_FUNCTION_BIT": functionBit, "KT_RUBY_ENTRY": entryFlag,
		"KT_RUBY_STRING": typeString, "KT_RUBY_ARRAY": typeArray, "KT_RUBY_MOVED": typeMoved, "KT_RUBY_TYPE": typeMask,
		"KT_RUBY_METHOD_ENTRY": typeMethodEntry, "KT_RUBY_ISEQ": typeSequence, "KT_RUBY_INTERNAL": typeInternal, "KT_RUBY_INTERNAL_TYPE": internalTypeMask,
		"KT_RUBY_FINISH": finishFlag, "KT_RUBY_MAGIC": magicMask,
		"KT_RUBY_TOP": topMagic, "KT_RUBY_CFUNC": cfuncMagic, "KT_RUBY_IFUNC": ifuncMagic, "KT_RUBY_DUMMY": dummyMagic,
		"KT_RUBY_BODY": toBody, "KT_RUBY_BODY_TYPE": bodyType, "KT_RUBY_BODY_SIZE": bodySize, "KT_RUBY_BODY_CODE": bodyCode,
		"KT_RUBY_BODY_PATH": bodyPath, "KT_RUBY_BODY_LABEL": bodyLabel, "KT_RUBY_BODY_LINE_COUNT": bodyLineCount, "KT_RUBY_BODY_INDEX": bodyIndex,
		"KT_RUBY_LINE_SIZE": lineSize, "KT_RUBY_FIRST_POSITIONS": firstPositions, "KT_RUBY_WORD_POSITIONS": wordPositions,
		"KT_RUBY_BLOCK_POSITIONS": blockPositions, "KT_RUBY_BLOCK_SIZE": blockSize, "KT_RUBY_MAX_INDEX": maxIndex,
		"KT_RUBY_MAX_DISTANCE": maxDistance, "KT_RUBY_USUALLY_PUSHED": usuallyPushed, "KT_RUBY_MAX_PUSHED": maxPushed,
		"KT_RUBY_ENTRY_FRAME": entryFrame, "KT_RUBY_MAX_JIT_FRAME": maxJITFrame, "KT_RUBY_MAX_JIT_CODE": maxJITCode,
	}
	cctest.Struct[Layout](values, "kt_ruby_layout", "names", "frame_size", "thread_context", "thread_native", "thread_id",
		"lines", "parent", "has_short_strings")
	cctest.Agree(t, values, "stack_ruby.h")
}

// encode makes the table of code that has a line for each position.
func encode(lines []int) lineTable {
	var entries []byte
	index := make([]byte, indexSize(len(lines)))
	set := func(offset, shift, value int) {
		binary.LittleEndian.PutUint64(index[offset:], binary.LittleEndian.Uint64(index[offset:])|uint64(value)<<shift)
	}
	var atBlock int
	for position, line := range lines {
		before := len(entries) / 12
		if position == 0 || line != lines[position-1] {
			entries = append(binary.LittleEndian.AppendUint32(entries, uint32(line)), "otherone"...)
		}
		if position < 54 {
			set(position/9*8, position%9*7, len(entries)/12)
			continue
		}
		block, bit := 48+(position-54)/512*80, (position-54)%512
		if bit == 0 {
			atBlock = before
			set(block, 0, before)
		} else if bit%64 == 0 {
			set(block+8, (bit/64-1)*9, before-atBlock)
		}
		set(block+16+bit/64*8, bit%64, len(entries)/12-before)
	}
	return lineTable{string(entries), string(index), len(lines)}
}

// A table gives back the line of each position. One that is cut or damaged gives that line or none.
func TestLineTables(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines []int
		for range rapid.IntRange(1, 80).Draw(t, "runs") {
			lines = append(lines, slices.Repeat([]int{rapid.IntRange(1, 1<<20).Draw(t, "line")}, rapid.IntRange(1, 70).Draw(t, "length"))...)
		}
		whole := encode(lines)
		cut := whole
		cut.index = cut.index[:rapid.IntRange(0, len(cut.index)).Draw(t, "cut")]
		for position, want := range lines {
			if got := whole.line(position); got != want {
				t.Fatalf("position %d is on line %d, not %d", position, got, want)
			}
			if got := cut.line(position); got != want && got != 0 {
				t.Fatalf("with a short index, position %d is on line %d, not %d", position, got, want)
			}
		}
		if line := whole.line(len(lines)); line != 0 {
			t.Fatalf("the position after the last is on line %d", line)
		}
		whole.entries += whole.entries
		if line := whole.line(0); line != 0 {
			t.Fatalf("entries of another size give line %d", line)
		}
		junk := rapid.SliceOf(rapid.Byte())
		table := lineTable{string(junk.Draw(t, "entries")), string(junk.Draw(t, "index")), rapid.IntRange(0, 2000).Draw(t, "positions")}
		if line := table.line(rapid.IntRange(0, 2000).Draw(t, "position")); line < 0 {
			t.Fatalf("line %d", line)
		}
	})
}

func TestClausesAreAsInBacktraces(t *testing.T) {
	labels := []string{"ensure in save", "rescue in save", "save", "<main>"}
	lookup := func(id uint64) interp.Function {
		return interp.Function{Number: 1, Parts: [interp.MaxParts]interp.Part{
			partLabel: {Data: labels[id]}, partLines: {Data: encode([]int{10 - int(id)}).entries},
		}}
	}
	const atStart = 1 << 1
	words := []uint64{atStart, 1<<functionBit | atStart, 2<<functionBit | atStart | entryFlag, 3<<functionBit | atStart | entryFlag}
	for version, want := range map[string]string{
		"3.3": "|ensure in save:10 rescue in save:9 save:8 |<main>:7 ",
		"3.4": "|save:10 |<main>:7 ",
	} {
		var got string
		for _, frames := range (build{series: allSeries[version]}).Activations(words, lookup) {
			got += "|"
			for _, f := range frames {
				got += fmt.Sprintf("%s:%d ", f.Symbol, f.Line)
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", version, got, want)
		}
	}
}

// A thread whose frames lead into a tangle of objects still has a walk that ends.
func TestDamagedMemory(t *testing.T) {
	const words, limit = 512, 8
	page, err := unix.Mmap(-1, 0, 8*words, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(page) })
	start := uint64(uintptr(unsafe.Pointer(&page[0])))
	put := func(address, value uint64) { binary.LittleEndian.PutUint64(page[address-start:], value) }
	pointer := rapid.Map(rapid.Uint64Range(0, words-1), func(i uint64) uint64 { return start + 8*i })
	word := rapid.OneOf(pointer, pointer, rapid.Uint64(),
		rapid.SampledFrom([]uint64{typeString, typeArray, typeMoved, typeMethodEntry, typeSequence, cfuncMagic, ifuncMagic}))

	rapid.Check(t, func(t *rapid.T) {
		for i := range uint64(words) {
			put(start+8*i, word.Draw(t, "word"))
		}
		b := build{series: allSeries[rapid.SampledFrom(slices.Sorted(maps.Keys(allSeries))).Draw(t, "series")], set: instructions.AMD64}
		threadPointer, context, thread, stack, size := start+8, start+64, start+128, start+256, uint64(b.FrameSize)
		put(start, context)
		put(context, stack)
		put(context+8, 20*size/8)
		put(context+16, stack)
		put(context+48, thread)
		put(thread+uint64(b.ThreadNative), thread)
		put(thread+uint64(b.ThreadContext), context)
		put(thread+uint64(b.ThreadID), threadPointer)
		put(stack+32, start) // an environment whose flags are junk
		put(stack+16, start) // and no instruction sequence

		var functions interp.Functions
		p := b.Open(interp.Process{Memory: proc.OpenMemory(os.Getpid()), Base: start, Functions: &functions}).(interp.Walker)
		walked, _ := p.Walk(threadPointer, limit)
		frames := slices.Concat(b.Activations(walked, functions.Lookup(func() {}))...)
		if len(frames) == 0 || len(frames) > limit || frames[0].Symbol != interp.Unknown {
			t.Fatalf("frames: %v", frames)
		}
	})
}
