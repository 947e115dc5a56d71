package flow

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// Body is what is proven of one function.
type Body struct {
	elffile.Symbol
	// Instructions are in order of address. There are none if Err is set.
	Instructions []instructions.Instruction
	// Err says how the evidence disagrees.
	Err error

	program   *Program
	code      []byte
	unwinding elffile.Unwinding
	lines     []uint64
	// unbounded is set if nothing says where the function ends.
	unbounded bool

	// entrances are where other functions are proven to jump in.
	entrances []uint64
	// barred holds the calls that are not taken to return, since data may follow them.
	barred map[uint64]bool

	// The rest is found anew by each pass.
	marks []mark
	// exits are the jumps to other functions, and strays the entries of its tables that lie outside it.
	exits  []exit
	strays []uint64
	// switches holds the indirect jumps whose table has been found.
	switches map[uint64]bool
	// hides is set if control may reach code in it that is not proven.
	hides bool
}

// A mark is what is known of one byte of a function.
type mark uint8

const (
	starts mark = 1 << iota
	continues
	// joined is for an instruction that control also reaches other than from the one before.
	joined
	// named is for an address that some code computes, and loaded for one that it reads or writes.
	named
	loaded
	// swept is for where an instruction would start, if the bytes after the last proven one were code too.
	swept
)

// An exit leaves a function for an address, by a jump or by running past its end.
type exit struct {
	by instructions.Instruction
	to uint64
}

func (p *Program) newBody(function elffile.Symbol) *Body {
	const longest = 4 << 20
	b := &Body{Symbol: p.extent(function), program: p, barred: map[uint64]bool{}}
	if b.code = p.file.Read(b.Start, min(b.Size, longest)); len(b.code) == 0 || uint64(len(b.code)) != b.Size {
		b.Err = fmt.Errorf("its size is %d bytes, and there is no such code", b.Size)
		return b
	}
	b.unwinding, b.lines = p.file.Unwinding(b.Symbol), p.file.LineStarts(b.Symbol)
	b.unbounded = function.Size == 0 && b.unwinding.FrameAt(b.Start) == elffile.FrameUnknown
	return b
}

func (b *Body) holds(address uint64) bool { return address-b.Start < b.Size }

func (b *Body) has(address uint64, m mark) bool {
	return address-b.Start < uint64(len(b.marks)) && b.marks[address-b.Start]&m != 0
}

func (b *Body) set(address uint64, m mark) {
	if b.holds(address) {
		b.marks[address-b.Start] |= m
	}
}

// index returns the place in Instructions of the one that starts at an address.
func (b *Body) index(address uint64) (int, bool) {
	return slices.BinarySearchFunc(b.Instructions, address, func(i instructions.Instruction, address uint64) int { return cmp.Compare(i.Address, address) })
}

// before returns up to n instructions that run straight into the one at an index.
func (b *Body) before(index, n int) []instructions.Instruction {
	first := index
	for first > 0 && index-first < n && b.Instructions[first-1].End() == b.Instructions[first].Address && goesOn(b.Instructions[first-1]) {
		first--
	}
	return b.Instructions[first:index]
}

func goesOn(i instructions.Instruction) bool {
	return i.Kind == instructions.Plain || i.Kind == instructions.Conditional || isCall(i)
}

func isCall(i instructions.Instruction) bool {
	return i.Kind == instructions.Call || i.Kind == instructions.IndirectCall
}

func (b *Body) fail(format string, address uint64) {
	if b.Err == nil {
		b.Err = fmt.Errorf(format, address)
	}
}

// prove finds the instructions. It starts again whenever it learns that it may have followed a call into data.
func (b *Body) prove() {
	const maxPasses = 16
	for pass := 0; b.Err == nil; pass++ {
		b.pass()
		if !b.barCallsBeforeData() || pass == maxPasses {
			break
		}
		b.Err = nil
	}
	if b.Err == nil {
		b.check()
		b.hides = b.mayLeaveProof() && b.hasUnproven()
	}
	if b.Err != nil {
		b.Instructions, b.exits, b.strays, b.marks = nil, nil, nil, nil
	}
}

