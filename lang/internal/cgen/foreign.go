package cgen

import (
	"fmt"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// foreignTypes collects the C types that markers refer to. The kernel's are
// kept by name, for the runtime to look up; a script's or program's are copied.
type foreignTypes struct {
	roots   []btf.Type
	numbers map[string]int
	copies  map[btf.Type]btf.Type
	// pointees waits until everything nearer is copied, so that the limit cuts the farthest types.
	pointees []func()
	kernel   object.Types
}

const maxForeignTypes = 5000

func (f *foreignTypes) number(t *ir.Type, kernel object.Types) int {
	if f.numbers == nil {
		f.numbers, f.copies, f.kernel = map[string]int{}, map[btf.Type]btf.Type{}, kernel
	}
	key := identity(t)
	n, known := f.numbers[key]
	if !known {
		n = len(f.roots)
		f.numbers[key] = n
		f.roots = append(f.roots, &btf.Typedef{Name: object.TypeName(n), Type: f.export(t)})
	}
	return n
}

func identity(t *ir.Type) string {
	switch {
	case t.C != nil:
		return fmt.Sprintf("%p/%d", t.C.Type, t.Size)
	case t.Elem != nil:
		return fmt.Sprintf("%s/%d/%d", identity(t.Elem), t.Kind, t.Size)
	}
	return t.String()
}

func (f *foreignTypes) export(t *ir.Type) btf.Type {
	if t.C != nil {
		return f.copy(t.C.Type, t.C.Origin)
	}
	index := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	switch t.Kind {
	case ir.Bool:
		return &btf.Int{Name: "_Bool", Size: 1, Encoding: btf.Bool}
	case ir.Int:
		if t.Signed {
			return &btf.Int{Name: t.String(), Size: uint32(t.Size), Encoding: btf.Signed}
		}
		return &btf.Int{Name: t.String(), Size: uint32(t.Size)}
	case ir.Pointer:
		return &btf.Pointer{Target: f.export(t.Elem)}
	case ir.Array:
		return &btf.Array{Index: index, Type: f.export(t.Elem), Nelems: uint32(t.Size)}
	}
	return &btf.Void{}
}

// isKernels reports whether a type should be left for the runtime to look up.
func (f *foreignTypes) isKernels(t btf.Type, origin ir.Origin) bool {
	kind, name, hollow := ir.Identify(t)
	if name == "" || origin == ir.FromProgram {
		return false
	}
	if hollow {
		_, err := f.kernel.Type(kind, name)
		return err == nil
	}
	if typedef, ok := t.(*btf.Typedef); ok && (typedef.Type.TypeName() != "" || ctypes.Members(t) == nil) {
		return false
	}
	return origin == ir.FromKernel
}

func (f *foreignTypes) copy(t btf.Type, origin ir.Origin) btf.Type {
	t = btf.QualifiedType(t)
	copied, done := f.copies[t]
	if !done {
		copied = f.copyOnce(t, origin)
		f.copies[t] = copied
	}
	return copied
}

func (f *foreignTypes) copyOnce(t btf.Type, origin ir.Origin) btf.Type {
	if f.isKernels(t, origin) {
		kind, name, _ := ir.Identify(t)
		return &btf.Typedef{Name: object.KernelTypePrefix + kind + " " + name, Type: &btf.Void{}}
	}
	members := func(original []btf.Member) []btf.Member {
		copies := make([]btf.Member, len(original))
		for i, m := range original {
			copies[i] = btf.Member{Name: m.Name, Type: f.copy(m.Type, origin), Offset: m.Offset, BitfieldSize: m.BitfieldSize}
		}
		return copies
	}
	switch t := t.(type) {
	case *btf.Struct:
		return &btf.Struct{Name: t.Name, Size: t.Size, Members: members(t.Members)}
	case *btf.Union:
		return &btf.Union{Name: t.Name, Size: t.Size, Members: members(t.Members)}
	case *btf.Typedef:
		return &btf.Typedef{Name: t.Name, Type: f.copy(t.Type, origin)}
	case *btf.Array:
		return &btf.Array{Index: t.Index, Type: f.copy(t.Type, origin), Nelems: t.Nelems}
	case *btf.FuncProto:
		return &btf.FuncProto{Return: &btf.Void{}}
	case *btf.Pointer:
		pointer := &btf.Pointer{Target: &btf.Void{}}
		f.pointees = append(f.pointees, func() { pointer.Target = f.copy(t.Target, origin) })
		return pointer
	}
	return t
}

func (f *foreignTypes) marshal() ([]byte, error) {
	if len(f.roots) == 0 {
		return nil, nil
	}
	for i := 0; i < len(f.pointees) && len(f.copies) < maxForeignTypes; i++ {
		f.pointees[i]()
	}
	builder, err := btf.NewBuilder(f.roots, nil)
	if err != nil {
		return nil, err
	}
	return builder.Marshal(nil, nil)
}
