// Package calls pairs the entries of calls with their returns, for every format that shows calls.
package calls

import (
	"cmp"
	"slices"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/runtime/event"
)

// Track is what runs one stack of calls: a thread or a goroutine.
type Track struct {
	PID, TID  uint32
	Goroutine uint64
}

// Compare orders tracks, for calls that begin at the same time.
func (t Track) Compare(other Track) int {
	return cmp.Or(cmp.Compare(t.PID, other.PID), cmp.Compare(t.TID, other.TID), cmp.Compare(t.Goroutine, other.Goroutine))
}

// Numbers that no real thread has: for the idle threads, which all have the id 0, and after them for each kind of interrupt.
const idleThreads, maxCPUs = 1 << 30, 1 << 16

// Thread returns a record's process and thread. Each CPU's idle thread and interrupts count as threads of process 0.
func Thread(r *event.Record) (pid, tid uint32) {
	if context := r.Context(); r.TID() == 0 || context != event.InTask {
		return 0, idleThreads + uint32(context)*maxCPUs + uint32(r.CPU)
	}
	return r.PID(), r.TID()
}

// TrackOf returns a record's track.
func TrackOf(r *event.Record) Track {
	if goroutine, _ := r.Call(); goroutine != 0 {
		return Track{PID: r.PID(), Goroutine: goroutine}
	}
	pid, tid := Thread(r)
	return Track{PID: pid, TID: tid}
}

// Point is one end of a call.
type Point struct {
	Call
	// Position is that of event.Record.Call, and Statement tells apart the records of one firing.
	Position  uint64
	Statement int
	// NoTailCalls is that of event.Schema.
	NoTailCalls bool
}

// comparable reports whether two positions lie in one stack, and were taken alike.
func (p Point) comparable(other Point) bool {
	reach := uint64(8 << 20)
	if p.Place == inKernel {
		reach = 16 << 10
	}
	return p.Position != 0 && other.Position != 0 && (p.Position^other.Position)&1 == 0 &&
		max(p.Position, other.Position)-min(p.Position, other.Position) < reach
}

// ends reports whether an entry shows that a call which is open has ended.
func (p Point) ends(open Point) bool {
	switch {
	case p.Place == probe.SyscallCategory:
		return open.Place == p.Place
	case !p.comparable(open):
		return false
	case p.Position == open.Position: // another function there may be a tail call
		return p.Call == open.Call || open.NoTailCalls
	}
	// A trampoline's frame is gone while a function runs that has no return probe.
	return p.Position > open.Position && p.Position&1 == 0
}

// Open is a call that has not returned, with what its reader keeps of it.
type Open[T any] struct {
	Point
	Kept T
}

// Stack is the open calls of a track, outermost first.
type Stack[T any] []Open[T]

// Repeats reports whether an entry is only a further record of the latest one.
func (s Stack[T]) Repeats(entry Point) bool {
	return len(s) > 0 && s[len(s)-1].Call == entry.Call && s[len(s)-1].Position == entry.Position && s[len(s)-1].Statement < entry.Statement
}

// Alive returns how many of the calls are still under way at an entry. The others have missed their returns.
func (s Stack[T]) Alive(entry Point) int {
	alive := len(s)
	for i, open := range slices.Backward(s) {
		if entry.ends(open.Point) {
			alive = i
		} else if entry.comparable(open.Point) && entry.Position < open.Position {
			break
		}
	}
	return alive
}

// Find returns the index of the call that a return ends, or -1. Those after it have missed their returns.
func (s Stack[T]) Find(exit Point) int {
	for i, open := range slices.Backward(s) {
		// On x86-64 an execveat that succeeds comes back under the number of execve.
		isExec := exit.Call == Call{"execve", probe.SyscallCategory} && open.Call == Call{"execveat", probe.SyscallCategory}
		if isExec || open.Call == exit.Call && (open.Position == exit.Position || !exit.comparable(open.Point)) {
			return i
		}
	}
	return -1
}
