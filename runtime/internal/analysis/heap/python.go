package heap

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// CPython takes a small object from a pool of blocks of one size. Optimised builds have a hundred inlined
// copies of that code and of its free, so probes on PyObject_Malloc see next to nothing. Each copy is found by its
// instructions instead. Frees get no probes: a pool lists its free blocks.
//
// A dead dict, list, tuple or float is kept for the next of its type, so the code that took its block need not be the
// code that holds it. The block goes to whoever last gave an object in it a count of references of 1.

// pythonPlaces lists the places to probe in an interpreter, or none if its code is not as expected.
func pythonPlaces(file *elffile.File) (places []function) {
	if file.Machine() != elf.EM_X86_64 {
		return nil
	}
	for _, segment := range file.CodeSegments() {
		code := file.Read(segment.Address, segment.Size)
		for at := range code {
			offset, option := takingAt(code[at:]), "pymalloc"
			if offset == 0 {
				option = birthAt(code[at:])
			}
			if option != "" {
				places = append(places, function{fmt.Sprintf("%#x", segment.Address+uint64(at+offset)), option})
			}
		}
	}
	if !slices.ContainsFunc(places, func(f function) bool { return f.option == "pymalloc" }) {
		return nil
	}
	return places
}

// birthAt returns the script's option for a "movq $1, (R)", or "".
func birthAt(code []byte) string {
	if len(code) < 8 || code[0]&0xfe != 0x48 || code[1] != 0xc7 {
		return ""
	}
	isHigh, value := code[0] == 0x49, code[3:]
	switch form := code[2]; {
	case form == 0x45 && code[3] == 0, form == 4 && isHigh && code[3] == 0x24:
		value = code[4:]
	case form > 7 || form == 4 || form == 5:
		return ""
	}
	switch {
	case binary.LittleEndian.Uint32(value) != 1:
		return ""
	case isHigh:
		return "pyborn8"
	}
	return "pyborn"
}

// load decodes a 64-bit load from a register plus a small offset. Its length is 0 if the code is something else.
func load(code []byte, offset byte) (base byte, length int) {
	if len(code) < 5 || code[0]&0xfa != 0x48 || code[1] != 0x8b || code[2]>>6 != 1 {
		return 0, 0
	}
	base, length = code[0]&1<<3|code[2]&7, 4
	if base&7 == 4 && code[3] == 0x24 {
		length++
	}
	if code[length-1] != offset {
		return 0, 0
	}
	return base, length
}

// takingAt returns 0, or the offset of the jump in this, which is how x86-64 takes a block from the pool P:
//
//	mov 0x10(P), X; cmp X, P; je …; mov 8(P), Y; incl (P)
func takingAt(code []byte) int {
	const compare, reach, longest = 3, 48, 72
	pool, length := load(code, 0x10)
	if length == 0 || len(code) < longest || code[length+1]&^2 != 0x39 {
		return 0
	}
	jump := length + compare
	rest, isJump := bytes.CutPrefix(code[jump:], []byte{0x0f, 0x84})
	if isJump {
		rest = rest[4:]
	} else if code[jump] == 0x74 {
		rest = rest[2:]
	} else {
		return 0
	}
	// Other work may lie among the rest. The probe checks that it has a pool, so a false match does no harm.
	loads := false
	for at := range reach {
		base, length := load(rest[at:], 8)
		loads = loads || length > 0 && base == pool
		if isIncrement := (rest[at] == 0xff || rest[at] == 0x83) && rest[at+1]&0xbf == pool&7; loads && isIncrement {
			return jump
		}
	}
	return 0
}

func (a *analyser) missesPools(p *process) bool { return p.isPython && a.run.Named["pymalloc"] == "" }

// A pool is one as it was at some moment. Its size is 0 if it was changing too fast to be read.
type pool struct {
	start, size uint64
	// The blocks that lie below fresh have been handed out, and those in free have come back.
	fresh uint64
	free  map[uint64]bool
	data  []byte
}

// The layout of struct pool_header.
const poolCount, poolFree, poolClass, poolFresh, poolLast, poolHeader = 0, 8, 36, 40, 44, 48

// maxObjectOffset is how far into its block an object may start.
const maxObjectOffset = 32

// blockOf asks the pool for the block of an object that was made before the window, or is its pool's first. Its size is 0 if there is none.
func (p *process) blockOf(object uint64) (address, size uint64) {
	poolSize := uint64(1) << p.poolBits
	start := object &^ (poolSize - 1)
	header := proc.OpenMemory(int(p.pid)).Fresh(start, poolHeader)
	if len(header) < poolHeader || object < start+poolHeader {
		return 0, 0
	}
	size = (uint64(binary.LittleEndian.Uint32(header[poolClass:])) + 1) * 16
	offset := (object - start - poolHeader) % size
	if size+uint64(binary.LittleEndian.Uint32(header[poolLast:])) != poolSize || offset > maxObjectOffset || offset%16 != 0 {
		return 0, 0
	}
	return object - offset, size
}

// parsePool holds the list of free blocks to the count of those in use, since the process may have been between the two.
func parsePool(data []byte, start uint64) (p pool, isWhole bool) {
	number := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(data[at:])) }
	p = pool{start: start, size: (number(poolClass) + 1) * 16, fresh: number(poolFresh), free: map[uint64]bool{}, data: data}
	if p.size+number(poolLast) != uint64(len(data)) || p.fresh < poolHeader {
		return p, false
	}
	for at := binary.LittleEndian.Uint64(data[poolFree:]); at != 0; at = binary.LittleEndian.Uint64(data[at-start:]) {
		if at-start > uint64(len(data))-8 || p.free[at] {
			return p, false
		}
		p.free[at] = true
	}
	return p, (p.fresh-poolHeader)/p.size == number(poolCount)+uint64(len(p.free))
}

// isFree reports whether a pool's block is known to be free, to be gone with its pool, or to hold a dead object.
func (s *scan) isFree(address uint64, b block) bool {
	poolSize := uint64(1) << b.poolBits
	if start := address &^ (poolSize - 1); start != s.pool.start {
		const attempts = 4
		s.pool = pool{start: start}
		for range attempts {
			data := s.Fresh(start, int(poolSize))
			if uint64(len(data)) < poolSize {
				s.pool.start = 0
				return s.Err() == nil
			}
			// A pool that has never been used lies where an arena was given back and taken again.
			if p, isWhole := parsePool(data, start); isWhole || p.fresh == 0 {
				s.pool = p
				break
			}
		}
	}
	p := &s.pool
	if p.size == 0 {
		return false
	}
	count := p.data[min(address-p.start+uint64(b.objectAt), poolSize-8):]
	return p.size != b.size || address-p.start >= p.fresh || p.free[address] || b.isObject && binary.LittleEndian.Uint64(count) == 0
}
