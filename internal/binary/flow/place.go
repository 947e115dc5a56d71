package flow

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// HazardError says that an instruction must have no probe, and that no other can stand in for it.
type HazardError struct {
	Hazard instructions.Hazard
	// Next is the first instruction after it that can have one, or 0.
	Next uint64
}

func (e *HazardError) Error() string { return e.Hazard.String() }

var errSigreturn = errors.New("signal handlers return to that code, and unwinders know it by its bytes")

// Entry is Place for where a function starts in effect, which its first instructions run straight into.
// If the unwind tables say that a function starts where its symbol does, the rest of it is not read.
func (p *Program) Entry(function elffile.Symbol, address uint64) (uint64, error) {
	if described, found := p.file.DescribedFunction(function.Start); found && described.Start == function.Start && len(p.restartable()) == 0 {
		if i, ok := p.decode(address); ok && i.Hazard == instructions.None && !p.file.IsSigreturn(address) {
			return address, nil
		}
	}
	return p.Place(function, address)
}

// Place returns where a breakpoint goes that is to fire at an address. That is a later instruction
// if the kernel cannot probe this one, and the later one runs as often and sees the same.
func (p *Program) Place(function elffile.Symbol, address uint64) (uint64, error) {
	b := p.Walk(function).Bodies[0]
	n, proven := b.index(address)
	switch {
	case p.file.IsSigreturn(function.Start):
		return 0, errSigreturn
	case b.Err != nil:
		return 0, fmt.Errorf("%w: %w", ErrUnproven, b.Err)
	case !proven && (b.has(address, continues) || p.set == instructions.ARM64 && address%4 != 0):
		return 0, fmt.Errorf("%#x is in the middle of an instruction", address)
	case !proven:
		return 0, fmt.Errorf("%w: no path from the function's start is known to lead to %#x, which may be data", ErrUnproven, address)
	}
	failure := &HazardError{Hazard: b.hazard(n)}
	for same := true; ; n++ {
		i := b.Instructions[n]
		if b.hazard(n) == instructions.None {
			if failure.Next = i.Address; same {
				return i.Address, nil
			}
			return 0, failure
		}
		if i.Kind != instructions.Plain || n+1 == len(b.Instructions) || b.Instructions[n+1].Address != i.End() {
			return 0, failure
		}
		same = same && i.Transparent && !b.has(i.End(), joined|named) && !b.hidesCode()
	}
}

// hazard adds what only the code around an instruction shows.
func (b *Body) hazard(index int) instructions.Hazard {
	const longestAtomic = 32
	i := b.Instructions[index]
	switch {
	case i.Hazard != instructions.None:
		return i.Hazard
	case b.has(i.Address, continues):
		return instructions.Overlapped
	case slices.ContainsFunc(b.program.restartable(), func(r [2]uint64) bool { return r[0] <= i.Address && i.Address < r[1] }):
		return instructions.Restartable
	case b.program.set != instructions.ARM64:
		return instructions.None
	}
	for _, earlier := range slices.Backward(b.before(index, longestAtomic)) {
		opens, closes := b.arm64(earlier).Exclusive()
		if opens && b.closesAtomicFrom(index, longestAtomic) {
			return instructions.Atomic
		} else if opens || closes {
			break
		}
	}
	return instructions.None
}

func (b *Body) closesAtomicFrom(index, reach int) bool {
	return slices.ContainsFunc(b.Instructions[index:min(index+reach, len(b.Instructions))], func(i instructions.Instruction) bool {
		_, closes := b.arm64(i).Exclusive()
		return closes
	})
}

// Versions returns the functions that an IFUNC's resolver picks from.
func (p *Program) Versions(resolver uint64) (versions []elffile.Symbol) {
	function, known := p.FunctionAt(resolver)
	if !known {
		return nil
	}
	for _, address := range p.Walk(function).Bodies[0].operands() {
		if version, known := p.FunctionAt(address); known && version.Start == address && address != resolver {
			versions = append(versions, version)
		}
	}
	return versions
}
