package flow

import (
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/cursor"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

var le = binary.LittleEndian

// indirectSeeds returns the code that no direct jump has led to so far, and that two kinds of evidence vouch for: a table points at it,
// and a sweep from the code before arrives at it. So a table may be read too far, or be none, and no harm is done.
func (b *Body) indirectSeeds() (seeds []uint64) {
	b.sweepGaps()
	b.strays, b.switches = nil, map[uint64]bool{}
	admit := func(address uint64) {
		if b.has(address, swept) && !b.has(address, starts|loaded) {
			seeds = append(seeds, address)
		}
	}
	for _, target := range slices.Concat(b.unwinding.LandingPads, b.tableTargets()) {
		if b.has(target, starts) {
			b.set(target, joined)
		}
		admit(target)
	}
	if len(seeds) > 0 {
		return seeds
	}
	for _, address := range b.lines {
		admit(address)
	}
	return seeds
}

// sweepGaps decodes on from each proven instruction that none follows, up to anything that may be data.
func (b *Body) sweepGaps() {
	for offset := range b.marks {
		b.marks[offset] &^= swept
	}
	for _, proven := range b.Instructions {
		for address := proven.End(); b.holds(address) && !b.has(address, starts|continues); {
			b.set(address, swept)
			i, ok := b.program.set.Decode(b.code[address-b.Start:], address)
			if !ok || b.isData(address, i.End()) {
				break
			}
			address = i.End()
		}
	}
}

// A table is a way to read the bytes at an address as the places of a jump.
type table struct {
	address uint64
	// An entry of size bytes is shifted and added to base. With size 0 it is a pointer.
	size, shift int
	signed      bool
	base        uint64
}

// tableTargets returns the entries of the tables that the function's indirect jumps seem to use.
func (b *Body) tableTargets() (targets []uint64) {
	const maxTables = 1024
	var operands []uint64
	leads := map[table]bool{} // whether it leads into the function
	for n, jump := range b.Instructions {
		if jump.Kind != instructions.IndirectJump {
			continue
		}
		if operands == nil {
			operands = b.operands()
		}
		tables, isSwitch := b.tablesFor(n, operands)
		for _, t := range tables {
			if _, known := leads[t]; !known && len(leads) < maxTables {
				inside := b.read(t, operands)
				targets, leads[t] = append(targets, inside...), len(inside) > 0
			}
			b.switches[jump.Address] = b.switches[jump.Address] || isSwitch && leads[t]
		}
	}
	return targets
}

// operands returns, in order, the addresses that the function computes.
func (b *Body) operands() []uint64 {
	operands := []uint64{0}
	for address := range b.addresses() {
		operands = append(operands, address)
	}
	slices.Sort(operands)
	return slices.Compact(operands)[1:]
}

// addresses yields each address that the function computes, with the instruction that completes it.
func (b *Body) addresses() iter.Seq2[uint64, instructions.Instruction] {
	return func(yield func(uint64, instructions.Instruction) bool) {
		var pages [32]uint64 // by register, as the code before has set them
		for _, i := range b.Instructions {
			address, m := b.program.referenceOf(i)
			if b.program.set == instructions.ARM64 {
				word := b.arm64(i)
				if page, ok := word.Page(i.Address); ok {
					pages[word.Rd()] = page
				} else if addend, ok := word.Addend(); ok && pages[word.Rn()] != 0 {
					address, m = pages[word.Rn()]+addend, named
				}
			}
			if m == named && !yield(address, i) {
				return
			}
		}
	}
}

// read returns the entries that lie in the function. A table is taken to end at the next address that the function uses, or where its entries stop making sense.
func (b *Body) read(t table, operands []uint64) (inside []uint64) {
	const maxEntries, maxStrays = 4096, 16
	file, size := b.program.file, t.size
	if size == 0 {
		size = file.WordSize()
	}
	length := uint64(maxEntries * size)
	if next, _ := slices.BinarySearch(operands, t.address+1); next < len(operands) {
		length = min(length, operands[next]-t.address)
	}
	var strays []uint64
	for entries := (cursor.Cursor{Data: file.Read(t.address, length)}); len(strays) < maxStrays; {
		place, target := t.address+uint64(entries.At), entries.Fixed(size)
		if unused := 64 - 8*size; t.signed {
			target = uint64(int64(target<<unused) >> unused)
		}
		if target = t.base + target<<t.shift; t.size == 0 && target == 0 && !entries.Failed {
			target = file.Pointer(place)
		}
		_, isCode := file.Offset(target, elf.PF_X)
		if entries.Failed || !isCode || !b.holds(target) && b.program.set == instructions.ARM64 {
			break
		}
		if b.holds(target) {
			inside = append(inside, target)
		} else if !slices.Contains(strays, target) {
			strays = append(strays, target)
		}
	}
	// A table of other functions may hold this one too.
	if !slices.ContainsFunc(inside, func(target uint64) bool { return target != b.Start }) {
		return nil
	}
	b.strays = append(b.strays, strays...)
	return inside
}

// tablesFor guesses at the tables of the indirect jump at an index. isSwitch is set if it has a form that compilers use for nothing else.
func (b *Body) tablesFor(index int, operands []uint64) (tables []table, isSwitch bool) {
	shape, isSwitch := table{}, b.program.file.IsGoFunction(b.Symbol)
	jump := b.Instructions[index]
	switch {
	case b.program.set == instructions.ARM64:
		if tables := b.arm64Tables(index); tables != nil {
			return tables, true
		}
		isSwitch = isSwitch && slices.ContainsFunc(b.before(index, 1), func(i instructions.Instruction) bool {
			_, _, indexed := b.arm64(i).IndexedLoad()
			return indexed
		})
	case jump.Loads:
		return nil, false
	case jump.Operand != 0:
		return []table{{address: jump.Operand}}, true
	case b.isX86Sum(index):
		shape, isSwitch = table{size: 4, signed: true}, true
	default:
		x := b.x86(jump)
		isSwitch = isSwitch && x.Indexed()
	}
	for _, shape.address = range operands {
		if shape.size > 0 {
			shape.base = shape.address
		}
		tables = append(tables, shape)
	}
	return tables, isSwitch
}

// isX86Sum reports whether the jump at an index is to a register that has just had another added to it.
func (b *Body) isX86Sum(index int) bool {
	const add, addReversed, lea, reach = 0x01, 0x03, 0x8d, 6
	jump := b.x86(b.Instructions[index])
	_, register := jump.Registers()
	return !jump.InMemory() && slices.ContainsFunc(b.before(index, reach), func(i instructions.Instruction) bool {
		x := b.x86(i)
		reg, rm := x.Registers()
		return x.Is(add) && !x.InMemory() && rm == register || (x.Is(addReversed) || x.Is(lea) && x.Indexed()) && reg == register
	})
}

// arm64Tables knows the switch of GCC and LLVM: an entry is loaded by an index, and added to a label or to the table's address.
func (b *Body) arm64Tables(index int) (tables []table) {
	const reach = 12
	var shape table
	var label, holder uint32
	summed, loaded := false, false
	for _, i := range slices.Backward(b.before(index, reach)) {
		word := b.arm64(i)
		if shift, signed, ok := word.Sum(); ok && !summed && word.Rd() == b.arm64(b.Instructions[index]).Rn() {
			shape.shift, shape.signed, label, summed = shift, signed, word.Rn(), true
		} else if size, signed, ok := word.IndexedLoad(); ok && summed && !loaded {
			shape.size, shape.signed, holder, loaded = size, shape.signed || signed, word.Rn(), true
		} else if i.Operand != 0 && summed && shape.base == 0 && word.Rd() == label {
			shape.base = i.Operand
		}
	}
	for address, i := range b.addresses() {
		if t := shape; loaded && b.arm64(i).Rd() == holder {
			if t.address = address; t.base == 0 {
				t.base = address
			}
			tables = append(tables, t)
		}
	}
	return tables
}
