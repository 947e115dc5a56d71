package flow

import (
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// Walk is a function together with those that it jumps to: its tail calls, and its parts that the compiler has set aside. Do not change it.
type Walk struct {
	// Bodies starts with the function itself.
	Bodies []*Body
	// lost holds the exits that lead to no function that is known.
	lost []exit
}

// Walk proves what it can of a function.
func (p *Program) Walk(function elffile.Symbol) *Walk {
	const maxCached = 4 << 20
	p.mu.Lock()
	w := p.walks[function.Start]
	p.mu.Unlock()
	if w != nil && w.Bodies[0].Size == p.extent(function).Size {
		return w
	}
	w = p.walk(function)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.walked > maxCached {
		clear(p.walks)
		p.walked = 0
	}
	for _, b := range w.Bodies {
		p.walked += len(b.code)
	}
	p.walks[function.Start] = w
	return w
}

func (p *Program) walk(function elffile.Symbol) *Walk {
	const maxProofs = 1024
	w := &Walk{Bodies: []*Body{p.newBody(function)}}
	queue := slices.Clone(w.Bodies)
	for proofs := 0; len(queue) > 0; proofs++ {
		b := queue[0]
		if queue = queue[1:]; proofs >= maxProofs {
			b.fail("it jumps to and fro too often, from %#x on", b.Start)
		}
		b.prove()
		for _, target := range w.targetsOf(b) {
			next := w.bodyAt(target)
			if next == nil {
				if next = w.add(target); next == nil {
					continue
				}
			} else if next.Err != nil || next.has(target, starts) && next.has(target, joined) {
				continue
			}
			if next.entrances = append(next.entrances, target); !slices.Contains(queue, next) {
				queue = append(queue, next)
			}
		}
	}
	for _, b := range w.Bodies {
		for _, e := range b.exits {
			if next := w.bodyAt(p.pastPadding(e.to)); next == nil || next.Err != nil {
				w.lost = append(w.lost, e)
			}
		}
	}
	return w
}

// targetsOf returns where a body goes on in other functions. A stray entry of a table counts only
// if there is a second sign that it is one: it is a function's start, or in one that is reached anyway.
func (w *Walk) targetsOf(b *Body) (targets []uint64) {
	var reached []elffile.Symbol
	for _, e := range b.exits {
		target := b.program.pastPadding(e.to)
		function, _ := b.program.FunctionAt(target)
		targets, reached = append(targets, target), append(reached, function)
	}
	for _, stray := range b.strays {
		if function, known := b.program.FunctionAt(stray); known && function.Start == stray {
			targets, reached = append(targets, stray), append(reached, function)
		}
	}
	for _, stray := range b.strays {
		if function, known := b.program.FunctionAt(stray); known && slices.Contains(reached, function) && b.program.sweepReaches(function, stray) {
			targets = append(targets, stray)
		}
	}
	return targets
}

func (p *Program) sweepReaches(function elffile.Symbol, address uint64) bool {
	for i := range p.set.Sweep(p.file.Read(function.Start, address-function.Start+instructions.MaxLength), function.Start) {
		if i.Address >= address {
			return i.Address == address
		}
	}
	return false
}

// pastPadding moves an address that lies between functions over the nops there.
func (p *Program) pastPadding(address uint64) uint64 {
	const longestPadding = 64
	for end := address + longestPadding; address < end; {
		if _, known := p.FunctionAt(address); known {
			break
		}
		i, ok := p.decode(address)
		if !ok || !i.Padding || i.Kind != instructions.Plain {
			break
		}
		address = i.End()
	}
	return address
}

func (w *Walk) bodyAt(address uint64) *Body {
	if i := slices.IndexFunc(w.Bodies, func(b *Body) bool { return b.holds(address) }); i >= 0 {
		return w.Bodies[i]
	}
	return nil
}

// add returns nil if the address is in no function, or there are too many.
func (w *Walk) add(address uint64) *Body {
	const maxBodies = 32
	p := w.Bodies[0].program
	function, known := p.FunctionAt(address)
	if !known || p.file.InPLT(address) || len(w.Bodies) >= maxBodies {
		return nil
	}
	b := p.newBody(function)
	w.Bodies = append(w.Bodies, b)
	return b
}

// hidesCode reports whether control may reach code of these functions that is not proven.
func (w *Walk) hidesCode() bool { return slices.ContainsFunc(w.Bodies, (*Body).hidesCode) }

func (b *Body) hidesCode() bool { return b.Err != nil || b.hides }

// mayLeaveProof reports whether control can go to places that the function does not name.
func (b *Body) mayLeaveProof() bool {
	leaves := func(i instructions.Instruction) bool {
		return i.Kind == instructions.IndirectJump && !i.Loads || isCall(i) && !b.has(i.End(), starts) && !b.returnsFrom(i)
	}
	return slices.ContainsFunc(b.Instructions, leaves) || slices.ContainsFunc(b.unwinding.LandingPads, func(pad uint64) bool { return !b.has(pad, starts) })
}
