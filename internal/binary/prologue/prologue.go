// Package prologue tells where a function's arguments were at its entry, from where they are after its prologue.
//
// Unoptimised code has each argument in its frame, and its DWARF says only that. A debugger stops after the prologue.
// A probe has to stay on the entry, where its call is known by the stack pointer. So the prologue is run on symbols:
// each byte of a register or of the frame remembers which byte of the entry's state it is a copy of. No calling
// convention is assumed, and an instruction that is not understood ends the attempt.
package prologue

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/location"
)

// A source is something that exists at the entry: a value, or the memory around an address.
type source struct {
	ops      location.Operations
	inMemory bool
}

// A cell is one byte of a source. Without one it is unknown.
type cell struct {
	*source
	at int64
}

// stackPointer has this name on both CPUs.
const stackPointer = "sp"

// floats stands for all the floating-point registers.
var floats = new(source)

// Effect is what a prologue has done.
type Effect struct {
	// carriers are the registers in which any convention passes arguments.
	carriers  []string
	sources   map[string]*source
	registers map[string][]cell
	frame     map[cell]cell
	failed    bool
}

// Run returns nil unless it can follow all of some code.
func Run(machine elf.Machine, code []byte) *Effect {
	e := &Effect{sources: map[string]*source{}, registers: map[string][]cell{}, frame: map[cell]cell{}}
	switch machine {
	case elf.EM_X86_64:
		e.runAMD64(code)
	case elf.EM_AARCH64:
		e.runARM64(code)
	default:
		return nil
	}
	if e.failed {
		return nil
	}
	return e
}

// bytesOf returns some bytes of a source, from an offset on.
func (e *Effect) bytesOf(ops location.Operations, inMemory bool, offset int64, size int) []cell {
	key := fmt.Sprint(inMemory, ops)
	if e.sources[key] == nil {
		e.sources[key] = &source{ops, inMemory}
	}
	cells := make([]cell, size)
	for i := range cells {
		cells[i] = cell{e.sources[key], offset + int64(i)}
	}
	return cells
}

// value is unknown if there are no operations.
func (e *Effect) value(ops location.Operations) []cell {
	if ops == nil {
		return make([]cell, 8)
	}
	return e.bytesOf(ops, false, 0, 8)
}

func (e *Effect) get(register string) []cell {
	if e.registers[register] == nil {
		e.registers[register] = e.value(location.Of(register))
	}
	return e.registers[register]
}

const vectorSize = 16

func (e *Effect) vector(number int) []cell {
	name := fmt.Sprint("v", number)
	if e.registers[name] == nil {
		e.registers[name] = slices.Repeat([]cell{{source: floats}}, vectorSize)
	}
	return e.registers[name]
}

// assign sets a register's first bytes, and forgets the rest.
func assign(register, cells []cell) { clear(register[copy(register, cells):]) }

// run counts the cells at the start that follow one another in one source.
func run(cells []cell) (n int) {
	for n < len(cells) && cells[n].source == cells[0].source && cells[n].at == cells[0].at+int64(n) {
		n++
	}
	return max(n, 1)
}

// ops gives up to 8 cells as a number whose other bytes may be anything, or nil.
func ops(cells []cell) location.Operations {
	switch first := cells[0]; {
	case first.source == nil, first.source == floats, run(cells) < len(cells):
		return nil
	case first.inMemory:
		return first.ops.Plus(first.at).Then(location.Operation{Op: location.Load, Size: uint8(len(cells))})
	case first.at > 0:
		return first.ops.With(location.ShiftRight, 8*uint64(first.at))
	default:
		return first.ops
	}
}

// compute applies an operation with a constant to some cells.
func (e *Effect) compute(cells []cell, op location.Op, operand int64) []cell {
	switch number := ops(cells); {
	case number == nil:
		return e.value(nil)
	case op == location.Add:
		return e.value(number.Plus(operand))
	default:
		return e.value(number.With(op, uint64(operand)))
	}
}

