// Package utypes turns the DWARF of a program into BTF types, so that its values
// are laid out, checked and decoded by the same code as the kernel's.
//
// A C++ class becomes a struct whose bases are anonymous members, and a
// reference becomes a pointer. What BTF cannot say becomes bytes, or void behind a pointer.
//
// It serves lang and trace, and is not meant for other programs.
package utypes

import (
	"debug/dwarf"
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf/btf"
)

// Language is the language of a function, as far as its calling convention goes.
type Language int

// The languages.
const (
	C Language = iota // also C++, and all others that call as C does
	Go
	Rust
)

// Program is the types of one program. It is safe for concurrent use.
type Program struct {
	mu     sync.Mutex
	source Source
	// damage is kept once it is found, as the types made before it may be half done.
	damage error

	types map[dwarf.Offset]btf.Type
	// pending holds the structs whose members are still to be read.
	pending []body
	// unusual holds the vectors, and the classes of which it is not known how they are passed.
	unusual map[btf.Type]bool
	// indirect holds the classes that are passed by a hidden pointer.
	indirect map[btf.Type]bool
	finite   map[btf.Type]bool
	named    *typeIndex

	// nextBase is where the offsets of the next part start.
	parts    []part
	nextBase dwarf.Offset
	units    []*unit
	spans    []unitSpan
	// goTypes holds those that Go's runtime knows, by name.
	goTypes map[string]*dwarf.Entry
	// narrow is set in a 32-bit program.
	narrow bool
	// narrowPointers holds what each integer is that stands for one of its pointers.
	narrowPointers map[btf.Type]*btf.Pointer
}

// New returns the types that source describes. They are read as they are asked for.
func New(source Source) *Program {
	return &Program{
		source: source, types: map[dwarf.Offset]btf.Type{}, unusual: map[btf.Type]bool{}, indirect: map[btf.Type]bool{}, finite: map[btf.Type]bool{},
		narrowPointers: map[btf.Type]*btf.Pointer{},
		parts:          []part{{0, source.Data}}, nextBase: dwarf.Offset(len(source.Sections["info"])), narrow: source.Data.Reader().AddressSize() == 4,
	}
}

// run calls read, then finishes the types that it began. Damage is raised as a
// panic, both by this package and by debug/dwarf, and ends here.
func (p *Program) run(read func()) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer func() {
		if fault := recover(); fault != nil {
			p.damage = fmt.Errorf("the debug information is damaged: %v", fault)
		}
		err = p.damage
	}()
	if p.damage == nil {
		read()
		p.finish()
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Type finds a struct, union, enum or typedef. The error wraps btf.ErrNotFound if there is none.
func (p *Program) Type(kind, name string) (btf.Type, error) { return p.TypeAt(0, kind, name) }

// TypeAt is Type as the code at an address means the name, where the program has several types of it.
func (p *Program) TypeAt(address uint64, kind, name string) (t btf.Type, err error) {
	var found []definition
	err = p.run(func() {
		if found = p.definitionsFor(p.unitAt(address), typeName{kind, name}); len(found) == 1 {
			t = p.convert(found[0].offset, 0)
		}
	})
	switch {
	case err != nil:
		return nil, err
	case len(found) > 1:
		return nil, fmt.Errorf("%s %s: %w", kind, name, ErrAmbiguous)
	case t == nil:
		return nil, fmt.Errorf("%s %s: %w", kind, name, btf.ErrNotFound)
	}
	return t, nil
}

// ErrAmbiguous says that a name does not tell which type is meant.
var ErrAmbiguous = errors.New("the program has several types of this name, and the probe's own source file does not settle which")

// All converts every struct, union, enum and typedef that is not local to a function.
func All(data *dwarf.Data) ([]btf.Type, error) {
	var types []btf.Type
	p := New(Source{Data: data})
	err := p.run(func() {
		p.walk(p.readerAt(0), func(entry *dwarf.Entry) {
			if kindOf(entry.Tag) != "" && !flag(entry, dwarf.AttrDeclaration) {
				types = append(types, p.convert(entry.Offset, 0))
			}
		})
	})
	if err != nil {
		return nil, err
	}
	return types, nil
}

func kindOf(tag dwarf.Tag) string {
	switch tag {
	case dwarf.TagStructType, dwarf.TagClassType:
		return "struct"
	case dwarf.TagUnionType:
		return "union"
	case dwarf.TagEnumerationType:
		return "enum"
	case dwarf.TagTypedef:
		return "typedef"
	}
	return ""
}

// walk visits what is declared outside functions, and the end of each list of children that it enters.
func (p *Program) walk(reader *reader, visit func(*dwarf.Entry)) {
	for entry := reader.next(); entry != nil; entry = reader.next() {
		if entry.Tag == dwarf.TagSubprogram || entry.Tag == dwarf.TagEnumerationType {
			p.skipChildren(reader, entry)
			entry.Children = false
		}
		visit(entry)
	}
}

// skipChildren refuses a sibling that lies behind, which would make a walk endless.
func (p *Program) skipChildren(reader *reader, entry *dwarf.Entry) {
	if sibling, ok := entry.Val(dwarf.AttrSibling).(dwarf.Offset); ok && entry.Children {
		if sibling <= entry.Offset {
			panic("an entry's sibling comes before it")
		}
		reader.seek(sibling)
		return
	}
	for depth := 0; entry != nil; entry = reader.next() {
		if entry.Children {
			depth++
		} else if entry.Tag == 0 {
			depth--
		}
		if depth <= 0 {
			return
		}
	}
}

var errNoFunction = errors.New("the debug information does not describe it")

func (p *Program) entry(offset dwarf.Offset) (*dwarf.Entry, *reader) {
	reader := p.readerAt(offset)
	entry := reader.next()
	if entry == nil {
		panic("a reference points past the end")
	}
	return entry, reader
}

func (p *Program) children(offset dwarf.Offset) (children []*dwarf.Entry) {
	parent, reader := p.entry(offset)
	for parent.Children {
		child := reader.next()
		if child == nil || child.Tag == 0 {
			break
		}
		children = append(children, child)
		p.skipChildren(reader, child)
	}
	return children
}

func nameOf(entry *dwarf.Entry) string {
	name, _ := entry.Val(dwarf.AttrName).(string)
	return name
}

func flag(entry *dwarf.Entry, attribute dwarf.Attr) bool {
	set, _ := entry.Val(attribute).(bool)
	return set
}

func number(entry *dwarf.Entry, attribute dwarf.Attr) (int64, bool) {
	n, ok := entry.Val(attribute).(int64)
	return n, ok
}
