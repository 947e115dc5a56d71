package cfi

import "bytes"

// Only the shapes of DWARF expression that compilers, linkers and hand-written assembly use are understood.
const (
	exprDeref      = 0x06
	exprPlusUconst = 0x23
	exprLit0       = 0x30
	exprBreg0      = 0x70
)

// register reads DW_OP_bregN.
func (a *Arch) register(r *reader) (Base, int64) {
	number := r.Fixed(1) - exprBreg0
	return a.Base(number), r.Signed()
}

func (r *reader) skip(op byte) bool {
	if r.Done() || r.Data[r.At] != op {
		return false
	}
	r.At++
	return true
}

// placeOf reads "register + offset", which is an address if load is set.
func (a *Arch) placeOf(expression []byte, load bool) Place {
	r := readerOf(expression)
	base, offset := a.register(&r)
	load = load || r.skip(exprDeref)
	if r.Failed || !r.Done() {
		return Place{Base: Lost}
	}
	return place(base, load, offset)
}

// setCFAExpression reads "*(register + offset) + constant", as on a realigned stack, or the linker's rule for a PLT.
func (m *machine) setCFAExpression(expression []byte) {
	r := readerOf(expression)
	m.setCFA(m.arch.register(&r))
	// rip, 15, and, N, ge, 3, shl, plus
	if rest, isPLT := bytes.CutPrefix(r.Rest(), []byte{0x80, 0, exprLit0 + 15, 0x1a}); isPLT && len(rest) == 5 && string(rest[1:]) == "\x2a\x33\x24\x22" {
		if from := uint64(rest[0] - exprLit0); from > 0 && from < 16 {
			m.pushedFrom = from
			return
		}
	}
	load := r.skip(exprDeref)
	var addend uint64
	if r.skip(exprPlusUconst) {
		addend = r.Unsigned()
	}
	if m.CFA = place(m.CFA.Base, load, int64(addend)); r.Failed || !r.Done() {
		m.CFA.Base = Lost
	}
}
