package ruby

import "github.com/ktrace/ktrace/runtime/internal/stack/interp"

// This file does from outside what stack_ruby_names.h does at a probe.

// The kinds of function.
const (
	kindSequence = iota
	kindCMethod
)

// The parts of a function.
const (
	partLabel = iota
	partPath
	partLines
	partIndex
)

// What an object's first word says that it is.
const (
	typeString, typeArray, typeMoved, typeMask                    = 0x05, 0x07, 0x1e, 0x1f
	typeMethodEntry, typeSequence, typeInternal, internalTypeMask = 0x601a, 0x701a, 0x1a, 0xf01f
)

// Offsets in an instruction sequence and its body. The last two are from Layout.Lines on.
const (
	toBody                                            = 16
	bodyType, bodySize, bodyCode, bodyPath, bodyLabel = 0, 4, 8, 64, 80
	bodyLineCount, bodyIndex                          = 16, 24
)

func (p *instance) Describe(kind uint32, address uint64) interp.Function {
	if kind == kindCMethod {
		return interp.Function{Kind: kind, Parts: [interp.MaxParts]interp.Part{partLabel: p.nameOf(address)}}
	}
	f := interp.Function{Kind: kind, Number: p.memory.Number(address+bodySize, 4)}
	lines := p.memory.Number(address+uint64(p.Lines)+bodyLineCount, 4)
	f.Parts[partLines] = p.bytes(p.member(address, p.Lines), min(lines*lineSize, interp.MaxTable))
	if lines > 1 {
		f.Parts[partIndex] = p.bytes(p.member(address, p.Lines+bodyIndex), uint64(indexSize(int(f.Number))))
	}
	path := p.member(address, bodyPath)
	if given := p.element(path, 0); given != 0 {
		path = given
	}
	f.Parts[partLabel], f.Parts[partPath] = p.label(address), p.text(path)
	return f
}

// label is kt_ruby_label.
func (p *instance) label(body uint64) interp.Part {
	const eval, maxNested = 6, 4
	for i := 0; i < maxNested && p.memory.Number(body+bodyType, 4) == eval; i++ {
		parent, is := p.object(p.member(body, p.Parent), typeSequence)
		if !is {
			return interp.Part{}
		}
		body = p.member(parent, toBody)
	}
	return p.text(p.member(body, bodyLabel))
}

func (p *instance) nameOf(id uint64) interp.Part {
	const maxOperator, scopeBits, row = 1024, 4, 512
	serial := id
	if id >= maxOperator {
		serial >>= scopeBits
	}
	return p.text(p.element(p.element(p.memory.Pointer(p.base+p.Names), serial/row), serial%row*2))
}

// object returns where compaction has left an object, and whether it has a type.
func (p *instance) object(address, want uint64) (uint64, bool) {
	const destination = 16
	if p.memory.Pointer(address)&typeMask == typeMoved {
		address = p.member(address, destination)
	}
	flags := p.memory.Pointer(address)
	if flags&typeMask == typeInternal {
		return address, flags&internalTypeMask == want
	}
	return address, flags&typeMask == want
}

// element returns 0 for anything but an array that is long enough.
func (p *instance) element(array, index uint64) uint64 {
	const embedded, lengthBit, lengthMask, length, elements = 0x2000, 15, 0x7f, 16, 32
	array, is := p.object(array, typeArray)
	start, count := p.member(array, elements), p.member(array, length)
	if flags := p.memory.Pointer(array); flags&embedded != 0 {
		start, count = array+length, flags>>lengthBit&lengthMask
	}
	if !is || index >= count {
		return 0
	}
	return p.memory.Pointer(start + 8*index)
}

// text returns no part for anything but a string.
func (p *instance) text(address uint64) interp.Part {
	const notEmbedded, lengthBit, lengthMask, length, bytes = 0x2000, 14, 0x1f, 16, 24
	address, is := p.object(address, typeString)
	start, size := address+bytes, p.member(address, length)
	switch flags := p.memory.Pointer(address); {
	case !is:
		return interp.Part{}
	case flags&notEmbedded != 0:
		start = p.member(address, bytes)
	case p.HasShortStrings:
		start, size = address+length, flags>>lengthBit&lengthMask
	}
	return p.bytes(start, min(size, interp.MaxText))
}

func (p *instance) bytes(address, size uint64) interp.Part {
	return interp.NewPart(p.memory.Bytes(address, int(size)), 1)
}
