package find

import (
	"debug/elf"
	"errors"
	"slices"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/cfi"
	"github.com/ktrace/ktrace/internal/elffile"
)

// The kernel's uretprobe replaces the return address. That ends a program whose exception
// or garbage collector then reads the stack, and works for only 64 calls at a time. So a
// return probe goes on the function's return instructions, and on those of the functions
// that it jumps to, wherever all of them can be found.

// An exitSearch follows a function's jumps.
type exitSearch struct {
	*program
	visited []elffile.Symbol
	returns []uint64
	// leaks is set if a tail call cannot be followed.
	leaks bool
}

// visit reports whether a function can be decoded.
func (s *exitSearch) visit(function elffile.Symbol) bool {
	const mostFunctions = 32
	branches, decoded := s.file.Branches(function)
	if !decoded || len(s.visited) >= mostFunctions {
		return false
	}
	s.visited = append(s.visited, function)
	for _, branch := range branches {
		switch branch.Kind {
		case elffile.Return:
			s.returns = append(s.returns, branch.Address)
		case elffile.IndirectJump:
			s.leaks = s.leaks || branch.Target != 0 || !s.hasFrameAt(branch.Address)
		case elffile.Jump:
			if !slices.ContainsFunc(s.visited, func(f elffile.Symbol) bool { return branch.Target-f.Start < f.Size }) {
				next, known := s.functionAt(branch.Target)
				followed := known && !s.file.InPLT(branch.Target) && s.visit(next)
				s.leaks = s.leaks || !followed
			}
		}
	}
	return true
}

// hasFrameAt reports whether the function is known to have something on the stack there, so that a jump is no tail call.
func (g *program) hasFrameAt(address uint64) bool {
	rule := g.frames().at(address)
	return rule.Kind == cfi.Call && (rule.CFA.Base != cfi.SP || int(rule.CFAOffset) > probe.Host().ReturnAddressSize)
}

func (g *program) findExits(site *probe.Site, function elffile.Symbol, tally *coverage) error {
	s := exitSearch{program: g}
	decoded, isGo := s.visit(function), g.file.IsGoFunction(function)
	// On one instruction the kernel would run the return's program before the entry's.
	atOnce := len(s.returns) > 0 && s.returns[0] == site.Address && !isGo
	whole, some := decoded && !s.leaks, decoded && len(s.returns) > 0
	switch {
	case atOnce, !whole && !isGo && !g.mayUnwind():
		return nil
	case !whole && !some && isGo:
		return errors.New("ktrace cannot find the return instructions of " + site.Func + ", and a uretprobe would crash a Go program")
	case !whole && !some:
		site.Unsafe = "ktrace cannot find its return instructions, and a uretprobe ends the program if an exception passes through it"
		return nil
	case !whole:
		tally.leaking = append(tally.leaking, site.Func)
	case !some:
		tally.endless = append(tally.endless, site.Func)
	}
	site.Exits = &probe.Exits{Shared: slices.ContainsFunc(s.visited[1:], func(f elffile.Symbol) bool { return !isFragment(f.Name) })}
	for _, address := range s.returns {
		if offset, isCode := g.offset(address, elf.PF_X); isCode {
			site.Exits.Offsets = append(site.Exits.Offsets, offset)
		}
	}
	return nil
}
