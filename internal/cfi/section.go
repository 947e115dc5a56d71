package cfi

import (
	"bytes"

	"github.com/ktrace/ktrace/internal/cursor"
)

// Section is the content of a 64-bit file's .eh_frame or .debug_frame.
type Section struct {
	Data []byte
	// Address is where .eh_frame is loaded, since its pointers count from there.
	Address uint64
	IsDebug bool
}

// cie is what the entries of many functions have in common.
type cie struct {
	codeAlignment  uint64
	dataAlignment  int64
	returnRegister uint64
	// encoding is that of addresses.
	encoding            byte
	augmented, isSignal bool
	initial             state
}

// AddSection adds a section's rows as one source.
func (b *Builder) AddSection(arch *Arch, s Section) {
	cies := map[uint64]*cie{} // by offset
	for all := readerOf(s.Data); !all.Done() && !b.Full(); {
		start := uint64(all.At)
		length, idSize := all.Fixed(4), 4
		if length == 1<<32-1 {
			length, idSize = all.Fixed(8), 8
		}
		idOffset := uint64(all.At)
		if all.Take(length); all.Failed || length == 0 && !s.IsDebug {
			break
		}
		entry := reader{cursor.Cursor{Data: s.Data[:all.At], At: int(idOffset)}, s.Address}
		if !s.IsDebug {
			idSize = 4
		}
		switch id := entry.Fixed(idSize); {
		case entry.Failed:
		case s.IsDebug && id == 1<<(8*idSize)-1, !s.IsDebug && id == 0:
			cies[start] = readCIE(arch, &entry)
		case s.IsDebug:
			b.addFunction(arch, cies[id], &entry)
		default:
			b.addFunction(arch, cies[idOffset-id], &entry)
		}
	}
	b.EndSource()
}

// readCIE returns nil for one that is damaged or unknown.
func readCIE(arch *Arch, r *reader) *cie {
	version := r.Fixed(1)
	augmentation, _, _ := bytes.Cut(r.Rest(), []byte{0})
	r.Take(uint64(len(augmentation)) + 1)
	if version >= 4 {
		r.Take(2) // the sizes of an address and a segment
	}
	c := &cie{codeAlignment: r.Unsigned(), dataAlignment: r.Signed(), returnRegister: r.Unsigned()}
	letters, augmented := bytes.CutPrefix(augmentation, []byte("z"))
	if !augmented && len(letters) > 0 {
		return nil
	}
	if c.augmented = augmented; augmented {
		data := readerOf(r.Take(r.Unsigned()))
		for _, letter := range letters {
			switch letter {
			case 'R':
				c.encoding = byte(data.Fixed(1))
			case 'L':
				data.Take(1)
			case 'P':
				data.number(byte(data.Fixed(1)))
			case 'S':
				c.isSignal = true
			}
		}
	}
	c.initial = state{Rule: Rule{
		CFA: Place{Base: Lost}, SP: Place{Base: CFA}, PC: Place{Base: arch.Base(c.returnRegister)}, FP: Place{Base: Same}, BX: Place{Base: Same},
	}}
	m := machine{arch: arch, cie: c, state: c.initial}
	for !r.Done() {
		m.step(r)
	}
	if r.Failed {
		return nil
	}
	c.initial = m.state
	return c
}

// addFunction runs the program of one frame description entry.
func (b *Builder) addFunction(arch *Arch, c *cie, r *reader) {
	if c == nil {
		return
	}
	start := r.pointer(c.encoding)
	end := start + r.number(c.encoding)
	if c.augmented {
		r.Take(r.Unsigned())
	}
	if r.Failed || start == 0 || end <= start { // the linker leaves code that it has dropped at 0
		return
	}
	if c.isSignal && arch == AMD64 {
		// A thread in sigreturn stands just past the last instruction.
		b.Range(start, end, Rule{Kind: Signal})
		b.Range(end, end+1, Rule{Kind: Signal})
		return
	}
	m := machine{arch: arch, cie: c, state: c.initial, address: start}
	for !r.Done() && m.address < end {
		from := m.address
		if m.step(r); m.address < from {
			r.Failed = true
		} else if m.address > from {
			m.addRows(b, from, min(m.address, end))
		}
	}
	if r.Failed {
		b.Abandon()
		return
	}
	m.addRows(b, m.address, end)
	b.End(end)
}

// reader takes an entry apart.
type reader struct {
	cursor.Cursor
	address uint64 // of Data[0]
}

func readerOf(data []byte) reader { return reader{Cursor: cursor.Cursor{Data: data}} }

// number reads a value in the format of a DW_EH_PE encoding.
func (r *reader) number(encoding byte) uint64 {
	switch encoding & 0x0f {
	case 0x0, 0x4, 0xc:
		return r.Fixed(8)
	case 0x1:
		return r.Unsigned()
	case 0x2:
		return r.Fixed(2)
	case 0x3:
		return r.Fixed(4)
	case 0x9:
		return uint64(r.Signed())
	case 0xa:
		return uint64(int16(r.Fixed(2)))
	case 0xb:
		return uint64(int32(r.Fixed(4)))
	}
	r.Failed = true
	return 0
}

func (r *reader) pointer(encoding byte) uint64 {
	const absolute, relative = 0x00, 0x10
	here := r.address + uint64(r.At)
	value := r.number(encoding)
	switch encoding & 0xf0 {
	case absolute:
		return value
	case relative:
		return here + value
	}
	r.Failed = true
	return 0
}
