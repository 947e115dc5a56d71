package utypes

import (
	"cmp"
	"debug/dwarf"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/hidden"
	"github.com/ktrace/ktrace/internal/stdtypes"
)

// variants states those of a Rust enum.
func (p *Program) variants(part *dwarf.Entry) (members []btf.Member) {
	var tag hidden.Variant
	if offset, has := part.Val(dwarf.AttrDiscr).(dwarf.Offset); has {
		discriminant, _ := p.entry(offset)
		start, _, _ := place(discriminant, 0)
		width, _ := btf.Sizeof(p.typeOf(discriminant, 0))
		if tag.Offset, tag.Width = uint32(start/8), uint32(width); width > 8 {
			return nil
		}
	}
	for _, variant := range p.childrenTagged(part.Offset, dwarf.TagVariant) {
		for _, payload := range p.childrenTagged(variant.Offset, dwarf.TagMember) {
			value, tagged := number(variant, dwarf.AttrDiscrValue)
			tag.Name, tag.Type, tag.Tag, tag.Default = nameOf(payload), p.typeOf(payload, 0), uint64(value), !tagged
			tag.Width = max(tag.Width, 1)
			members = append(members, tag.Member())
		}
	}
	return members
}

// Go's own attributes, and values of its kinds.
const (
	attrGoKind        dwarf.Attr = 0x2900
	attrGoRuntimeType dwarf.Attr = 0x2904

	goInterface = 20
)

// goInterface gives each interface a struct of its own, which can state what it may hold.
func (p *Program) goInterface(typedef *dwarf.Entry) btf.Type {
	entry := typedef
	for range deepest {
		offset, has := entry.Val(dwarf.AttrType).(dwarf.Offset)
		if !has {
			break
		}
		entry, _ = p.entry(offset)
	}
	s := &btf.Struct{Name: nameOf(entry), Size: sizeOf(entry)}
	holds := nameOf(typedef)
	if s.Name == "runtime.eface" {
		holds = anyInterface
	}
	p.pending = append(p.pending, body{s, entry.Offset, holds})
	return &btf.Typedef{Name: nameOf(typedef), Type: s}
}

const anyInterface = "interface {}"

// GoRuntime is what a Go program's file says of its types.
type GoRuntime struct {
	// Types is the address of runtime.types, and Read reads at an address.
	Types uint64
	Read  func(address, size uint64) []byte
	// Implementers names, for each interface, the types that the program puts in one.
	Implementers map[string][]string
}

// dynamicTypes states what an interface may hold, the likeliest first. Of the rest only the names are kept.
func (p *Program) dynamicTypes(name string) (members []btf.Member) {
	const hashOffset, maxNames, maxTypes = 16, 256, 24
	if name == "" || p.source.Go == nil || p.narrow {
		return nil
	}
	if p.goTypes == nil {
		p.goTypes = map[string]*dwarf.Entry{}
		p.walk(p.readerAt(0), func(entry *dwarf.Entry) {
			if address, _ := entry.Val(attrGoRuntimeType).(uint64); address != 0 {
				p.goTypes[nameOf(entry)] = entry
			}
		})
	}
	names := slices.Clone(p.source.Go().Implementers[name])
	if name == anyInterface {
		names = slices.Collect(maps.Keys(p.goTypes))
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(unlikeliness(a)-unlikeliness(b), strings.Compare(a, b)) })
	for _, name := range names[:min(len(names), maxNames)] {
		entry := p.goTypes[name]
		if entry == nil {
			continue
		}
		address, _ := entry.Val(attrGoRuntimeType).(uint64)
		if runtime := p.source.Go(); address < runtime.Types { // newer versions give an offset
			address += runtime.Types
		}
		hash := p.source.Go().Read(address+hashOffset, 4)
		if len(hash) < 4 {
			continue
		}
		variant := hidden.Variant{Name: name, Type: &btf.Void{}, Tag: uint64(binary.LittleEndian.Uint32(hash))}
		if len(members) < maxTypes {
			variant.Type = p.convert(entry.Offset, 0)
		}
		members = append(members, variant.Member())
	}
	return members
}

// unlikeliness ranks the types that an interface may hold: the commonest of the library, then the program's own.
func unlikeliness(name string) int {
	common := []string{"string", "int", "int64", "bool", "float64", "[]uint8", "*errors.errorString", "*fmt.wrapError", "*io/fs.PathError", "syscall.Errno"}
	name, _, _ = strings.Cut(name, "[go.shape")
	path, _, hasPackage := strings.Cut(strings.TrimPrefix(name, "*"), ".")
	switch {
	case slices.Contains(common, name):
		return 0
	case path == "main":
		return 1
	case strings.ContainsAny(name, " [("), strings.HasPrefix(path, "internal") || path == "runtime":
		return 5
	case strings.Contains(name, ".com/") || strings.Contains(name, ".org/") || strings.Contains(name, ".io/"):
		return 2
	case !hasPackage && name[0] != '*':
		return 3
	}
	return 4
}

// knownString returns the layout of a std::string that is only declared, or nil.
func (p *Program) knownString(declaration *dwarf.Entry) *btf.Struct {
	for _, namespace := range []string{"__cxx11", "__1"} {
		if !p.narrow && p.index().scopes[declaration.Offset] == mix(mix(0, "std", 0), namespace, 0) {
			return stdtypes.String(namespace, nameOf(declaration))
		}
	}
	return nil
}
