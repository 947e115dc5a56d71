package cgen

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// A verb is one of a map's functions.
type verb string

const (
	verbFind   verb = "find"
	verbHas    verb = "has"  // find, for one who does not use the entry
	verbSlot   verb = "slot" // find, or else add
	verbStore  verb = "store"
	verbDelete verb = "delete"
	verbWalk   verb = "walk"
	verbLock   verb = "lock" // completes the key, and locks it; see locks.h
)

// A guard keeps a probe from using an element that another has just freed.
type guard int

const (
	unguarded guard = iota
	// inPlace stores over the old value, so that no element is freed.
	inPlace
	locked
	// lockedIfShared is for keys with a tid, which are a thread's own unless that is 0.
	lockedIfShared
)

func (g guard) locks() bool { return g == locked || g == lockedIfShared }

// mapUses is what the probes that can run side by side do with a map.
type mapUses struct {
	verbs []verb
	// threadAt and taskAt hold, for each use, the part of its key that is tid or curtask, or -1.
	threadAt, taskAt []int
}

func (g *generator) noteUse(m *bpfMap, v verb, key ir.Expr) {
	if g.source.Kind != probe.Begin && g.source.Kind != probe.End {
		m.uses.verbs = append(m.uses.verbs, v)
		m.uses.threadAt = append(m.uses.threadAt, ir.PartGiving(key, ir.CurrentThread))
		m.uses.taskAt = append(m.uses.taskAt, ir.PartGiving(key, ir.CurrentTask))
	}
}

// neededGuard is known once all programs have been written.
func (m *bpfMap) neededGuard() guard {
	does := func(v verb) bool { return slices.Contains(m.uses.verbs, v) }
	holds := does(verbFind) || does(verbSlot) || does(verbWalk) || m.digested && len(m.uses.verbs) > 0
	evicts := m.LRU && (does(verbSlot) || does(verbStore))
	frees := does(verbDelete) || does(verbStore) && !m.Value.IsScalar()
	always := func(parts []int) bool { return slices.Min(parts) >= 0 && slices.Min(parts) == slices.Max(parts) }
	switch {
	case !holds:
		return unguarded
	case evicts:
		return locked
	case always(m.uses.taskAt):
		return unguarded
	case frees && always(m.uses.threadAt):
		return lockedIfShared
	case frees:
		return locked
	case does(verbStore):
		return inPlace
	}
	return unguarded
}

// lockBody hashes a whole key. A new key of an LRU map can evict any other, so such a map has one lock.
func (g *generator) lockBody(m *bpfMap) {
	g.include("locks.h")
	g.completeKey(m)
	if m.guard == lockedIfShared {
		g.include("task.h")
		g.printf("if (kt_tid())")
		g.printf("\treturn KT_LOCK_BORROWED;")
	}
	g.printf("u64 hash = %d;", m.index)
	if !m.LRU && m.Key != nil {
		g.printf("hash = kt_digest_words(hash, key, sizeof(*key) / 8, sizeof(*key) / 8);")
	}
	g.printf("return kt_lock(hash, frees, %d);", g.counter(object.MapContended, &m.Span, m.Name))
}

// whileLocked emits use, with the key locked if the map needs that. use is given a call that is null if it could not be.
func (g *generator) whileLocked(m *bpfMap, v verb, arguments string, use func(call string)) {
	call := fmt.Sprintf("%s(%s)", g.accessor(m, v), arguments)
	if !m.guard.locks() {
		use(call)
		return
	}
	frees := v == verbStore || v == verbDelete || v == verbSlot && m.LRU
	held := g.hold(fmt.Sprintf("%s(%s, %d)", g.accessor(m, verbLock), arguments, bit(frees)))
	use(fmt.Sprintf("%s ? %s : 0", held, call))
	g.printf("kt_unlock(%s);", held)
}
