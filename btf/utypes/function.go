package utypes

import (
	"debug/dwarf"
	"errors"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/hidden"
)

// Values of DW_AT_language and DW_AT_calling_convention.
const (
	languageGo   = 0x16
	languageRust = 0x1c

	conventionNoCall      = 3
	conventionByReference = 4
)

// Prototype returns the types of the parameters and of the result.
func (s *Scope) Prototype() *btf.FuncProto {
	proto := &btf.FuncProto{Return: s.Return}
	if s.ReturnsInMemory { // as an array is that is too large for registers
		proto.Return = bytesType(128)
	}
	for _, param := range s.Params {
		proto.Params = append(proto.Params, btf.FuncParam{Name: param.Name, Type: param.Type})
	}
	return proto
}

var errUntyped = errors.New("the debug information lacks the type of a parameter")

// symbolOf returns the name that a function's symbol has, but for what the compiler adds to a copy's.
func (p *Program) symbolOf(function *dwarf.Entry) string {
	const attrMIPSLinkageName = 0x2007
	for _, attribute := range []dwarf.Attr{dwarf.AttrLinkageName, attrMIPSLinkageName} {
		if name, _ := p.having(function, attribute).Val(attribute).(string); strings.HasPrefix(name, "_Z") || strings.HasPrefix(name, "_R") {
			return name
		}
	}
	return nameOf(p.having(function, dwarf.AttrName))
}

// variableType is typeOf, with all members read. A pointer that is a value of its own is one even in a 32-bit program.
func (p *Program) variableType(entry *dwarf.Entry) btf.Type {
	if entry = p.having(entry, dwarf.AttrType); p.source.Known != nil {
		p.adopt(entry, map[dwarf.Offset]bool{})
	}
	t := p.typeOf(entry, 0)
	p.finish()
	if pointer, isNarrow := p.narrowPointers[btf.UnderlyingType(t)]; isNarrow {
		return pointer
	}
	return t
}

// isUnusual reports whether a value is or holds a vector, or a class whose definition is not there.
func (p *Program) isUnusual(t btf.Type) bool {
	t = btf.UnderlyingType(t)
	var members []btf.Member
	switch t := t.(type) {
	case *btf.Fwd:
		return true
	case *btf.Array:
		return p.unusual[t] || p.isUnusual(t.Type)
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	return p.unusual[t] || slices.ContainsFunc(members, func(m btf.Member) bool { return !hidden.Is(m) && p.isUnusual(m.Type) })
}

// childrenTagged looks inside the packs of a variadic template too.
func (p *Program) childrenTagged(offset dwarf.Offset, tag dwarf.Tag) (found []*dwarf.Entry) {
	const gnuParameterPack = 0x4108
	for _, child := range p.children(offset) {
		if child.Tag == tag {
			found = append(found, child)
		} else if child.Tag == gnuParameterPack && tag == dwarf.TagFormalParameter {
			found = append(found, p.children(child.Offset)...)
		}
	}
	return found
}

// withAbstract lists the parameters or the variables of a function or a block in the order of
// the source. An optimised copy may leave some out or reorder them, so its origin is asked.
func (p *Program) withAbstract(entry *dwarf.Entry, tag dwarf.Tag) []*dwarf.Entry {
	own := p.childrenTagged(entry.Offset, tag)
	origin := entry
	for _, next := range p.origins(entry)[1:] {
		if origin.AttrField(dwarf.AttrAbstractOrigin) == nil {
			break
		}
		origin = next
	}
	if origin == entry {
		return own
	}
	all := p.childrenTagged(origin.Offset, tag)
	for _, concrete := range own {
		chain := p.origins(concrete)
		i := slices.IndexFunc(all, func(abstract *dwarf.Entry) bool {
			return slices.ContainsFunc(chain, func(e *dwarf.Entry) bool { return e.Offset == abstract.Offset })
		})
		if i >= 0 {
			all[i] = concrete
		} else {
			all = append(all, concrete)
		}
	}
	return all
}

func (p *Program) concreteParameters(function *dwarf.Entry, language Language) []*dwarf.Entry {
	// Go's origin lacks the parameters that have no name.
	if function.Tag == dwarf.TagSubprogram && language == Go {
		return p.childrenTagged(function.Offset, dwarf.TagFormalParameter)
	}
	params := p.withAbstract(function, dwarf.TagFormalParameter)
	// The origin of a constructor or a destructor has hidden parameters that one form of it may lack.
	return slices.DeleteFunc(params, func(param *dwarf.Entry) bool {
		return slices.Contains([]string{"__in_chrg", "__vtt_parm"}, nameOf(param)) && param.AttrField(dwarf.AttrLocation) == nil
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

func (p *Program) isIndirect(t btf.Type) bool {
	t = btf.UnderlyingType(t)
	if indirect, known := p.indirect[t]; known {
		return indirect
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
	if child.Tag != dwarf.TagSubprogram || defaulted == defaultedInClass || flag(child, dwarf.AttrArtificial) {
		return false
	}
	if name := nameOf(child); name != plainName(class.TypeName()) {
		return name != "" && name[0] == '~' && !flag(child, dwarf.AttrDeleted)
	}
	params := p.childrenTagged(child.Offset, dwarf.TagFormalParameter)
	if len(params) != 2 {
		return false
	}
	offset, ok := params[1].Val(dwarf.AttrType).(dwarf.Offset)
	if !ok {
		return false
	}
	reference, _ := p.entry(offset)
	isReference := reference.Tag == dwarf.TagReferenceType || reference.Tag == dwarf.TagRvalueReferenceType
	copies := isReference && btf.UnderlyingType(p.typeOf(reference, 0)) == class
	// A class that cannot be copied is passed in registers only if it can be moved, which the DWARF need not mention.
	if copies && flag(child, dwarf.AttrDeleted) {
		p.unusual[class] = true
		return false
	}
	return copies
}
