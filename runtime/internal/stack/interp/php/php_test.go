package php

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

func TestLayoutsAgreeWithC(t *testing.T) {
	values := cctest.Values{
		"KT_PHP_BAILOUT": globalsBailout, "KT_PHP_FUNCTION": frameFunction, "KT_PHP_THIS": frameThis, "KT_PHP_CALL": frameCall,
		"KT_PHP_CALLER": frameCaller, "KT_PHP_NAME": functionName, "KT_PHP_SCOPE": functionScope, "KT_PHP_LENGTH": stringLength,
		"KT_PHP_TEXT": stringText, "KT_PHP_EXTENDED": opExtended, "KT_PHP_LINE": opLine, "KT_PHP_OPCODE": opOpcode, "KT_PHP_OP": opSize,
		"KT_PHP_OWN_FRAME": generatorFrame, "KT_PHP_DELEGATE": generatorDelegate, "KT_PHP_PLACEHOLDER": generatorPlaceholder,
		"KT_PHP_CALL_TOP_BIT": callTopBit, "KT_PHP_FIRST_FRAMELESS": firstFrameless, "KT_PHP_FRAMELESS_OPCODES": framelessOpcodes,
		"KT_PHP_NAME_PART": partName, "KT_PHP_CLASS_PART": partClass, "KT_PHP_FILE_PART": partFile,
		"KT_PHP_TYPE_BIT": typeBit, "KT_PHP_FIRST_LINE_BIT": firstLineBit,
		"KT_PHP_INTERNAL": typeInternal, "KT_PHP_USER": typeUser, "KT_PHP_EVAL": typeEval,
		"KT_PHP_ENTRY": entryFlag, "KT_PHP_DELEGATOR": delegatorFlag, "KT_PHP_LAST_DELEGATOR": lastDelegatorFlag,
		"KT_PHP_LINE_BIT": lineBit, "KT_PHP_FUNCTION_BIT": functionBit,
	}
	cctest.Struct[Layout](values, "kt_php_layout", "globals", "frameless", "frame", "thrown_at", "count", "opcodes", "file")
	cctest.Agree(t, values, "stack_php.h")
}

// heap is a PHP process in this one's memory. It starts with executor_globals.
type heap struct {
	build
	memory []byte
	used   uint64
}

