package symbol

import "slices"

// codeFacts is what has been worked out from a file's machine code.
type codeFacts struct {
	calls map[uint64]callFact
	links map[link]bool
}

type callFact struct {
	length    int // 0 if there is no call
	target    uint64
	outermost bool
}

type link struct {
	callee uint64
	inner  location
}

func (c *codeFacts) memoryUse() int { return 64 * (len(c.calls) + len(c.links)) }

// Call checks that the instruction at from is a call that can go to the address to.
// It returns the call's return address, and whether it is the first call of its thread.
func (m *Memory) Call(from, to uint64) (returnAddress uint64, outermost, ok bool) {
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	at, found := m.locate(from)
	if !found {
		return 0, false, false
	}
	facts := &at.file.code
	fact, known := facts.calls[at.address]
	if !known {
		fact.length, fact.target, _ = at.file.image.Call(at.address)
		fact.outermost = at.file.image.IsOutermost(at.address)
		if facts.calls == nil || len(facts.calls) >= maxDescriptions {
			facts.calls = map[uint64]callFact{}
		}
		facts.calls[at.address] = fact
	}
	ok = fact.length > 0 && (fact.target == 0 || fact.target-at.address == to-from)
	return from + uint64(fact.length), fact.outermost, ok
}

// Leads reports whether a call to callee can be running the code at inner with no further
// call: it is the same function, or one reached through the PLT or by tail calls.
func (m *Memory) Leads(callee, inner uint64) bool {
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	to, foundInner := m.locate(inner)
	from, found := m.locate(callee)
	if !found || !foundInner || to.file.image == nil {
		return false
	}
	facts, question := &from.file.code, link{from.address, to}
	leads, known := facts.links[question]
	if !known {
		leads = reaches(from, to)
		if facts.links == nil || len(facts.links) >= maxDescriptions {
			facts.links = map[link]bool{}
		}
		facts.links[question] = leads
	}
	return leads
}

// reaches searches the jumps from one function to another.
func reaches(from, to location) bool {
	const maxFunctions = 32
	queue := []location{from}
	visit := func(next location) {
		if !slices.Contains(queue, next) {
			queue = append(queue, next)
		}
	}
	for i := 0; i < min(len(queue), maxFunctions); i++ {
		at, code := queue[i], queue[i].file.image
		var imports []string
		if name, isStub := code.Stub(at.address); isStub {
			const stubSize = 16
			if at.file == to.file && to.address-at.address < stubSize {
				return true
			}
			imports = []string{name}
		} else if function, ok := code.Function(at.address); ok {
			if at.file == to.file && to.address-function.Start < function.Size {
				return true
			}
			var exits []uint64
			exits, imports = code.Exits(function)
			for _, exit := range exits[:min(len(exits), maxFunctions)] {
				visit(location{at.file, exit})
			}
		}
		for _, name := range imports {
			address, defined := to.file.image.Lookup(name)
			// The symbol of an IFUNC is its chooser, and the choice is any function of that file.
			if name == "" && at.file == to.file || defined && to.file.image.IsIndirect(address) {
				return true
			} else if defined {
				visit(location{to.file, address})
			}
		}
	}
	return false
}
