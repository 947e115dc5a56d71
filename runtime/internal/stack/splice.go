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
}

// splice joins the LBR's open calls to the addresses of the walk, both innermost first.
// The LBR is exact but short, and the walk may skip frames but reaches farther.
func splice(code code, calls []branch, walked []uint64, broken bool) chain {
	if end := slices.IndexFunc(walked[1:], func(address uint64) bool { return !code.MayBeCode(address &^ object.StackExact) }); end >= 0 {
		walked, broken = walked[:1+end], true
	}
	returns, complete := checkCalls(code, calls, walked)
	if len(returns) == 0 {
		return chain{addresses: walked, source: event.SourceFP, broken: broken}
	}
	c := chain{addresses: append([]uint64{walked[0]}, returns...), source: event.SourceLBR, recorded: 1 + len(returns)}
	if complete {
		return c
	}
	// Pass over the walk up to the last frame that the LBR has too. Matching in order keeps recursion right.
	rest, unmatched := walked[1:], returns
	for depth := 1; depth < len(walked) && len(unmatched) > 0; depth++ {
		if i := slices.Index(unmatched, walked[depth]); i >= 0 {
			rest, unmatched = walked[depth+1:], unmatched[i+1:]
		}
	}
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

// checkCalls returns the return addresses of the calls that make sense: each is
// a call instruction, and leads to the frame inside it. What longjmp, an
// exception or a switch of goroutines has left behind fails that test.
func checkCalls(code code, calls []branch, walked []uint64) (returns []uint64, complete bool) {
	inner := walked[0]
	for _, call := range calls {
		address, outermost, ok := code.Call(call.from, call.to)
		// A tail call through a pointer cannot be followed in the code, but the walk can vouch for it.
		depth := 1 + len(returns)
		vouched := depth < len(walked) && walked[depth] == address && slices.Equal(walked[1:depth], returns)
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
	if frames > 0 && len(c.addresses) >= frames {
		c.addresses, c.truncated, c.broken = c.addresses[:frames], true, false
		if c.source == event.SourceLBRFP && frames <= c.recorded {
			c.source = event.SourceLBR
		}
	}
}
