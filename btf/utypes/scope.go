package utypes

import (
	"cmp"
	"debug/dwarf"
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/binary/prologue"
)

// Point is an instruction, and what a probe there is about.
type Point struct {
	location.Frame
	// Start is the address of the function that holds it, and Symbol the name that the probe knows that by.
	Start  uint64
	Symbol string
	// Instance, if set, is an inlined function that starts here.
	Instance dwarf.Offset
	// Line is the line of source that it is in, or 0. With OnLine the probe is on that line, in whatever function is inlined here.
	Line   int
	OnLine bool
	// Owner, if set, is the function that this line is known to be in.
	Owner Owner
	// CFAAt is Frame.CFA for another address in the function. It may be nil at its entry.
	CFAAt func(address uint64) location.Operations
	// Prologue, if set, runs the function from its entry up to an address. It returns nil if it cannot.
	Prologue func(end uint64) *prologue.Effect
}

// Scope is the values that a Point can see.
type Scope struct {
	Language Language
	// Producer names the compiler.
	Producer string
	// Inlined is set if the function is, and Optimised if its compiler says that it knows all its calls, as clang does only then.
	Inlined, Optimised bool
	// Changed is set if the compiler says that it is not called by the convention.
	Changed bool
	// Unusual is set if it has a value whose passing ktrace cannot work out: a vector, or a class that is only declared.
	Unusual, UnusualResult bool
	// ReturnsInMemory is set if the result is a class that its caller has to provide the room for.
	ReturnsInMemory bool
	// Return is the type of the result. Go has Results instead, which have no locations.
	Return                  btf.Type
	Params, Results, Locals []location.Variable
}

// Scope says where the values are at a point. It finds the locals only past a function's start.
func (p *Program) Scope(at Point) (scope *Scope, err error) {
	refusal := errNoFunction
	err = p.run(func() {
		if u := p.unitAt(at.PC); u != nil && u.unopened != nil {
			refusal = u.unopened
		} else if u != nil {
			if outer := p.functionAt(u, at.PC, at.Symbol); outer != nil && p.symbolOf(outer) != "" {
				scope, refusal = p.scope(u, outer, at)
			}
		}
	})
	if err = cmp.Or(err, refusal); err != nil {
		return nil, err
	}
	return scope, nil
}

// A locator finds variables at one point.
type locator struct {
	*Program
	Point
	unit     *unit
	language Language
	// unready says why what counts from the frame cannot be trusted here, if it cannot.
	unready string
	// trustsLists is set if the compiler's lists are right even then.
	trustsLists bool
}

func (p *Program) scope(u *unit, outer *dwarf.Entry, at Point) (*Scope, error) {
	const attrGNUAllCallSites = 0x2117
	code, _ := number(u.root, dwarf.AttrLanguage)
	s := &Scope{Language: map[int64]Language{languageGo: Go, languageRust: Rust}[code], Optimised: flag(outer, dwarf.AttrCallAllCalls) || flag(outer, attrGNUAllCallSites)}
	s.Producer, _ = u.root.Val(dwarf.AttrProducer).(string)
	l := &locator{Program: p, Point: at, unit: u, language: s.Language, trustsLists: s.Language == Go || strings.HasPrefix(s.Producer, "GNU ")}
	l.findFrame(outer)

	blocks := l.blocksAround(outer)
	function := blocks[0]
	convention, _ := number(p.having(function, dwarf.AttrCalling), dwarf.AttrCalling)
	s.Inlined, s.Changed = function.Offset != outer.Offset, convention >= conventionNoCall
	s.Return = p.variableType(function)
	s.ReturnsInMemory, s.UnusualResult = p.isIndirect(s.Return), p.isUnusual(s.Return)
	s.Unusual = s.UnusualResult && !s.ReturnsInMemory
	effect := sync.OnceValue(func() *prologue.Effect { return at.Prologue(l.bodyOf(function)) })
	for _, param := range p.concreteParameters(function, s.Language) {
		v, sized := l.variable(param, at.AtEntry || at.Instance != 0)
		s.Unusual = s.Unusual || p.isUnusual(v.Type)
		// In optimised code, a list may give what the first statement has made of the parameter.
		isStored := !v.Location.Listed || !l.trustsLists && !s.Optimised && v.Location.Lacking != ""
		if at.AtEntry && at.Prologue != nil && s.Language != Go && isStored && v.Location.Lacking != location.InFloat && effect() != nil {
			later, _ := l.inBody(function).variable(param, true)
			if before, known := effect().Undo(later.Location); known {
				v.Location = before
			}
		}
		if lacking := v.Location.Lacking; at.AtEntry && at.CFAAt != nil && !l.trustsLists && lacking != "" && lacking != location.InFloat {
			if later, found := l.fromBody(function, param); found {
				v.Location = later
			}
		}
		switch {
		case !sized:
			return nil, errUntyped
		case flag(p.having(param, dwarf.AttrVarParam), dwarf.AttrVarParam):
			// A Go function that defers lists its unnamed results twice.
			if !slices.ContainsFunc(s.Results, func(other location.Variable) bool { return other.Name == v.Name && v.Name != "_" }) {
				s.Results = append(s.Results, v)
			}
		default:
			s.Params = append(s.Params, v)
		}
	}
	if !at.AtEntry && at.Instance == 0 {
		s.Locals = l.locals(blocks)
	}
	return s, nil
}

