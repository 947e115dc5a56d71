package find

import (
	"slices"
	"sort"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/location"
)

// frameTable says for each instruction of a program where its function's frame is.
type frameTable struct {
	rows  []cfi.Row
	rules []cfi.Rule
}

func (g *program) readFrames() (t frameTable) {
	t.rows, t.rules = g.file.UnwindInfo().Rows()
	return t
}

// readOwnFrames is for a part of a file, and reads only the rows of its functions.
func (g *program) readOwnFrames() (t frameTable) {
	symbols, _ := g.symbols() // then no frame is known
	for _, function := range slices.CompactFunc(slices.Clone(symbols), func(a, b elffile.Symbol) bool { return a.Start == b.Start }) {
		rows, rules := g.file.FrameRules(function.Start + function.Size - 1)
		for _, row := range rows {
			t.rows = append(t.rows, cfi.Row{Address: row.Address, Rule: row.Rule + uint32(len(t.rules))})
		}
		t.rules = append(t.rules, rules...)
	}
	return t
}

func (t frameTable) at(address uint64) cfi.Rule {
	i := sort.Search(len(t.rows), func(i int) bool { return t.rows[i].Address > address })
	if i == 0 {
		return cfi.Rule{}
	}
	return t.rules[t.rows[i-1].Rule]
}

// cfa returns the operations that give the canonical frame address at an instruction, or nil.
func (g *program) cfa(address uint64, atEntry bool) location.Operations {
	if atEntry {
		return location.Of(g.cpu.SP).Plus(int64(min(probe.Host().ReturnAddressSize, g.cpu.WordSize)))
	}
	rule := g.frames().at(address)
	base := map[cfi.Base]string{cfi.SP: g.cpu.SP, cfi.FP: g.cpu.FP}[rule.CFA.Base]
	if int(rule.CFA.Base) < len(g.cpu.Registers) {
		base = g.cpu.Registers[rule.CFA.Base]
	}
	if rule.Kind != cfi.Call || base == "" {
		return nil
	}
	ops := location.Of(base).Plus(int64(rule.CFAOffset))
	if rule.CFA.Load {
		ops = ops.Then(location.Operation{Op: location.Load, Size: 8})
	}
	return ops.Plus(int64(rule.CFA.Offset))
}
