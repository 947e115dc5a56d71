package flow

import (
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// A Shortcut leads to a later instruction, which runs exactly as often and on which a probe costs less.
type Shortcut struct {
	// Passed counts the bytes of the instructions in between, and Effect is what they do.
	Passed uint64
	// Calls is set if the later instruction is a call.
	Calls bool
	instructions.Effect
}

// Shortcut looks for an instruction that the kernel emulates, soon after one that it would single-step.
func (p *Program) Shortcut(function elffile.Symbol, address uint64) (s Shortcut, found bool) {
	const farthest, mostGrown, call = 64, 1 << 20, 0xe8
	if p.set != instructions.AMD64 {
		return s, false
	}
	for s.Passed < farthest && s.Grown >= 0 && s.Grown < mostGrown {
		x, ok := instructions.ParseX86(p.file.Read(address+s.Passed, instructions.MaxLength), true)
		if ok && x.IsEmulated() {
			s.Calls = x.Is(call)
			return s, s.Passed > 0 && p.runsStraight(function, address, address+s.Passed)
		}
		effect, known := x.Effect()
		if !ok || !known {
			break
		}
		s.Passed, s.Effect = s.Passed+uint64(x.Len), s.Then(effect)
	}
	return s, false
}

// runsStraight proves that control reaches an instruction only from an earlier one, and that a probe there does no harm.
func (p *Program) runsStraight(function elffile.Symbol, from, to uint64) bool {
	w := p.Walk(function)
	b := w.Bodies[0]
	n, proven := b.index(to)
	if !proven || !b.has(from, starts) || w.hidesCode() || b.hazard(n) != instructions.None || p.symbolsUpTo(from) != p.symbolsUpTo(to) {
		return false
	}
	for address := from + 1; address <= to; address++ {
		if b.has(address, joined|named) {
			return false
		}
	}
	// A kernel that emulates a call may leave the shadow stack without its return address.
	return b.Instructions[n].Kind != instructions.Call || !p.file.AllowsShadowStack()
}