// findFrame works out the frame base. A compiler describes the frame as it is between prologue and epilogue.
func (l *locator) findFrame(function *dwarf.Entry) {
	base := l.locate(function, dwarf.AttrFrameBase, l.WordSize, false)
	if len(base.Pieces) == 1 {
		l.Base = base.Pieces[0].Operations
	}
	if l.AtEntry {
		l.unready = "the function has not stored it yet"
		return
	}
	switch body := l.bodyOf(function); {
	case l.PC >= l.Start && l.PC < body:
		l.unready = "the function has not stored it yet"
	case !l.trustsLists && !slices.Equal(l.CFA(), l.CFAAt(body)):
		l.unready = "the function's frame is being set up or taken down here"
	}
}

// bodyOf returns where a function's prologue ends.
func (l *locator) bodyOf(function *dwarf.Entry) uint64 {
	ranges := l.ranges(l.unit, function)
	return l.prologueEnd(l.unit, ranges[max(slices.IndexFunc(ranges, func(r [2]uint64) bool { return r[0] == l.Start }), 0)])
}

// inBody returns the locator of the instruction after the prologue.
func (l *locator) inBody(function *dwarf.Entry) *locator {
	body := *l
	body.PC, body.AtEntry, body.unready, body.Base = l.bodyOf(function), false, "", nil
	body.CFA = func() location.Operations { return l.CFAAt(body.PC) }
	body.findFrame(function)
	return &body
}

// fromBody finds a parameter at entry by where it is after the prologue, if that is a constant or on the caller's stack. LLVM says no more of those.
func (l *locator) fromBody(function, param *dwarf.Entry) (at location.Location, found bool) {
	body := l.inBody(function)
	v, _ := body.variable(param, true)
	for _, piece := range v.Location.Pieces {
		offset, isIncoming := body.incoming(piece.Operations)
		if isIncoming && piece.InMemory {
			piece.Operations = l.CFA().Plus(offset)
		} else if len(piece.Operations) != 1 || piece.Operations[0].Op != location.Constant {
			return at, false
		}
		at.Pieces, at.InFrame = append(at.Pieces, piece), at.InFrame || isIncoming
	}
	at.Listed = v.Location.Listed
	return at, len(at.Pieces) > 0
}

// blocksAround returns the function that the probe is about, and the blocks in it that hold the point, from the outside in.
func (l *locator) blocksAround(outer *dwarf.Entry) []*dwarf.Entry {
	if l.Instance != 0 {
		instance, _ := l.entry(l.Instance)
		return []*dwarf.Entry{instance}
	}
	blocks := []*dwarf.Entry{outer}
	if l.Owner.Entry != 0 {
		blocks[0], _ = l.entry(l.Owner.Entry)
	}
	for !l.AtEntry {
		inner := l.blockIn(blocks[len(blocks)-1], 0)
		switch {
		case inner == nil:
			return blocks
		case inner.Tag == dwarf.TagLexDwarfBlock:
			blocks = append(blocks, inner)
		case l.OnLine && l.Owner.Entry == 0 && sectionOffset(inner, dwarf.AttrCallLine) != uint64(l.Line):
			blocks = []*dwarf.Entry{inner}
		default: // the line starts with a call that is inlined
			return blocks
		}
	}
	return blocks
}

func (l *locator) blockIn(outer *dwarf.Entry, depth int) *dwarf.Entry {
	for _, child := range l.children(outer.Offset) {
		if child.Tag != dwarf.TagLexDwarfBlock && child.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges := l.ranges(l.unit, child)
		if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= l.PC && l.PC < r[1] }) {
			return child
		}
		if len(ranges) == 0 && depth < deepest {
			if inner := l.blockIn(child, depth+1); inner != nil {
				return inner
			}
		}
	}
	return nil
}

// locals leaves out what an inner block hides, and what is declared further down.
func (l *locator) locals(blocks []*dwarf.Entry) (locals []location.Variable) {
	for _, block := range blocks {
		// A Go closure has what it captures among its own variables, which hide those from their lines on.
		declaredAt := map[string]int{}
		for _, child := range l.withAbstract(block, dwarf.TagVariable) {
			v, sized := l.variable(child, false)
			line, _ := l.declared(child)
			unset := l.Line > 0 && line >= l.Line && !v.Location.Listed && (v.Location.InFrame || v.Location.Lacking != "")
			hidden := flag(l.having(child, dwarf.AttrArtificial), dwarf.AttrArtificial) || flag(child, dwarf.AttrDeclaration) || v.Name == "" || strings.ContainsAny(v.Name[:1], "~.#")
			if !sized || hidden || l.Line > 0 && line > l.Line && (unset || v.Location.Lacking != "") {
				continue
			}
			isKnown := slices.ContainsFunc(locals, func(outer location.Variable) bool { return outer.Name == v.Name })
			earlier, inThisBlock := declaredAt[v.Name]
			inEffect := func(line int) bool { return l.Line == 0 || line < l.Line }
			if isKnown && l.language == Go && (!inEffect(line) || inThisBlock && earlier > line && inEffect(earlier)) {
				continue
			}
			declaredAt[v.Name] = line
			if unset && v.Location.Lacking == "" {
				v.Location = location.Nowhere("it is not set until this line has run")
			}
			locals = append(slices.DeleteFunc(locals, func(outer location.Variable) bool { return outer.Name == v.Name }), v)
		}
	}
	return locals
}

