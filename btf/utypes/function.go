package utypes

import (
	"cmp"
	"debug/dwarf"
	"errors"

	"github.com/cilium/ebpf/btf"
)

// Values of DW_AT_language and DW_AT_calling_convention.
const (
	languageGo   = 0x16
	languageRust = 0x1c

	conventionNoCall      = 3
	conventionByReference = 4
)

// Function returns the prototype of the function that starts at an address. A
// class that C++ passes or returns through a hidden pointer shows as that pointer.
func (p *Program) Function(address uint64) (proto *btf.FuncProto, language Language, err error) {
	refusal := errNoFunction
	err = p.run(func() {
		if found, known := p.findFunction(address); known {
			language = found.language
			proto, refusal = p.prototype(found.offset)
		}
	})
	if err = cmp.Or(err, refusal); err != nil {
		return nil, C, err
	}
	return proto, language, nil
}

// A function is where a function's entry is, and the language of its unit.
type function struct {
	offset   dwarf.Offset
	language Language
}

func (p *Program) findFunction(address uint64) (function, bool) {
	if _, known := p.functions[address]; !known {
		p.indexUnitAt(address)
	}
	found, known := p.functions[address]
	return found, known
}

func (p *Program) indexUnitAt(address uint64) {
	reader := p.source.readerAt(0)
	unit, err := reader.SeekPC(address)
	if errors.Is(err, dwarf.ErrUnknownPC) || p.indexed[must(unit, err).Offset] {
		return
	}
	p.indexed[unit.Offset] = true
	code, _ := number(unit, dwarf.AttrLanguage)
	language := map[int64]Language{languageGo: Go, languageRust: Rust}[code]
	p.walk(reader, true, func(entry *dwarf.Entry) {
		if entry.Tag != dwarf.TagSubprogram {
			return
		}
		if ranges := must(p.source.Data.Ranges(entry)); len(ranges) > 0 {
			p.functions[ranges[0][0]] = function{entry.Offset, language}
		}
	})
}

// origins returns an entry, and then those that it takes its other attributes from.
func (p *Program) origins(entry *dwarf.Entry) []*dwarf.Entry {
	const longestChain = 8
	chain := []*dwarf.Entry{entry}
	for len(chain) < longestChain {
		next, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			next, ok = entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		if !ok {
			break
		}
		entry, _ = p.entry(next)
		chain = append(chain, entry)
	}
	return chain
}

// having returns the first of an entry's origins that has an attribute, or else the entry.
func (p *Program) having(entry *dwarf.Entry, attribute dwarf.Attr) *dwarf.Entry {
	for _, origin := range p.origins(entry) {
		if origin.AttrField(attribute) != nil {
			return origin
		}
	}
	return entry
}

func (p *Program) prototype(offset dwarf.Offset) (*btf.FuncProto, error) {
	entry, _ := p.entry(offset)
	if convention, _ := number(p.having(entry, dwarf.AttrCalling), dwarf.AttrCalling); convention == conventionNoCall {
		return nil, errors.New("the compiler has changed how it is called")
	}
	if p.having(entry, dwarf.AttrName).AttrField(dwarf.AttrName) == nil {
		return nil, errNoFunction
	}
	proto := &btf.FuncProto{Return: p.typeOf(p.having(entry, dwarf.AttrType), 0)}
	for _, param := range p.parameters(offset) {
		typed := p.having(param, dwarf.AttrType)
		if flag(p.having(param, dwarf.AttrVarParam), dwarf.AttrVarParam) { // one of Go's results
			continue
		}
		t := p.typeOf(typed, 0)
		p.finish()
		if size, err := btf.Sizeof(t); err != nil || size < 0 {
			return nil, errors.New("the debug information lacks the type of a parameter")
		}
		if p.isIndirect(t) {
			t = &btf.Pointer{Target: t}
		}
		proto.Params = append(proto.Params, btf.FuncParam{Name: nameOf(p.having(param, dwarf.AttrName)), Type: t})
	}
	if p.finish(); p.isIndirect(proto.Return) {
		// An array too large for registers is returned the same way: in memory that the caller provides.
		proto.Return = &btf.Array{Index: byteType(), Type: byteType(), Nelems: 128}
	}
	return proto, nil
}

// parameters lists a function's parameters in the order of the source. An
// optimized copy may leave some out or reorder them, so its origin is asked.
func (p *Program) parameters(offset dwarf.Offset) (params []*dwarf.Entry) {
	entry, _ := p.entry(offset)
	if origin, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset); ok && !p.isSpecialMember(entry) {
		offset = origin
	}
	for _, child := range p.children(offset) {
		const gnuParameterPack = 0x4108
		switch child.Tag {
		case dwarf.TagFormalParameter:
			params = append(params, child)
		case gnuParameterPack:
			params = append(params, p.children(child.Offset)...)
		}
	}
	return params
}

// isSpecialMember reports whether entry is one form of a constructor or
// destructor, whose origin has hidden parameters that this form may lack.
func (p *Program) isSpecialMember(entry *dwarf.Entry) bool {
	return entry.AttrField(dwarf.AttrLinkageName) != nil && p.having(entry, dwarf.AttrSpecification) != entry
}

func (p *Program) isIndirect(t btf.Type) bool {
	t = btf.UnderlyingType(t)
	if p.indirect[t] {
		return true
	}
	switch t := t.(type) {
	case *btf.Array:
		return p.isIndirect(t.Type)
	case *btf.Struct:
		for _, member := range t.Members {
			if p.isIndirect(member.Type) {
				return true
			}
		}
	}
	return false
}

// forcesIndirect reports whether a class's child makes copies of it non-trivial:
// something virtual, or a destructor, copy or move constructor that the class provides.
func (p *Program) forcesIndirect(class btf.Type, child *dwarf.Entry) bool {
	if virtuality, _ := number(child, dwarf.AttrVirtuality); virtuality != 0 {
		return true
	}
	const defaultedInClass = 1
	defaulted, _ := number(child, dwarf.AttrDefaulted)
	if child.Tag != dwarf.TagSubprogram || defaulted == defaultedInClass || flag(child, dwarf.AttrArtificial) || flag(child, dwarf.AttrDeleted) {
		return false
	}
	if name := nameOf(child); name != plainName(class.TypeName()) {
		return name != "" && name[0] == '~'
	}
	params := p.parameters(child.Offset)
	if len(params) != 2 {
		return false
	}
	offset, ok := params[1].Val(dwarf.AttrType).(dwarf.Offset)
	if !ok {
		return false
	}
	reference, _ := p.entry(offset)
	isReference := reference.Tag == dwarf.TagReferenceType || reference.Tag == dwarf.TagRvalueReferenceType
	return isReference && btf.UnderlyingType(p.typeOf(reference, 0)) == class
}
