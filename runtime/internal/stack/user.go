package stack

import (
	"cmp"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// The remarks that stand among frames.
const (
	markerNoCode  = "[not code]"
	markerRunning = "[running]"
	markerMissing = "[frames missing]"
)

const frameFlags = object.StackExact | object.StackGuessed | object.StackReturn

func (r *Resolver) userStack(stack *event.Stack, b blob, l *lookup) {
	b, interpreted := b.cutInterpreted()
	calls, walked := b.splitIn(l.addresses, object.UserStackHeader)
	l.addresses = walked
	end, limit := b.info().End(), b.info().Limit()
	if end == object.EndCookie {
		rest := r.redeem(walked)
		walked, end, interpreted = rest.Frames, rest.End, cmp.Or(rest.Interpreted, interpreted)
		if interpreted != nil && rest.Interpreted == nil {
			interpreted.Late = true // a copy has none of the runtime's memory
		}
	}
	if end == object.EndRunning || len(walked) == 0 {
		*stack = *r.unwalkedStack(end, interpreted)
		return
	}
	if slices.ContainsFunc(walked, isJITWord) {
		calls = nil // they cannot be matched
	}
	native := max(slices.IndexFunc(walked, func(word uint64) bool { return !isJITWord(word) }), 0)
	memory := &l.memory
	*memory = r.processes.Memory(b.info().PID(), b.time(), walked[native]&^frameFlags)
	var joined chain
	if end == object.EndUntold {
		joined = splice(memory, calls, judgeLinkRegister(memory, walked), b.time()&object.StackBroken != 0)
	} else {
		joined = spliceTables(memory, calls, walked, end)
	}
	joined.limit(limit)
	*stack = event.Stack{Source: joined.source, Frames: joined.frames(stack.Frames, memory, r.jitNamer(interpreted))}

	if frames := r.coroutineFrames(stack.Frames, joined.end, memory, interpreted); frames != nil {
		stack.Frames, joined.end = frames, object.EndOutermost
	}
	// A script that asks for fewer frames than usual knows that it gets only those.
	cutOnPurpose := joined.end == object.EndLimit && limit < object.DefaultFrames
	complete := joined.end == object.EndOutermost || joined.end == object.EndUntold && !joined.truncated && endsAtStart(stack.Frames)
	stack.Frames[len(stack.Frames)-1].Outermost, stack.Truncated = complete, !complete
	switch {
	case complete || cutOnPurpose:
	case joined.broken || joined.end == object.EndNotCode:
		stack.Frames = append(stack.Frames, event.Frame{Marker: markerNoCode})
	default:
		stack.Frames = append(stack.Frames, event.Frame{Marker: event.MarkerIncomplete})
	}
	r.adviseOnJIT(stack.Frames, memory, interpreted != nil)
	end, isLoss := joined.end, !complete && !cutOnPurpose
	if interpreted != nil {
		if why := r.mix(stack, memory, interpreted, joined.end != object.EndUntold); why != object.EndOutermost && !isLoss {
			stack.Truncated = true
			end, isLoss = why, why != object.EndLimit || limit >= object.DefaultFrames
		}
	}
	r.tally.add(b, stack, end, isLoss)
}

// unwalkedStack is that of a thread or task which has given no native frames.
func (r *Resolver) unwalkedStack(end object.StackEnd, interpreted *unwind.Interpreted) *event.Stack {
	switch {
	case end == object.EndRunning:
		return &event.Stack{Source: event.SourceCFI, Truncated: true, Frames: []event.Frame{{Marker: markerRunning}}}
	case interpreted != nil && len(interpreted.Words) > 0:
		return r.coroutineStack(interpreted)
	case r.byTables:
		return &event.Stack{Source: event.SourceCFI}
	}
	return &event.Stack{Source: event.SourceFP}
}

// judgeLinkRegister drops the frame that a walk by frame pointers on arm64 takes from the link register, unless it can be a leaf's caller.
func judgeLinkRegister(memory *symbol.Memory, walked []uint64) []uint64 {
	if runtime.GOARCH != "arm64" || len(walked) < 2 || walked[1]&object.StackGuessed == 0 {
		return walked
	}
	link := walked[1] &^ frameFlags
	if len(walked) > 2 && walked[2] == link || !memory.MayBeCode(link) || memory.Leads(link-1, walked[0]) {
		return slices.Concat(walked[:1], walked[2:])
	}
	return walked
}

// redeem replaces the cookie at the end of a walk by the frames that it stands for.
func (r *Resolver) redeem(walked []uint64) unwind.Rest {
	if len(walked) < 2 || !r.byTables {
		return unwind.Rest{End: object.EndNoTable}
	}
	frames, cookie := walked[:len(walked)-1], walked[len(walked)-1]
	rest, found := r.unwinder.Finish(cookie)
	switch {
	case !found:
		return unwind.Rest{Frames: frames, End: object.EndNoTable}
	case len(rest.Frames) == 0: // the last address is no code
		rest.Frames = frames[:max(1, len(frames)-1)]
	case len(frames) == 1: // the first frame is exact without saying so
		rest.Frames = append(frames, rest.Frames[1:]...)
	default:
		rest.Frames = append(frames[:len(frames)-1], rest.Frames...)
	}
	return rest
}

// frames names the addresses, in the memory of room. What follows a guess is no surer than it, unless the walk has gone on to its end.
func (c *chain) frames(room []event.Frame, memory *symbol.Memory, appendJIT jitNamer) []event.Frame {
	frames := slices.Grow(room[:0], len(c.addresses)+1)
	unproven := c.end != object.EndUntold && c.end != object.EndOutermost && c.end != object.EndLimit
	var guessed bool
	for i, address := range c.addresses {
		if i == c.gap && i > 0 {
			frames = append(frames, event.Frame{Marker: markerMissing})
		}
		kind := kindAt(i)
		if address&object.StackExact != 0 {
			kind = symbol.Exact
		} else if address&object.StackReturn != 0 {
			kind = symbol.Return
		}
		guessed = address&object.StackGuessed != 0 || guessed && unproven
		first := len(frames)
		if isJITWord(address) {
			frames = appendJIT(frames, address)
		} else {
			frames = memory.AppendFrames(frames, address&^frameFlags, kind)
		}
		for j := first; j < len(frames); j++ {
			frames[j].Guessed = guessed
		}
	}
	return frames
}

// endsAtStart reports whether frame pointers have led as far as they can: to where the C library
// calls main or a thread's function, with junk in the frame pointer, or to the start of a goroutine.
func endsAtStart(frames []event.Frame) bool {
	last := frames[len(frames)-1]
	if last.Symbol == "" && len(frames) > 1 { // those functions are not exported
		name, callee := path.Base(last.Object), frames[len(frames)-2]
		return callee.Symbol == "main" || callee.Object != last.Object && (strings.HasPrefix(name, "libc.so") || strings.HasPrefix(name, "ld-musl"))
	}
	return strings.HasPrefix(last.Symbol, "__libc_start_") || slices.Contains([]string{
		"main", "_start", "start_thread", "clone", "clone3", "__clone", "__clone3", "libc_start_main_stage2", "runtime.goexit", "runtime.mstart",
	}, strings.TrimSuffix(last.Symbol, ".abi0"))
}