func (l *locator) variable(entry *dwarf.Entry, first bool) (v location.Variable, sized bool) {
	v = location.Variable{Name: nameOf(l.having(entry, dwarf.AttrName)), Type: l.variableType(entry)}
	size, err := btf.Sizeof(v.Type)
	if err != nil {
		return v, false
	}
	v.Location = l.locate(entry, dwarf.AttrLocation, size, first)
	_, isIncoming := l.incoming(v.Location.Address(size))
	if v.Location.InFrame && l.unready != "" && (!l.trustsLists || !v.Location.Listed && !isIncoming) {
		v.Location = location.Location{Lacking: l.unready, InFrame: true, Listed: v.Location.Listed}
	}
	if l.Owner.Outside && !v.Location.Listed && v.Location.Lacking == "" && !isConstant(v.Location) {
		v.Location = location.Nowhere(location.OptimisedOut + ": its place holds only in its function's own code")
	}
	// Rust passes a large value by a pointer, and where that is on the stack LLVM takes it for the value.
	if l.language == Rust && entry.Tag == dwarf.TagFormalParameter && isIncoming && size > 8 {
		v.Location = location.Location{Lacking: "rustc gives no true location for a struct that is passed after the last register", InFrame: true}
	}
	pointer, isPointer := btf.As[*btf.Pointer](v.Type)
	name, escaped := strings.CutPrefix(v.Name, "&")
	switch {
	case entry.Tag == dwarf.TagFormalParameter && l.isIndirect(v.Type):
		v.Type = &btf.Pointer{Target: v.Type}
		v.Location = v.Location.AddressOf(size, l.WordSize)
	case isPointer && escaped: // Go has moved it to the heap
		size, _ = btf.Sizeof(pointer.Target)
		v = location.Variable{Name: name, Type: pointer.Target, Location: v.Location.Target(size)}
	case isPointer && l.narrow:
		v.Location = v.Location.Widened()
	}
	return v, true
}

func isConstant(at location.Location) bool {
	return !slices.ContainsFunc(at.Pieces, func(piece location.Piece) bool {
		return slices.ContainsFunc(piece.Operations, func(o location.Operation) bool { return o.Op == location.Register })
	})
}

// incoming reports whether an address is among the arguments that the caller has put on the stack, and gives its offset there.
func (l *locator) incoming(address location.Operations) (offset int64, is bool) {
	base, offset, ok := address.Split()
	if !ok {
		return 0, false
	}
	cfaBase, cfa, known := l.CFA().Split()
	return offset - cfa, known && base == cfaBase && offset >= cfa
}

func (l *locator) locate(entry *dwarf.Entry, attribute dwarf.Attr, size int, first bool) location.Location {
	var offset uint64
	switch value := l.having(entry, attribute).Val(attribute).(type) {
	case []byte:
		return l.unit.Parse(value, size, &l.Frame)
	case uint64:
		offset = l.unit.ListOffset(value)
	case int64:
		offset = l.unit.listOffset(uint64(value))
	default:
		return l.constant(entry, size)
	}
	at := l.unit.Parse(l.unit.Find(offset, l.PC, first), size, &l.Frame)
	at.Listed = true
	return at
}

func (l *locator) constant(entry *dwarf.Entry, size int) location.Location {
	var data []byte
	switch value := l.having(entry, dwarf.AttrConstValue).Val(dwarf.AttrConstValue).(type) {
	case int64:
		data = binary.LittleEndian.AppendUint64(nil, uint64(value))
	case []byte:
		data = value
	case string:
		data = append([]byte(value), 0)
	default:
		return location.Nowhere(location.OptimisedOut)
	}
	return location.Location{Pieces: location.Literal(data[:min(len(data), size)], 0), Listed: true}
}

// Statics returns the addresses of the variables with a name that the unit at an address defines.
func (p *Program) Statics(address uint64, name string) (addresses []uint64, err error) {
	err = p.run(func() {
		u := p.unitAt(address)
		if u == nil {
			return
		}
		l := &locator{Program: p, unit: u}
		l.WordSize, l.CFA = u.WordSize, func() location.Operations { return nil }
		p.each(u, func(entry *dwarf.Entry, _ []*dwarf.Entry) {
			if _, single := entry.Val(dwarf.AttrLocation).([]byte); single && entry.Tag == dwarf.TagVariable && nameOf(p.having(entry, dwarf.AttrName)) == name {
				if _, linked, ok := l.locate(entry, dwarf.AttrLocation, 1, false).Address(1).Split(); ok {
					addresses = append(addresses, uint64(linked))
				}
			}
		})
	})
	return addresses, err
}