func (b *Body) pass() {
	const maxRounds = 64
	b.marks, b.Instructions, b.exits = make([]mark, b.Size), nil, nil
	for _, r := range b.program.referencesTo(b.Symbol) {
		b.set(r.to, r.mark)
	}
	seeds := append([]uint64{b.Start}, b.entrances...)
	for round := 0; len(seeds) > 0 && round < maxRounds; round++ {
		b.follow(seeds)
		slices.SortFunc(b.Instructions, func(x, y instructions.Instruction) int { return cmp.Compare(x.Address, y.Address) })
		if b.Err != nil {
			return
		}
		seeds = b.indirectSeeds()
	}
}

// follow decodes all that direct jumps lead to from some addresses.
func (b *Body) follow(queue []uint64) {
	for len(queue) > 0 {
		address := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		b.set(address, joined)
		for afterCall := false; !b.has(address, starts); {
			i, ok := b.take(address)
			if !ok {
				break
			}
			isJump := i.Kind == instructions.Jump || i.Kind == instructions.Conditional
			switch {
			case (isJump || i.Kind == instructions.Call) && b.holds(i.Target):
				queue = append(queue, i.Target)
			case isJump:
				b.exits = append(b.exits, exit{i, i.Target})
			}
			if !goesOn(i) || isCall(i) && !b.returnsFrom(i) {
				break
			}
			// A function whose last call does not return needs nothing after it.
			afterCall, address = isCall(i) || afterCall && i.Padding, i.End()
			if !b.holds(address) {
				if !afterCall {
					b.exits = append(b.exits, exit{i, address})
				}
				break
			}
		}
	}
}

// take decodes an instruction and claims its bytes.
func (b *Body) take(address uint64) (instructions.Instruction, bool) {
	offset := address - b.Start
	i, ok := b.program.set.Decode(b.code[offset:], address)
	if !ok {
		b.fail("the bytes at %#x are no instruction, or pass its end", address)
		return i, false
	}
	// A jump may skip a lock prefix. Then two instructions end alike, and neither can have a breakpoint.
	first := offset
	if b.isPrefixAt(address) && b.has(address+1, starts) {
		first += uint64(i.Len)
	} else if b.has(address, continues) && b.has(address-1, starts) && b.isPrefixAt(address-1) {
		first += uint64(i.Len)
	}
	for at := first; at < offset+uint64(i.Len); at++ {
		if b.marks[at]&(starts|continues) != 0 {
			b.fail("two instructions overlap at %#x", b.Start+at)
			return i, false
		}
	}
	b.marks[offset] |= starts
	for at := range uint64(i.Len) - 1 {
		b.marks[offset+1+at] |= continues
	}
	if to, m := b.program.referenceOf(i); to != i.End() || m == loaded { // the other is how code asks where it is
		b.set(to, m)
	}
	b.Instructions = append(b.Instructions, i)
	return i, true
}

// isPrefixAt is for lock and rep, which assemblers also take as instructions of their own.
func (b *Body) isPrefixAt(address uint64) bool {
	const lock, repeatWhileUnequal, repeat = 0xf0, 0xf2, 0xf3
	if b.program.set == instructions.ARM64 || !b.holds(address) {
		return false
	}
	first := b.code[address-b.Start]
	return first == lock || first == repeatWhileUnequal || first == repeat
}

// returnsFrom reports whether code is taken to follow a call.
func (b *Body) returnsFrom(call instructions.Instruction) bool {
	switch {
	case b.barred[call.Address]:
		return false
	case b.isLocalCall(call):
		return b.program.set != instructions.ARM64 && !b.takesReturnAddress(call.Target)
	}
	return !b.unbounded
}

