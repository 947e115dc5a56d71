package cfi

// state is what the instructions so far say of the current address.
type state struct {
	Rule
	outermost bool
	// pushedFrom, unless it is 0, is the byte of each 16-byte slot of a PLT from which a word has been pushed.
	pushedFrom uint64
}

// machine runs call frame instructions; see section 6.4 of DWARF 5.
type machine struct {
	arch *Arch
	cie  *cie
	state
	address    uint64
	remembered []state
}

// The instructions. The first three have an operand in their low six bits.
const (
	opAdvance = 0x40
	opOffset  = 0x80
	opRestore = 0xc0

	opNop              = 0x00
	opSetLoc           = 0x01
	opAdvance1         = 0x02
	opAdvance2         = 0x03
	opAdvance4         = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opDefCFA           = 0x0c
	opDefCFARegister   = 0x0d
	opDefCFAOffset     = 0x0e
	opDefCFAExpression = 0x0f
	opExpression       = 0x10
	opOffsetExtendedSF = 0x11
	opDefCFASF         = 0x12
	opDefCFAOffsetSF   = 0x13
	opValOffset        = 0x14
	opValOffsetSF      = 0x15
	opValExpression    = 0x16
	opNegateRAWithPC   = 0x2c
	opNegateRA         = 0x2d
	opArgsSize         = 0x2e
	opNegativeOffset   = 0x2f
)

func (m *machine) step(r *reader) {
	const maxRemembered = 64
	op, scale := r.Fixed(1), m.cie.dataAlignment
	operand := op & 0x3f
	if op >= opAdvance {
		op -= operand
	}
	switch op {
	case opNop, opNegateRA, opNegateRAWithPC: // a return address always has its signature taken off
	case opArgsSize:
		r.Unsigned()

	case opAdvance:
		m.address += operand * m.cie.codeAlignment
	case opAdvance1, opAdvance2, opAdvance4:
		m.address += r.Fixed(1<<(op-opAdvance1)) * m.cie.codeAlignment
	case opSetLoc:
		m.address = r.pointer(m.cie.encoding)

	case opDefCFA:
		m.setCFA(m.arch.Base(r.Unsigned()), int64(r.Unsigned()))
	case opDefCFASF:
		m.setCFA(m.arch.Base(r.Unsigned()), r.Signed()*scale)
	case opDefCFARegister:
		m.setCFA(m.arch.Base(r.Unsigned()), int64(m.CFAOffset))
	case opDefCFAOffset:
		m.setCFAOffset(int64(r.Unsigned()))
	case opDefCFAOffsetSF:
		m.setCFAOffset(r.Signed() * scale)
	case opDefCFAExpression:
		m.setCFAExpression(r.Take(r.Unsigned()))

	case opOffset:
		m.set(operand, place(CFA, true, int64(r.Unsigned())*scale))
	case opOffsetExtended, opValOffset:
		m.set(r.Unsigned(), place(CFA, op == opOffsetExtended, int64(r.Unsigned())*scale))
	case opOffsetExtendedSF, opValOffsetSF:
		m.set(r.Unsigned(), place(CFA, op == opOffsetExtendedSF, r.Signed()*scale))
	case opNegativeOffset:
		m.set(r.Unsigned(), place(CFA, true, -int64(r.Unsigned())*scale))
	case opExpression, opValExpression:
		m.set(r.Unsigned(), m.arch.placeOf(r.Take(r.Unsigned()), op == opExpression))
	case opRegister:
		m.set(r.Unsigned(), Place{Base: m.arch.Base(r.Unsigned())})
	case opSameValue:
		register := r.Unsigned()
		m.set(register, Place{Base: m.arch.Base(register)})
	case opUndefined:
		register := r.Unsigned()
		m.set(register, Place{Base: Lost})
		m.outermost = m.outermost || register == m.cie.returnRegister
	case opRestore:
		m.restore(operand)
	case opRestoreExtended:
		m.restore(r.Unsigned())

	case opRememberState:
		m.remembered = append(m.remembered, m.state)
		r.Failed = r.Failed || len(m.remembered) > maxRemembered
	case opRestoreState:
		if last := len(m.remembered) - 1; last >= 0 {
			m.state, m.remembered = m.remembered[last], m.remembered[:last]
		} else {
			r.Failed = true
		}
	default:
		r.Failed = true
	}
}

func (m *machine) setCFA(base Base, offset int64) {
	m.CFA, m.pushedFrom = Place{Base: base}, 0
	m.setCFAOffset(offset)
}

func (m *machine) setCFAOffset(offset int64) {
	if m.CFAOffset = int32(offset); int64(m.CFAOffset) != offset {
		m.CFA.Base = Lost
	}
}

// placeFor returns nil for a register that rules do not keep.
func (m *machine) placeFor(rule *Rule, register uint64) *Place {
	switch register {
	case m.cie.returnRegister:
		return &rule.PC
	case m.arch.sp:
		return &rule.SP
	case m.arch.fp:
		return &rule.FP
	case m.arch.bx:
		return &rule.BX
	}
	return nil
}

func (m *machine) set(register uint64, to Place) {
	if p := m.placeFor(&m.Rule, register); p != nil {
		*p = to
	}
	m.outermost = m.outermost && register != m.cie.returnRegister
}

func (m *machine) restore(register uint64) {
	if initial := m.placeFor(&m.cie.initial.Rule, register); initial != nil {
		m.set(register, *initial)
	}
}

// addRows gives the current state to the code from one address up to another.
func (m *machine) addRows(b *Builder, from, to uint64) {
	rule := m.Rule
	switch {
	case m.outermost:
		b.Add(from, Rule{Kind: Outermost})
		return
	case rule.CFA.Base == Lost || rule.PC.Base == Lost:
		b.Add(from, Rule{})
		return
	}
	if rule.Kind = Call; m.pushedFrom == 0 {
		b.Add(from, rule)
		return
	}
	const slot, largestPLT = 16, 4 << 20
	pushed := rule
	pushed.CFAOffset += 8
	for start := from &^ (slot - 1); start < to && start+slot-from <= largestPLT && !b.Full(); start += slot {
		b.Add(max(start, from), rule)
		if start+m.pushedFrom < to {
			b.Add(max(start+m.pushedFrom, from), pushed)
		}
	}
}
