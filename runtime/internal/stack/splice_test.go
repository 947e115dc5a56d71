package stack

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// toyCode has a function at each multiple of 0x100 up to 0xffff. That at 0x100 is the thread's first, and every call takes 5 bytes.
type toyCode struct{}

func (toyCode) MayBeCode(address uint64) bool { return address <= 0xffff }
func (toyCode) Leads(callee, inner uint64) bool {
	return callee>>8 == inner>>8
}

func (c toyCode) Call(from, _ uint64) (uint64, bool, bool) {
	return from + 5, from>>8 == 1, c.MayBeCode(from)
}

// callsOf returns the records that a stack leaves in the LBR.
func callsOf(stack ...uint64) (calls []branch) {
	for i := 1; i < len(stack); i++ {
		calls = append(calls, branch{stack[i] - 5, stack[i-1] &^ 0xff})
	}
	return calls
}

func TestSplice(t *testing.T) {
	type list = []uint64
	const pc, c, b, a, start, dead, junk = 0x510, 0x415, 0x315, 0x215, 0x115, 0x915, 0x123456
	for _, test := range []struct {
		name   string
		calls  []branch
		walked list
		want   chain
	}{
		{"no records", nil, list{pc, b}, chain{addresses: list{pc, b}, source: event.SourceFP}},
		{"junk ends the walk", nil, list{pc, b, junk, a}, chain{addresses: list{pc, b}, source: event.SourceFP, broken: true}},
		{"whole", callsOf(pc, c, start), list{pc, junk}, chain{addresses: list{pc, c, start}, source: event.SourceLBR}},
		{"overflow", callsOf(pc, c, b), list{pc, b, a}, chain{addresses: list{pc, c, b, a}, source: event.SourceLBRFP}},
		{"overflow with no walk", callsOf(pc, c, b), list{pc}, chain{addresses: list{pc, c, b}, source: event.SourceLBR, truncated: true}},
		{"no frame in common", callsOf(pc, c), list{pc, a}, chain{addresses: list{pc, c, a}, source: event.SourceLBRFP, gap: 2}},
		{"the LBR overrules the walk, as a guess", callsOf(pc, c, b), list{pc, dead, b, a}, chain{addresses: list{pc, c | object.StackGuessed, b, a}, source: event.SourceLBRFP}},
		{"dead frames after longjmp", callsOf(dead, c, b), list{pc, b}, chain{addresses: list{pc, b}, source: event.SourceFP}},
	} {
		got := splice(toyCode{}, test.calls, test.walked, false)
		if !slices.Equal(got.addresses, test.want.addresses) || got.source != test.want.source ||
			got.gap != test.want.gap || got.truncated != test.want.truncated || got.broken != test.want.broken {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}

// However deep the LBR is and however the program recurses, a whole walk makes the stack whole.
func TestSpliceKeepsAWholeWalk(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stack := rapid.SliceOfN(rapid.SampledFrom([]uint64{0x215, 0x225, 0x315, 0x415}), 1, 50).Draw(t, "stack")
		depth := rapid.IntRange(1, len(stack)).Draw(t, "depth")
		got := splice(toyCode{}, callsOf(stack[:depth]...), slices.Clone(stack), false)
		if !slices.Equal(got.addresses, stack) || got.gap != 0 || got.truncated {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestSpliceTables(t *testing.T) {
	type list = []uint64
	const pc, c, b, a, start, stale = 0x510, 0x415, 0x315, 0x215, 0x115, 0x915
	const whole, noRule, guess = object.EndOutermost, object.EndNoRule, object.StackGuessed
	for _, test := range []struct {
		name   string
		calls  []branch
		walked list
		end    object.StackEnd
		want   chain
	}{
		{"no records", nil, list{pc, start}, whole, chain{addresses: list{pc, start}, source: event.SourceCFI, end: whole}},
		{"both are whole", callsOf(pc, c, start), list{pc, c, start}, whole, chain{addresses: list{pc, c, start}, source: event.SourceLBR, end: whole}},
		{"overflow", callsOf(pc, c), list{pc, c, start}, whole, chain{addresses: list{pc, c, start}, source: event.SourceLBRCFI, end: whole}},
		{"a stale stack in the same function", callsOf(pc, stale, start), list{pc, c, b}, noRule, chain{addresses: list{pc, c, b}, source: event.SourceCFI, end: noRule}},
		{"records past the thread's start", callsOf(pc, c, b), list{pc, c}, whole, chain{addresses: list{pc, c}, source: event.SourceCFI, end: whole}},
		{"records past the tables", callsOf(pc, c, b, start), list{pc, c}, noRule, chain{addresses: list{pc, c, b, start}, source: event.SourceLBR, end: whole}},
		{"a frame that the guess skips", callsOf(pc, c, b), list{pc, b | guess, a, start}, whole, chain{addresses: list{pc, c, b, a, start}, source: event.SourceLBRCFI, end: whole}},
	} {
		got := spliceTables(toyCode{}, test.calls, test.walked, test.end)
		if !slices.Equal(got.addresses, test.want.addresses) || got.source != test.want.source || got.end != test.want.end {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}

func TestRecordsNeverOverruleTheTables(t *testing.T) {
	stacks := rapid.SliceOfN(rapid.SampledFrom([]uint64{0x115, 0x215, 0x225, 0x315}), 1, 6)
	rapid.Check(t, func(t *rapid.T) {
		walked, recorded := stacks.Draw(t, "walked"), stacks.Draw(t, "recorded")
		end := rapid.SampledFrom([]object.StackEnd{object.EndOutermost, object.EndNoRule, object.EndLimit}).Draw(t, "end")
		got := spliceTables(toyCode{}, callsOf(recorded...), slices.Clone(walked), end).addresses
		if end != object.EndOutermost {
			got = got[:min(len(got), len(walked))]
		}
		if !slices.Equal(got, walked) {
			t.Fatalf("got %x", got)
		}
	})
}
