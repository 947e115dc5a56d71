// Package flow proves where a program's instructions start, so that a breakpoint replaces nothing else.
//
// Decoding one instruction after another is no proof: it takes data for code, and one wrong length
// shifts all that follows. So a function is decoded only along its control flow, from its start. Code that no direct jump
// leads to counts once a jump table, an exception table or the line table points at it, and decoding on
// from the code before it arrives at the same place. Then all the evidence must agree. No two instructions overlap, none
// passes the function's end or is read as data, and each row of the unwind table and the line table starts one.
// Where any of that fails, nothing in the function is proven.
package flow

import (
	"errors"
	"sort"
	"sync"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// ErrUnproven is wrapped by the error for an address that may or may not be the start of an instruction.
var ErrUnproven = errors.New("ktrace cannot prove that an instruction starts there")

// Program is the code of one file. It is safe for concurrent use.
type Program struct {
	file    *elffile.File
	set     instructions.Set
	symbols []elffile.Symbol

	restartable func() [][2]uint64
	calls       func() []call

	// mu guards the caches.
	mu         sync.Mutex
	references map[uint64][]reference // by the chunk that they come from
	walks      map[uint64]*Walk       // by the function's start
	walked     int                    // bytes of code in walks
}

// New takes the file's symbols in order of address.
func New(file *elffile.File, symbols []elffile.Symbol) *Program {
	p := &Program{file: file, set: instructions.SetOf(file.Machine()), references: map[uint64][]reference{}, walks: map[uint64]*Walk{}}
	for _, symbol := range symbols {
		if symbol.IsFunction() {
			p.symbols = append(p.symbols, symbol)
		}
	}
	p.restartable, p.calls = sync.OnceValue(file.RestartableRanges), sync.OnceValue(p.findCalls)
	return p
}

// FunctionAt returns the function that holds an address, which may have no name. Labels do not count, since nothing need call them.
func (p *Program) FunctionAt(address uint64) (elffile.Symbol, bool) {
	const neighbours = 64 // aliases, and symbols that lie inside another
	end := p.symbolsUpTo(address)
	for _, symbol := range p.symbols[max(end-neighbours, 0):end] {
		if address-symbol.Start < max(symbol.Size, 1) {
			return symbol, true
		}
	}
	if function, found := p.file.DescribedFunction(address); found {
		return function, true
	}
	if end > 0 && p.symbols[end-1].Size == 0 {
		function := p.symbols[end-1]
		return function, address-function.Start < p.extent(function).Size
	}
	return elffile.Symbol{}, false
}

// symbolsUpTo counts the symbols that start at an address or before it.
func (p *Program) symbolsUpTo(address uint64) int {
	return sort.Search(len(p.symbols), func(i int) bool { return p.symbols[i].Start > address })
}

// extent gives a size to a function that assembly has left without one.
func (p *Program) extent(function elffile.Symbol) elffile.Symbol {
	const longestGuess = 4 << 10
	if function.Size > 0 {
		return function
	}
	if described, found := p.file.DescribedFunction(function.Start); found {
		function.Size = described.Start + described.Size - function.Start
		return function
	}
	function.Size = uint64(len(p.file.Read(function.Start, longestGuess)))
	if next := p.symbolsUpTo(function.Start); next < len(p.symbols) {
		function.Size = min(function.Size, p.symbols[next].Start-function.Start)
	}
	return function
}

func (p *Program) decode(address uint64) (instructions.Instruction, bool) {
	return p.set.Decode(p.file.Read(address, instructions.MaxLength), address)
}
