package cfi

import (
	"bytes"
	"encoding/binary"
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
	for all := (reader{data: s.Data}); !all.done() && !b.Full(); {
		start := uint64(all.at)
		length, idSize := all.fixed(4), 4
		if length == 1<<32-1 {
			length, idSize = all.fixed(8), 8
		}
		idOffset := uint64(all.at)
		if all.take(length); all.failed || length == 0 && !s.IsDebug {
			break
		}
		entry := reader{data: s.Data[:all.at], at: int(idOffset), address: s.Address}
		if !s.IsDebug {
			idSize = 4
		}
		switch id := entry.fixed(idSize); {
		case entry.failed:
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
	version := r.fixed(1)
	augmentation, _, _ := bytes.Cut(r.rest(), []byte{0})
	r.take(uint64(len(augmentation)) + 1)
	if version >= 4 {
		r.take(2) // the sizes of an address and a segment
	}
	c := &cie{codeAlignment: r.unsigned(), dataAlignment: r.signed(), returnRegister: r.unsigned()}
	letters, augmented := bytes.CutPrefix(augmentation, []byte("z"))
	if !augmented && len(letters) > 0 {
		return nil
	}
	if c.augmented = augmented; augmented {
		data := reader{data: r.take(r.unsigned())}
		for _, letter := range letters {
			switch letter {
			case 'R':
				c.encoding = byte(data.fixed(1))
			case 'L':
				data.take(1)
			case 'P':
				data.number(byte(data.fixed(1)))
			case 'S':
				c.isSignal = true
			}
		}
	}
	c.initial = state{Rule: Rule{
		CFA: Place{Base: Lost}, SP: Place{Base: CFA}, PC: Place{Base: arch.Base(c.returnRegister)}, FP: Place{Base: Same}, BX: Place{Base: Same},
	}}
	m := machine{arch: arch, cie: c, state: c.initial}
	for !r.done() {
		m.step(r)
	}
	if r.failed {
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
		r.take(r.unsigned())
	}
	if r.failed || start == 0 || end <= start { // the linker leaves code that it has dropped at 0
		return
	}
	if c.isSignal && arch == AMD64 {
		// A thread in sigreturn stands just past the last instruction.
		b.Range(start, end, Rule{Kind: Signal})
		b.Range(end, end+1, Rule{Kind: Signal})
		return
	}
	m := machine{arch: arch, cie: c, state: c.initial, address: start}
	for !r.done() && m.address < end {
		from := m.address
		if m.step(r); m.address < from {
			r.failed = true
		} else if m.address > from {
			m.addRows(b, from, min(m.address, end))
		}
	}
	if r.failed {
		b.Abandon()
		return
	}
	m.addRows(b, m.address, end)
	b.End(end)
}

// reader takes an entry apart. After a failure it gives zeros, and failed is set.
type reader struct {
	data    []byte
	at      int
	address uint64 // of data[0]
	failed  bool
}

func (r *reader) done() bool   { return r.failed || r.at >= len(r.data) }
func (r *reader) rest() []byte { return r.data[r.at:] }

func (r *reader) take(size uint64) []byte {
	if size > uint64(len(r.data)-r.at) {
		r.at, r.failed = len(r.data), true
		return nil
	}
	r.at += int(size)
	return r.data[r.at-int(size) : r.at]
}

func (r *reader) fixed(size int) (value uint64) {
	for i, b := range r.take(uint64(size)) {
		value |= uint64(b) << (8 * i)
	}
	return value
}

func (r *reader) unsigned() uint64 {
	value, size := binary.Uvarint(r.rest())
	if size <= 0 {
		r.at, r.failed = len(r.data), true
		return 0
	}
	r.at += size
	return value
}

func (r *reader) signed() int64 {
	var value int64
	for shift := 0; ; shift += 7 {
		b := int64(r.fixed(1))
		if b < 0x80 {
			return value | (b^0x40-0x40)<<shift
		}
		value |= b & 0x7f << shift
	}
}

// number reads a value in the format of a DW_EH_PE encoding.
func (r *reader) number(encoding byte) uint64 {
	switch encoding & 0x0f {
	case 0x0, 0x4, 0xc:
		return r.fixed(8)
	case 0x1:
		return r.unsigned()
	case 0x2:
		return r.fixed(2)
	case 0x3:
		return r.fixed(4)
	case 0x9:
		return uint64(r.signed())
	case 0xa:
		return uint64(int16(r.fixed(2)))
	case 0xb:
		return uint64(int32(r.fixed(4)))
	}
	r.failed = true
	return 0
}

func (r *reader) pointer(encoding byte) uint64 {
	const absolute, relative = 0x00, 0x10
	here := r.address + uint64(r.at)
	value := r.number(encoding)
	switch encoding & 0xf0 {
	case absolute:
		return value
	case relative:
		return here + value
	}
	r.failed = true
	return 0
}
