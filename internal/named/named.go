// Package named is the table of values that a probe records as a number and user
// space names, such as a user or a cgroup.
//
// The compiler, the decoder, the printers and recordings all go by this table, so a
// new kind of value is a row here, its lookup, and the builtin that produces it.
package named

import (
	"slices"
	"sync"

	"github.com/ktrace/ktrace/internal/system/container"
)

// Kind is one row of the table.
type Kind struct {
	// Tag is the object.Mark of the u64 that holds the number. It has only lower-case letters.
	Tag string
	// HasText is set if the script gives each value a text, such as a filter, for its lookup.
	HasText bool

	// OfContainers is set if the number is a cgroup, which System.Containers must have seen before it went.
	OfContainers bool

	newLookup func(*System) lookup
}

// A lookup returns "" for a number that has no name. It is never called twice at once.
type lookup func(number uint64, text string) string

// Kinds is the table.
var Kinds = []Kind{
	{Tag: "username", newLookup: users},
	{Tag: "cgroup", HasText: true, newLookup: cgroupPaths},
	{Tag: "container", OfContainers: true, newLookup: byCgroup(func(names container.Names) string { return names.Container })},
	{Tag: "pod", OfContainers: true, newLookup: byCgroup(func(names container.Names) string { return names.Pod })},
}

// KindOf returns the row of a mark.
func KindOf[Mark ~string](mark Mark) (kind Kind, found bool) {
	i := slices.IndexFunc(Kinds, func(kind Kind) bool { return kind.Tag == string(mark) })
	if i < 0 {
		return kind, false
	}
	return Kinds[i], true
}

// System names numbers by asking the running system. The zero value is ready, and safe for concurrent use.
type System struct {
	// Containers is set before the first lookup, in a run that names any.
	Containers *container.Tracker

	mu      sync.Mutex
	lookups map[string]lookup
}

// Name returns "" for a number that has no name.
func (s *System) Name(mark string, number uint64, text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lookups == nil {
		s.lookups = map[string]lookup{}
		for _, kind := range Kinds {
			s.lookups[kind.Tag] = kind.newLookup(s)
		}
	}
	if name := s.lookups[mark]; name != nil {
		return name(number, text)
	}
	return ""
}