// memory names the bytes at an address.
func (e *Effect) memory(address []cell, size int) []cell {
	base, offset := ops(address), int64(0)
	if base == nil {
		return make([]cell, size)
	}
	if n := len(base); n >= 3 && base[n-1].Op == location.Add && base[n-2].Op == location.Constant {
		base, offset = base[:n-2], int64(base[n-2].Value)
	}
	return e.bytesOf(base, true, offset, size)
}

// isOwn reports whether a byte of memory lies in the function's own frame, which may have been aligned.
func (e *Effect) isOwn(c cell) bool {
	isLoad := func(operation location.Operation) bool { return operation.Op == location.Load }
	return c.source != nil && c.ops[0].Register == stackPointer && !slices.ContainsFunc(c.ops, isLoad) && (c.at < 0 || len(c.ops) > 1)
}

func (e *Effect) load(address []cell, size int) []cell {
	cells := e.memory(address, size)
	for i, c := range cells {
		if stored, isStored := e.frame[c]; isStored || e.isOwn(c) {
			cells[i] = stored
		}
	}
	return cells
}

// store fails outside the stack, where it could change what an argument points to.
func (e *Effect) store(address, cells []cell) {
	for i, c := range e.memory(address, len(cells)) {
		e.failed = e.failed || c.source == nil || !e.isOwn(c) && !slices.Equal(c.ops, location.Of(stackPointer))
		e.frame[c] = cells[i]
	}
}

// evaluate runs the operations of a location on the state after the prologue.
func (e *Effect) evaluate(all location.Operations) []cell {
	if len(all) == 0 || all[0].Op != location.Register {
		return e.value(nil)
	}
	cells := e.get(all[0].Register)
	for rest := all[1:]; len(rest) > 0; rest = rest[1:] {
		switch {
		case rest[0].Op == location.Load:
			cells = append(e.load(cells, int(rest[0].Size)), make([]cell, 8-rest[0].Size)...)
		case rest[0].Op == location.Constant && len(rest) > 1 && rest[1].Op >= location.Add:
			cells, rest = e.compute(cells, rest[1].Op, int64(rest[0].Value)), rest[1:]
		default:
			return e.value(nil)
		}
	}
	return cells
}

// Undo returns where a value was at the entry, given where it is after the prologue. Padding may have no piece.
func (e *Effect) Undo(after location.Location) (before location.Location, known bool) {
	const largest = 1 << 12
	before.Listed, before.Proven = true, true
	for _, piece := range after.Pieces {
		cells := e.evaluate(piece.Operations)
		if piece.InMemory {
			cells = e.load(cells, min(piece.Size, largest))
		}
		cells = cells[:min(len(cells), piece.Size)]
		var n int
		for done := 0; done < len(cells); done += n {
			first := cells[done]
			switch n = run(cells[done:]); {
			case first.source == floats:
				return location.Nowhere(location.InFloat), true
			case first.source == nil:
			case !e.wasPassed(first):
				return before, false
			case first.inMemory:
				before.InFrame = before.InFrame || len(first.ops) == 1 && first.ops[0].Register == stackPointer
				before.Pieces = append(before.Pieces, location.Piece{Offset: piece.Offset + done, Size: n, Operations: first.ops.Plus(first.at), InMemory: true})
			default:
				before.Pieces = append(before.Pieces, location.Piece{Offset: piece.Offset + done, Size: n, Operations: ops(cells[done : done+n])})
			}
		}
	}
	return before, len(before.Pieces) > 0
}

// wasPassed reports whether a byte comes from the caller, and is not one of a saved register or of an address in the frame.
func (e *Effect) wasPassed(c cell) bool {
	if root := c.ops[0].Register; root != stackPointer {
		return slices.Contains(e.carriers, root)
	}
	_, above, isDirect := c.ops.Split()
	return !e.isOwn(c) || !c.inMemory && isDirect && above >= 0
}
