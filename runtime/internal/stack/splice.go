package stack

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// branch is one of the LBR's records.
type branch struct{ from, to uint64 }

// code is what splice asks of a process's machine code; see symbol.Memory.
type code interface {
	MayBeCode(address uint64) bool
	Call(from, to uint64) (returnAddress uint64, outermost, ok bool)
	Leads(callee, inner uint64) bool
}

// chain is the running instruction, and then the return addresses.
type chain struct {
	addresses []uint64
	source    event.Source
	// gap, unless it is 0, is the index of an address whose callee may be missing.
	gap int
	// recorded counts the addresses that owe nothing to frame pointers.
	recorded  int
	truncated bool
	// broken is set if the last frame's caller is not in executable memory.
	broken bool
	// end is EndUntold where only frame pointers and the last frame's name can say whether the stack is whole.
	end object.StackEnd
}

// splice joins the LBR's open calls to the addresses of the walk, both innermost first.
// The LBR is exact but short, and the walk may skip frames but reaches farther.
func splice(code code, calls []branch, walked []uint64, broken bool) chain {
	if end := slices.IndexFunc(walked[1:], func(address uint64) bool { return !code.MayBeCode(address &^ frameFlags) }); end >= 0 {
		walked, broken = walked[:1+end], true
	}
	returns, complete := checkCalls(code, calls, walked)
	if len(returns) == 0 {
		return chain{addresses: walked, source: event.SourceFP, broken: broken}
	}
	c := chain{addresses: append([]uint64{walked[0]}, returns...), source: event.SourceLBR, recorded: 1 + len(returns)}
	if complete {
		c.end = object.EndOutermost
		c.doubt(walked[1:])
		return c
	}
	// Pass over the walk up to the last frame that the LBR has too. Matching in order keeps recursion right.
	rest, unmatched := walked[1:], returns
	for depth := 1; depth < len(walked) && len(unmatched) > 0; depth++ {
		if i := slices.Index(unmatched, walked[depth]&^object.StackGuessed); i >= 0 {
			rest, unmatched = walked[depth+1:], unmatched[i+1:]
		}
	}
	c.doubt(walked[1 : len(walked)-len(rest)])
	if len(rest) == 0 {
		// If both end at one frame, it is as whole as a stack by frame pointers is.
		c.truncated, c.broken = len(unmatched) > 0, broken && len(unmatched) == 0
		return c
	}
	if len(unmatched) > 0 {
		c.gap = len(c.addresses)
	}
	c.addresses, c.source, c.broken = append(c.addresses, rest...), event.SourceLBRFP, broken
	return c
}

// doubt marks the LBR's frames as guesses if they leave out one that the walk is sure of. One of
// the two is then wrong, and a stale LBR that ends in the same function looks like a true one.
func (c *chain) doubt(passed []uint64) {
	overruled := func(address uint64) bool { return address&frameFlags == 0 && !slices.Contains(c.addresses, address) }
	if !slices.ContainsFunc(passed, overruled) {
		return
	}
	for i := 1; i < len(c.addresses); i++ {
		if !slices.Contains(passed, c.addresses[i]) {
			c.addresses[i] |= object.StackGuessed
		}
	}
}

// spliceTables is splice for a walk by unwind tables, whose frames stand up to its first guess.
// The LBR is used only if it agrees with all of those, and adds only what lies beyond them.
func spliceTables(code code, calls []branch, walked []uint64, end object.StackEnd) chain {
	tables := chain{addresses: walked, source: event.SourceCFI, end: end}
	returns, _ := checkCalls(code, calls, walked)
	established := walked[1:]
	if guess := slices.IndexFunc(established, func(address uint64) bool { return address&object.StackGuessed != 0 }); guess >= 0 {
		established = established[:guess]
	}
	shared := min(len(returns), len(established))
	isWhole := end == object.EndOutermost && len(established) == len(walked)-1
	switch {
	case len(returns) == 0, !slices.Equal(returns[:shared], established[:shared]), isWhole && len(returns) > shared:
		return tables
	case len(returns) == shared:
		tables.source, tables.recorded = event.SourceLBRCFI, 1+shared
		if len(walked) == tables.recorded {
			tables.source = event.SourceLBR
		}
		return tables
	}
	c := splice(code, calls, walked, false)
	if c.source == event.SourceLBRFP {
		c.source = event.SourceLBRCFI
	}
	if c.end == object.EndUntold {
		c.end = end
	}
	if c.truncated {
		c.end = object.EndNoRule
	}
	return c
}

// checkCalls returns the return addresses of the calls that make sense: each is
// a call instruction, and leads to the frame inside it. What longjmp, an
// exception or a switch of goroutines has left behind fails that test.
func checkCalls(code code, calls []branch, walked []uint64) (returns []uint64, complete bool) {
	inner := walked[0]
	for _, call := range calls {
		address, outermost, ok := code.Call(call.from, call.to)
		// A tail call through a pointer cannot be followed in the code, but the walk can vouch for it.
		depth := 1 + len(returns)
		vouched := depth < len(walked) && walked[depth]&^object.StackGuessed == address && slices.Equal(walked[1:depth], returns)
		if !ok || !vouched && !code.Leads(call.to, inner) {
			break
		}
		if returns, inner = append(returns, address), call.from; outermost {
			return returns, true
		}
	}
	return returns, false
}

// limit keeps as many frames as the script asked for.
func (c *chain) limit(frames int) {
	if frames == 0 || len(c.addresses) < frames || len(c.addresses) == frames && c.end == object.EndOutermost {
		return
	}
	c.addresses, c.truncated, c.broken, c.end = c.addresses[:frames], true, false, object.EndLimit
	if (c.source == event.SourceLBRFP || c.source == event.SourceLBRCFI) && frames <= c.recorded {
		c.source = event.SourceLBR
	}
}
