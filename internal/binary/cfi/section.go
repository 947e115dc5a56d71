package cfi

import (
	"bytes"
	"iter"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// Section is the content of .eh_frame, or of a 64-bit file's .debug_frame.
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
	// encoding is that of addresses, and tableEncoding that of the exception table's.
	encoding, tableEncoding byte
	augmented, isSignal     bool
	initial                 state
}

// omitted is the encoding of a value that is not there.
const omitted = 0xff

// Entry is a frame description entry: the rows of one function, or of one part of it.
type Entry struct {
	Start, End uint64
	// ExceptionTable is the address of its language-specific data, or 0.
	ExceptionTable uint64

	cie     *cie
	program reader
}

// AddSection adds a section's rows as one source.
func (b *Builder) AddSection(arch *Arch, s Section) {
	for entry := range s.Entries(arch) {
		if b.Full() {
			break
		}
		b.addFunction(arch, entry)
	}
	b.EndSource()
}

// Entries yields the section's entries in its own order, without running their programs.
func (s Section) Entries(arch *Arch) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		cies := map[uint64]*cie{} // by offset
		for all := readerOf(s.Data); !all.Done(); {
			start := uint64(all.At)
			length, idSize := all.Fixed(4), 4
			if length == 1<<32-1 {
				length, idSize = all.Fixed(8), 8
			}
			idOffset := uint64(all.At)
			if all.Take(length); all.Failed || length == 0 && !s.IsDebug {
				return
			}
			r := reader{cursor.Cursor{Data: s.Data[:all.At], At: int(idOffset)}, s.Address}
			if !s.IsDebug {
				idSize = 4
			}
			var common *cie
			switch id := r.Fixed(idSize); {
			case r.Failed:
			case s.IsDebug && id == 1<<(8*idSize)-1, !s.IsDebug && id == 0:
				cies[start] = readCIE(arch, &r)
			case s.IsDebug:
				common = cies[id]
			default:
				common = cies[idOffset-id]
			}
			if entry, ok := readEntry(common, r); ok && !yield(entry) {
				return
			}
		}
	}
}

func readEntry(c *cie, r reader) (e Entry, ok bool) {
	if c == nil {
		return e, false
	}
	e.Start = r.pointer(c.encoding)
	e.End = e.Start + r.number(c.encoding)
	if c.augmented {
		size := r.Unsigned()
		data := reader{address: r.address + uint64(r.At)}
		data.Data = r.Take(size)
		if c.tableEncoding != omitted && len(bytes.Trim(data.Data, "\x00")) > 0 {
			e.ExceptionTable = data.pointer(c.tableEncoding)
		}
	}
	e.cie, e.program = c, r
	return e, !r.Failed && e.Start != 0 && e.End > e.Start // the linker leaves code that it has dropped at 0
}

// IsSignal reports whether the entry is for the code that signal handlers return to. Its Start may be a byte early.
func (e Entry) IsSignal() bool { return e.cie.isSignal }

// Rows returns the entry's own rows, as Builder.Finish does.
func (e Entry) Rows(arch *Arch) ([]Row, []Rule) {
	b := NewBuilder()
	b.addFunction(arch, e)
	return b.Finish()
}

// LandingPads returns where exceptions enter the function, given the bytes at ExceptionTable in the layout that GCC and LLVM share.
func (e Entry) LandingPads(table []byte) (pads []uint64) {
	r := readerOf(table)
	if r.Fixed(1) != omitted { // they count from another function
		return nil
	}
	if r.Fixed(1) != omitted {
		r.Unsigned() // where the types are
	}
	encoding := byte(r.Fixed(1))
	for sites := readerOf(r.Take(r.Unsigned())); !sites.Done(); sites.Unsigned() {
		sites.number(encoding)
		sites.number(encoding)
		if pad := sites.number(encoding); pad != 0 {
			pads = append(pads, e.Start+pad)
		}
	}
	return pads
}

// readCIE returns nil for one that is damaged or unknown.
func readCIE(arch *Arch, r *reader) *cie {
	version := r.Fixed(1)
	augmentation, _, _ := bytes.Cut(r.Rest(), []byte{0})
	r.Take(uint64(len(augmentation)) + 1)
	if version >= 4 {
		r.Take(2) // the sizes of an address and a segment
	}
	c := &cie{codeAlignment: r.Unsigned(), dataAlignment: r.Signed(), returnRegister: r.Unsigned(), tableEncoding: omitted}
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
				c.tableEncoding = byte(data.Fixed(1))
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
func (b *Builder) addFunction(arch *Arch, e Entry) {
	c, r, start, end := e.cie, &e.program, e.Start, e.End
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