func newHeap(t *testing.T) *heap {
	memory, err := unix.Mmap(-1, 0, 1<<18, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return &heap{memory: memory}
}

func (h *heap) base() uint64 { return uint64(uintptr(unsafe.Pointer(&h.memory[0]))) }

func (h *heap) set(address, value uint64) {
	*(*uint64)(unsafe.Pointer(&h.memory[address-h.base()])) = value
}

func (h *heap) alloc(size uint64) uint64 {
	h.used += size
	return h.base() + h.used - size
}

func (h *heap) text(text string) uint64 {
	address := h.alloc(64)
	h.set(address+stringLength, uint64(len(text)))
	copy(h.memory[address-h.base()+stringText:], text)
	return address
}

// frame makes one of a method of its own.
func (h *heap) frame(name string, line, caller, isEntry uint64) uint64 {
	function, class, opcodes, frame := h.alloc(256), h.alloc(16), h.alloc(2*opSize), h.alloc(80)
	h.set(class+functionName, h.text("C"))
	h.set(function, typeUser)
	h.set(function+functionName, h.text(name))
	h.set(function+functionScope, class)
	h.set(function+uint64(h.Count), 2)
	h.set(function+uint64(h.Opcodes), opcodes)
	h.set(function+uint64(h.File), h.text("f.php"))
	h.set(opcodes+opSize+opLine, line)
	h.set(frame, opcodes+opSize)
	h.set(frame+frameFunction, function)
	h.set(frame+frameCall, isEntry<<callTopBit)
	h.set(frame+frameCaller, caller)
	return frame
}

// fill lays out a stack, and returns the frames of each activation, innermost first.
func (h *heap) fill(t *rapid.T) (want [][]string) {
	clear(h.memory)
	h.Layout, h.used = layouts[rapid.SampledFrom([]string{"API420220829,NTS", "API420250925,NTS"}).Draw(t, "version")], 2048
	var top uint64
	for range rapid.IntRange(1, 4).Draw(t, "activations") {
		var names []string
		add := func(caller, isEntry uint64) uint64 {
			name, line := fmt.Sprint("m", h.used), rapid.Uint64Range(1, 1<<20).Draw(t, "line")
			names = slices.Insert(names, 0, fmt.Sprintf("C::%s@f.php:%d", name, line))
			return h.frame(name, line, caller, isEntry)
		}
		if delegators := rapid.IntRange(0, 3).Draw(t, "delegators"); delegators > 0 {
			generator := h.alloc(272)
			h.set(generator+generatorPlaceholder+frameThis, generator)
			h.set(generator+generatorPlaceholder+frameCaller, top)
			top = generator + generatorPlaceholder
			for range delegators {
				delegate := h.alloc(272)
				h.set(generator+generatorFrame, add(0, 1))
				h.set(generator+generatorDelegate, delegate)
				generator = delegate
			}
		}
		top = add(top, 1)
		for range rapid.IntRange(0, 3).Draw(t, "calls") {
			top = add(top, 0)
		}
		want = slices.Insert(want, 0, names)
	}
	h.set(h.base()+uint64(h.Frame), top)
	return want
}

func (h *heap) walk(limit int) (activations [][]string, end object.StackEnd) {
	var functions interp.Functions
	words, end := h.Open(interp.Process{Memory: proc.OpenMemory(os.Getpid()), Base: h.base(), Functions: &functions}).(interp.Walker).Walk(0, limit)
	for _, frames := range h.Activations(words, functions.Lookup(func() {})) {
		var names []string
		for _, f := range frames {
			names = append(names, fmt.Sprintf("%s@%s:%d", f.Symbol, f.File, f.Line))
		}
		activations = append(activations, names)
	}
	return activations, end
}

// A walk gives the stack that was laid out, and one that is cut gives the start of it.
func TestWalk(t *testing.T) {
	h := newHeap(t)
	rapid.Check(t, func(t *rapid.T) {
		want := h.fill(t)
		if got, end := h.walk(100); end != object.EndOutermost || !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("got %q, which ends with %v; want %q", got, end, want)
		}
		all := slices.Concat(want...)
		cut, end := h.walk(rapid.IntRange(0, len(all)-1).Draw(t, "limit"))
		if got := slices.Concat(cut...); end != object.EndLimit || !slices.Equal(got, all[:len(got)]) {
			t.Fatalf("got %q, which ends with %v; want the start of %q", got, end, all)
		}
	})
}

// Stray pointers and cycles end a walk within its limit.
func TestDamagedMemory(t *testing.T) {
	h := newHeap(t)
	rapid.Check(t, func(t *rapid.T) {
		const limit = 50
		h.fill(t)
		place := rapid.Map(rapid.Uint64Range(256, h.used/8-1), func(word uint64) uint64 { return h.base() + 8*word })
		for range h.used / 64 {
			h.set(place.Draw(t, "place"), rapid.OneOf(place, rapid.Uint64()).Draw(t, "value"))
		}
		if got, _ := h.walk(limit); len(slices.Concat(got...)) > limit {
			t.Fatalf("got %q", got)
		}
	})
}

// A name that lacks a part says so.
func TestUnreadNames(t *testing.T) {
	const method = typeUser<<typeBit | 1<<partName | 1<<partClass
	text := func(s string) interp.Part { return interp.NewPart([]byte(s), 1) }
	for want, f := range map[string]interp.Function{
		"[unknown]":            {Number: method, Parts: [interp.MaxParts]interp.Part{partClass: text("Shop")}},
		"[unknown]::sell":      {Number: method, Parts: [interp.MaxParts]interp.Part{partName: text("sell")}},
		"class@anonymous::run": {Number: method, Parts: [interp.MaxParts]interp.Part{text("run"), text("class@anonymous\x00/app.php:3$0")}},
		"{main}":               {Number: typeUser << typeBit},
	} {
		if got := appendFrame(nil, f, 0)[0].Symbol; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