// isLocalCall reports whether a call goes to a label in its own function, as in a retpoline.
func (b *Body) isLocalCall(i instructions.Instruction) bool {
	return i.Kind == instructions.Call && b.holds(i.Target) && i.Target != b.Start && i.Target != i.End()
}

// takesReturnAddress reports whether some x86 code starts by taking the return address for itself, as in a call over a string.
func (b *Body) takesReturnAddress(address uint64) bool {
	const pop, push, stackPointer = 0x58, 0x50, 4
	for i := range b.program.set.Sweep(b.code[address-b.Start:], address) {
		x := b.x86(i)
		_, rm := x.Registers()
		switch {
		case x.Is(pop | x.Opcode&7), x.OnStack() && x.Displacement == 0, x.OnStack() && x.Is(0x8d):
			return true
		case (x.Is(0x81) || x.Is(0x83)) && !x.InMemory() && rm == stackPointer:
			return x.Reg() == 0 // add
		case x.Is(push | x.Opcode&7), i.Kind != instructions.Plain:
			return false
		}
	}
	return false
}

func (b *Body) x86(i instructions.Instruction) instructions.X86 {
	x, _ := instructions.ParseX86(b.code[i.Address-b.Start:], b.program.set == instructions.AMD64) // it has been decoded before
	return x
}

func (b *Body) arm64(i instructions.Instruction) instructions.A64 {
	return instructions.A64(le.Uint32(b.code[i.Address-b.Start:]))
}

// barCallsBeforeData finds the calls after which the code runs into an address that is used as data, and reports whether there were new ones.
func (b *Body) barCallsBeforeData() (found bool) {
	var call *instructions.Instruction
	for n := range b.Instructions {
		i := &b.Instructions[n]
		if b.has(i.Address, joined) {
			call = nil
		}
		if call != nil && b.isData(i.Address, i.End()) {
			b.barred[call.Address], found, call = true, true, nil
		}
		if isCall(*i) {
			// The bytes after it may have been no instruction at all.
			if call = i; !b.has(i.End(), starts) && !b.barred[i.Address] && b.isData(i.End(), i.End()+1) {
				b.barred[i.Address], found = true, true
			}
		}
	}
	return found
}

// isData reports whether some code uses an address in a range other than as a label that the line table knows.
func (b *Body) isData(start, end uint64) bool {
	for address := start; address < end; address++ {
		if b.has(address, loaded) || b.has(address, named) && !b.startsLine(address) {
			return true
		}
	}
	return false
}

func (b *Body) startsLine(address uint64) bool {
	_, found := slices.BinarySearch(b.lines, address)
	return found
}

// check holds the instructions to the rest of the evidence.
func (b *Body) check() {
	inside := func(address uint64) bool {
		return b.has(address, continues) && (!b.has(address-1, starts) || !b.isPrefixAt(address-1))
	}
	for _, row := range b.unwinding.Rows {
		if inside(row.Address) {
			b.fail("its unwind table has a row at %#x, inside an instruction", row.Address)
		}
	}
	for _, address := range b.lines {
		if inside(address) {
			b.fail("its line table has a row at %#x, inside an instruction", address)
		}
	}
	for offset, m := range b.marks {
		if m&loaded != 0 && m&(starts|continues) != 0 {
			b.fail("its code at %#x is also used as data", b.Start+uint64(offset))
		}
	}
}

// hasUnproven reports whether some of its bytes are neither proven instructions nor padding nor constants.
func (b *Body) hasUnproven() bool {
	for address := b.Start; b.holds(address); {
		if b.has(address, starts|continues) {
			address++
			continue
		}
		i, ok := b.program.set.Decode(b.code[address-b.Start:], address)
		switch {
		case b.has(address, loaded) && b.program.set == instructions.ARM64:
			address += 4
		case ok && (i.Padding || i.Kind == instructions.Trap):
			address = i.End()
		default:
			return true
		}
	}
	return false
}
