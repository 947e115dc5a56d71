package find

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// The kernel has no data among its code and, with retpolines, no jump tables. So one sweep gives a function's paths,
// but for those that it patches in: static keys and the handlers of faults.

// hotPart returns the function that a cold part belongs to. Any other is its own.
func (u *kernelUnit) hotPart(function elffile.Symbol) elffile.Symbol {
	name, _, isCold := strings.Cut(function.Name, ".cold")
	symbols, _ := u.symbols() // the function is one of them
	if i := slices.IndexFunc(symbols, func(s elffile.Symbol) bool { return isCold && s.Name == name }); i >= 0 {
		return symbols[i]
	}
	return function
}

// A graph holds the instructions of a function, by address.
type graph map[uint64]instructions.Instruction

func (u *kernelUnit) graphOf(function elffile.Symbol) graph {
	g := graph{}
	symbols, _ := u.symbols() // the function is one of them
	for _, part := range symbols {
		if part == function || strings.HasPrefix(part.Name, function.Name+".cold") {
			for i := range instructions.SetOf(u.file.Machine()).Sweep(u.file.Read(part.Start, part.Size), part.Start) {
				g[i.Address] = i
			}
		}
	}
	return g
}

func (g graph) successors(address uint64) []uint64 {
	switch i, known := g[address]; {
	case !known || i.Kind == instructions.Return || i.Kind == instructions.IndirectJump:
		return nil
	case i.Kind == instructions.Jump:
		return []uint64{i.Target}
	case i.Kind == instructions.Conditional:
		return []uint64{i.Target, i.End()}
	default: // a warning's trap goes on too
		return []uint64{i.End()}
	}
}

// reach returns, in order, those of some addresses that a path from the starts comes to. It ends at any of the stops.
func (g graph) reach(starts, addresses, stops []uint64) (reached []uint64) {
	seen := map[uint64]bool{}
	for queue := slices.Clone(starts); len(queue) > 0; queue = queue[1:] {
		if address := queue[0]; !seen[address] {
			if seen[address] = true; !slices.Contains(stops, address) {
				queue = append(queue, g.successors(address)...)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(addresses), func(address uint64) bool { return !seen[address] })
}

// firstReached returns those of a line's addresses that some path reaches before any other of them. There are
// doubts if one of those leads to another, or if no known path leads to some address.
func (u *kernelUnit) firstReached(function elffile.Symbol, addresses []uint64) (first []uint64, doubts bool) {
	if len(addresses) == 1 {
		return addresses, false
	}
	g, entry := u.graphOf(function), []uint64{function.Start}
	if first = g.reach(entry, addresses, addresses); len(first) == 0 {
		first = addresses[:1]
	}
	doubts = len(g.reach(first, addresses, nil)) < len(addresses)
	for _, address := range first {
		others := slices.DeleteFunc(slices.Clone(first), func(other uint64) bool { return other == address })
		doubts = doubts || len(g.reach([]uint64{address}, others, nil)) > 0
	}
	return first, doubts
}
