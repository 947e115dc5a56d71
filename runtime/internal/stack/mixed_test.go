package stack

import (
	"cmp"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/runtime/event"
)

func TestInterleave(t *testing.T) {
	for _, test := range []struct {
		native, activations, want string
		isCut                     bool
	}{
		{native: "read inlined loop sort loop main", activations: "a|b c", want: "read a inlined loop sort b c loop main"},
		{native: "loop call loop main", activations: "a", want: "loop call a loop main"},
		{native: "close free loop call loop main", activations: "|a", want: "close free loop call a loop main"},
		{native: "close free loop call loop main", activations: "a", want: "close free a loop call [python frames missing] loop main"},
		{native: "read loop main", activations: "a|b", want: "read a b loop main"},
		{native: "read loop call [incomplete]", activations: "a|b|c", want: "read a loop call b c [incomplete]"},
		{native: "read loop main", activations: "a b", isCut: true, want: "read a b [python frames missing] loop main"},
	} {
		var native []event.Frame
		var loops []int
		for i, name := range strings.Fields(test.native) {
			if native = append(native, event.Frame{Symbol: name, Inlined: name == "inlined"}); name == "loop" {
				loops = append(loops, i)
			} else if name[0] == '[' {
				native[i].Marker = name
			}
		}
		var activations [][]event.Frame
		for activation := range strings.SplitSeq(test.activations, "|") {
			var frames []event.Frame
			for name := range strings.FieldsSeq(activation) {
				frames = append(frames, event.Frame{Symbol: name})
			}
			activations = append(activations, frames)
		}
		mixed, _ := interleave(native, loops, activations, test.isCut, event.Frame{Marker: "[python frames missing]"})
		var names []string
		for _, f := range mixed {
			names = append(names, cmp.Or(f.Marker, f.Symbol))
		}
		if got := strings.Join(names, " "); got != test.want {
			t.Errorf("%s with %s:\n got %s\nwant %s", test.native, test.activations, got, test.want)
		}
	}
}
