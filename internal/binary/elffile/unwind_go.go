package elffile

import (
	"strings"

	"github.com/ktrace/ktrace/internal/binary/cfi"
)

// addRows gives rows to Go's functions, by the runtime's own table of how far each instruction has moved the stack pointer.
func (t *goTable) addRows(b *cfi.Builder, arch *cfi.Arch) {
	const topFrame, writesSP = 1, 2
	budget := 2 * cfi.MaxRows // functions can share a program
	for i := 0; i < t.count && budget > 0; i++ {
		function, descriptor := t.function(i)
		flags := uint32At(t.descriptors, descriptor+t.descriptorSize-4) >> 8
		program := uint32At(t.descriptors, descriptor+goDepthProgram)
		kind := cfi.Call
		switch name := function.Name; {
		case strings.HasPrefix(name, "runtime.sigreturn"):
			t.addSigreturn(b, function.Start, program)
			continue
		case name == "runtime.asyncPreempt", name == "runtime.sigpanic":
			kind = cfi.Preempted
		case flags&topFrame != 0 && name != "runtime.sigtramp":
			kind = cfi.Outermost
		case flags&writesSP != 0:
			kind = cfi.Switched
		}
		address := function.Start
		for depth, end := range t.values(program) {
			b.Add(address, goRule(arch, kind, depth))
			address = function.Start + min(end, function.Size)
			budget--
		}
		b.End(address)
	}
}

func (t *goTable) addSigreturn(b *cfi.Builder, start uint64, program uint32) {
	var size uint64
	for _, end := range t.values(program) {
		size = end
	}
	for _, r := range sigreturnRanges(start, size) {
		b.Range(r.Start, r.End, r.Rule)
	}
}

func goRule(arch *cfi.Arch, kind cfi.Kind, depth int32) cfi.Rule {
	switch {
	case kind == cfi.Outermost || kind == cfi.Switched:
		return cfi.Rule{Kind: kind}
	case depth < 0:
		return cfi.Rule{}
	}
	rule := arch.Frameless(depth)
	rule.Kind, rule.BX = kind, cfi.Place{Base: cfi.Lost} // Go saves no register for its caller
	switch {
	case depth == 0:
	case arch == cfi.AMD64:
		rule.FP = cfi.Saved(-16)
	default:
		rule.PC, rule.FP = cfi.Place{Base: cfi.SP, Load: true}, cfi.Place{Base: cfi.SP, Load: true, Offset: -8}
	}
	return rule
}
