package flow

import (
	"cmp"
	"slices"
	"sort"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// Assembly can jump into the middle of another function, or keep its data there. Compilers do neither, and a file of
// assembly stays in one piece when it is linked, so it is enough to look at the code nearby. What a sweep of that
// finds only ever takes proofs away.
const chunkSize = 64 << 10

// A reference is an instruction's use of an address in the code.
type reference struct {
	from, to uint64
	mark     mark // joined, named or loaded
}

// referenceOf returns the address that an instruction uses other than by going there, or a mark of 0.
func (p *Program) referenceOf(i instructions.Instruction) (uint64, mark) {
	switch {
	case p.set == instructions.I386 && !p.file.Fixed():
		return 0, 0
	case i.Loads:
		return i.Operand, loaded
	case i.Operand != 0:
		return i.Operand, named
	case i.Constant != 0 && p.file.Fixed():
		return uint64(i.Constant), named
	}
	return 0, 0
}

// referencesTo returns what the code around a function does with the addresses in it, but for calling it or taking its address.
func (p *Program) referencesTo(function elffile.Symbol) (found []reference) {
	end := function.Start + function.Size
	for chunk := max(function.Start/chunkSize, 1) - 1; chunk <= end/chunkSize+1; chunk++ {
		all := p.referencesFrom(chunk)
		first := sort.Search(len(all), func(i int) bool { return all[i].to >= function.Start })
		for _, r := range all[first:] {
			if r.to >= end {
				break
			}
			if r.from-function.Start >= function.Size && (r.to != function.Start || r.mark == loaded) {
				found = append(found, r)
			}
		}
	}
	return found
}

// referencesFrom sweeps the functions that start in a chunk, and returns their references to others, in order of where they lead.
func (p *Program) referencesFrom(chunk uint64) []reference {
	p.mu.Lock()
	found, known := p.references[chunk]
	p.mu.Unlock()
	if known {
		return found
	}
	for _, function := range p.functionsFrom(chunk*chunkSize, (chunk+1)*chunkSize) {
		for i := range p.set.Sweep(p.file.Read(function.Start, min(function.Size, 16*chunkSize)), function.Start) {
			r := reference{i.Address, i.Target, joined}
			if i.Target == 0 {
				r.to, r.mark = p.referenceOf(i)
			}
			if r.mark != 0 && r.to-function.Start >= function.Size && r.to-r.from+4*chunkSize < 8*chunkSize {
				found = append(found, r)
			}
		}
	}
	slices.SortFunc(found, func(a, b reference) int { return cmp.Compare(a.to, b.to) })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.references[chunk] = found
	return found
}

// functionsFrom lists the functions that start in a range, with or without a name.
func (p *Program) functionsFrom(start, end uint64) (functions []elffile.Symbol) {
	for _, symbol := range p.symbols[p.symbolsUpTo(max(start, 1)-1):p.symbolsUpTo(end-1)] {
		functions = append(functions, p.extent(symbol))
	}
	functions = append(functions, p.file.DescribedFunctions(start, end)...)
	slices.SortStableFunc(functions, func(a, b elffile.Symbol) int { return cmp.Compare(a.Start, b.Start) })
	return slices.CompactFunc(functions, func(a, b elffile.Symbol) bool { return a.Start == b.Start })
}

// A call is some bytes that would be a direct call, if an instruction started there.
type call struct{ from, to uint64 }

func (p *Program) findCalls() (calls []call) {
	const piece = 4 << 20
	for _, segment := range p.file.CodeSegments() {
		for done := uint64(0); done < segment.Size; done += piece {
			start := segment.Address + done
			for from, to := range p.set.Calls(p.file.Read(start, piece+instructions.MaxLength), start) {
				if from-start < piece && to-segment.Address < segment.Size {
					calls = append(calls, call{from, to})
				}
			}
		}
	}
	slices.SortFunc(calls, func(a, b call) int { return cmp.Or(cmp.Compare(a.to, b.to), cmp.Compare(a.from, b.from)) })
	return calls
}

// ReturnSites returns the instructions that follow the file's direct calls of a function, where a probe is safe and
// nothing else leads. all reports that each such call has one. It returns none if there are more calls than the limit.
func (p *Program) ReturnSites(function elffile.Symbol, limit int) (sites []uint64, all bool) {
	calls := p.calls()
	calls = calls[sort.Search(len(calls), func(i int) bool { return calls[i].to >= function.Start }):]
	calls = calls[:sort.Search(len(calls), func(i int) bool { return calls[i].to > function.Start })]
	if len(calls) > limit {
		return nil, false
	}
	for _, c := range calls {
		if site, ok := p.returnSite(c); ok {
			sites = append(sites, site)
		}
	}
	return sites, len(sites) == len(calls)
}

func (p *Program) returnSite(c call) (uint64, bool) {
	caller, known := p.FunctionAt(c.from)
	if !known {
		return 0, false
	}
	walk := p.Walk(caller)
	b := walk.Bodies[0]
	n, proven := b.index(c.from)
	if !proven || n+1 == len(b.Instructions) || walk.hidesCode() {
		return 0, false
	}
	// At a return, the caller's own probe could fire first.
	next := b.Instructions[n+1]
	return next.Address, next.Address == b.Instructions[n].End() && !b.has(next.Address, joined|named) &&
		next.Kind != instructions.Return && b.hazard(n+1) == instructions.None
}

// JumpsBack returns the addresses of a function's jumps back to an address. It sweeps, which is quick, and may find too many.
func (p *Program) JumpsBack(function elffile.Symbol, address uint64) (jumps []uint64) {
	if address-function.Start >= function.Size {
		return nil
	}
	for i := range p.set.Sweep(p.file.Read(address, min(function.Start+function.Size-address, 16*chunkSize)), address) {
		if i.Target == address && i.Kind != instructions.Call {
			jumps = append(jumps, i.Address)
		}
	}
	return jumps
}
