package find

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/internal/binary/resolver"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// The symbol of an indirect function is a resolver, which picks a version for the CPU as the program starts. So the probe
// goes on the version that the traced process has picked or, where that is not known, on each that it can: it calls only one.

func isIndirect(function candidate) bool { return function.Type == elf.STT_GNU_IFUNC }

func indirectError(name string) error {
	return fmt.Errorf("%s is an indirect function, whose code is one of several versions: give its name alone, or that of a version", name)
}

// withVersions replaces the indirect functions among some by their versions. The notes say how those may miscount.
func (g *program) withVersions(named []candidate, tally *coverage) (all []candidate, notes []string, err error) {
	all = slices.DeleteFunc(slices.Clone(named), isIndirect)
	for _, function := range named {
		if !isIndirect(function) {
			continue
		}
		starts := g.versionsOf(function.Symbol)
		if len(starts) == 0 {
			return nil, nil, fmt.Errorf("%s is an indirect function, and ktrace cannot tell which code it picks, which may be the kernel's vDSO; "+
				"give -p, or probe its versions by their own names", function.shown)
		}
		tally.merged = append(tally.merged, g.sharingVersions(function.Symbol, starts)...)
		for _, start := range starts {
			version := candidate{shown: function.shown}
			version.Symbol, _ = g.functionAt(start) // versionsOf has found it
			all = append(slices.DeleteFunc(all, func(other candidate) bool { return other.Start == start }), version)
			if g.jumpsToAnother(version.Symbol, starts) {
				notes = []string{"one version of " + function.shown + " may go on to another, so one call can fire it twice; with -p only the chosen one is probed"}
			}
		}
	}
	return all, notes, nil
}

func (g *program) jumpsToAnother(version elffile.Symbol, starts []uint64) bool {
	code := g.file.Read(version.Start, version.Size)
	for instruction := range instructions.SetOf(g.file.Machine()).Sweep(code, version.Start) {
		if instruction.Target != version.Start && slices.Contains(starts, instruction.Target) {
			return true
		}
	}
	return false
}

// versionsOf returns the starts of the functions that calls of an indirect one may go to, or nil if they are not known.
func (g *program) versionsOf(indirect elffile.Symbol) []uint64 {
	possible := g.choices(indirect.Start)
	isOther := func(address uint64) bool {
		return !g.startsFunction(address) || possible != nil && !slices.Contains(possible, address)
	}
	if chosen := slices.DeleteFunc(g.boundTo(indirect), isOther); len(chosen) > 0 {
		return chosen
	}
	return possible
}

// choices returns all that a resolver can pick, or nil if that cannot be proven.
func (g *program) choices(start uint64) []uint64 {
	possible, proven := resolver.Choices(instructions.SetOf(g.file.Machine()), g.file.Read, start)
	if !proven || slices.ContainsFunc(possible, func(address uint64) bool { return !g.startsFunction(address) }) {
		return nil
	}
	return possible
}

func (g *program) startsFunction(address uint64) bool {
	function, known := g.functionAt(address)
	return known && function.Start == address && !g.file.InPLT(address)
}

// boundTo returns what the traced process has for a function in its files' GOTs, as addresses of this file.
func (g *program) boundTo(indirect elffile.Symbol) (addresses []uint64) {
	if g.pid == 0 {
		return nil
	}
	thread := proc.LiveThread(g.pid)
	memory, mappings := proc.OpenMemory(thread), proc.CodeMappings(thread)
	own, isLoaded := g.biasIn(mappings)
	if !isLoaded {
		return nil
	}
	for _, file := range append([]*program{g}, g.libraries()...) {
		bias, isLoaded := file.biasIn(mappings)
		ownResolver := map[bool]uint64{true: indirect.Start}[file == g]
		for _, slot := range file.file.SlotsFor(indirect.Name, ownResolver) {
			if target, read := memory.Word(bias + slot); isLoaded && read && !slices.Contains(addresses, target-own) {
				addresses = append(addresses, target-own)
			}
		}
	}
	return addresses
}

// biasIn returns how far a process has the file from where it was linked for.
func (g *program) biasIn(mappings []proc.Mapping) (bias uint64, isLoaded bool) {
	info, err := g.opened.Stat()
	code := g.file.CodeSegments()
	if err != nil || len(code) == 0 {
		return 0, false
	}
	for _, m := range mappings {
		if into := g.start + code[0].Offset - m.Offset; uint32(m.Inode) == inode(info) && into < m.End-m.Start {
			return m.Start + into - code[0].Address, true
		}
	}
	return 0, false
}

// sharingVersions names the other indirect functions that can pick one of some versions, but for the library's own aliases.
func (g *program) sharingVersions(indirect elffile.Symbol, versions []uint64) (names []string) {
	symbols, _ := g.symbols() // the function was found among them
	for _, other := range symbols {
		name := funcName(other.Name)
		if other.Type != elf.STT_GNU_IFUNC || other.Name == indirect.Name || strings.HasPrefix(name, "_") || slices.Contains(names, name) {
			continue
		}
		isShared := func(start uint64) bool { return slices.Contains(versions, start) }
		if slices.ContainsFunc(g.versionsOf(other), isShared) {
			names = append(names, name)
		}
	}
	return names
}
