package capture

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/hidden"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// context is all that the binding of a C type depends on, beside the type.
type context struct {
	// out is set for out(), which reads strings and knows meanings.
	out bool
	// depth is how many more levels of pointers to follow.
	depth  int
	kernel bool
	// overlaid is set in a union, where nothing says that a pointer is one.
	overlaid bool
	// muted is set where the enclosing struct has told this one's meaning.
	muted bool
	// indirects is set where the record has a capture plan, and the object's support code can capture indirectly. nested counts the indirect captures that have led here.
	indirects bool
	nested    int
	// brief keeps only what a brief view shows. followed is set behind a pointer, and last on what it points to, whose end need not be read.
	brief, followed, last bool
	// payloads is set where an iovec's bytes are about to be written.
	payloads bool
	// syscall is set on the arguments of a system call, whose names have one meaning.
	syscall bool
}

func (c context) beyondArguments() (inner context, syscall bool) {
	syscall, c.syscall = c.syscall, false
	return c, syscall
}

func (c context) reads() bool { return c.out && !c.overlaid }

type binding struct {
	t btf.Type
	context
}

// resolved is a type without its qualifiers and typedefs, and what those said.
type resolved struct {
	t        btf.Type
	typedefs []string
	constant bool
	kernel   bool // it was found in the running kernel
}

func (b *Binder) resolve(t btf.Type) (resolved, error) {
	r := resolved{t: t}
	for range decode.MaxNesting {
		switch t := r.t.(type) {
		case *btf.Typedef:
			r.t = t.Type
			name, ofKernel := strings.CutPrefix(t.Name, object.KernelTypePrefix)
			if !ofKernel {
				r.typedefs = append(r.typedefs, t.Name)
				continue
			}
			if b.kernel == nil {
				return r, fmt.Errorf("%s needs the kernel's types", name)
			}
			kind, name, _ := strings.Cut(name, " ")
			found, err := b.kernel.Type(kind, name)
			if err != nil {
				return r, err
			}
			r.t, r.kernel = found, true
		case *btf.Const:
			r.t, r.constant = t.Type, true
		case *btf.Volatile:
			r.t = t.Type
		case *btf.Restrict:
			r.t = t.Type
		case *btf.TypeTag:
			r.t = t.Type
		default:
			return r, nil
		}
	}
	return r, decode.ErrNesting
}

// member binds a C type that is known under a name, which may give it a meaning.
func (b *Binder) member(t btf.Type, from linux.Source, c context) (btf.Type, error) {
	if v := locator(t); v != "" {
		c.overlaid = true
		array, err := b.bind(t, c)
		return typetag.Apply(&btf.Pointer{Target: array}, v), err
	}
	if target, inMemory := typetag.InMemory(t); inMemory {
		bound, err := b.member(target, from, c)
		return typetag.Apply(&btf.Pointer{Target: bound}, typetag.AsAt), err
	}
	r, err := b.resolve(t)
	if err != nil {
		return nil, err
	}
	c.kernel = c.kernel || r.kernel
	from.Kernel = from.Kernel || c.kernel
	switch t := r.t.(type) {
	case *btf.Int:
		if c.out {
			return b.integer(t, r.typedefs, from), nil
		}
	case *btf.Struct:
		if t.Name == "runtime.iface" && slices.Contains(r.typedefs, "error") {
			bound, err := b.bind(t, c)
			return typetag.Apply(bound, typetag.AsError), err
		}
		if c.out && slices.Contains(r.typedefs, linux.SocketPointer) {
			return b.structure(&btf.Struct{Name: linux.SocketPointer, Size: t.Size, Members: t.Members}, c)
		}
		if c.out && c.kernel && t.Size == 8 && slices.Contains(r.typedefs, "sigset_t") {
			set := typetag.Apply(&btf.Int{Name: "unsigned long", Size: 8}, typetag.AsStyle, linux.StyleSignals)
			return &btf.Struct{Size: 8, Members: []btf.Member{{Name: "sig", Type: arrayOf(set, 1)}}}, nil
		}
		if c.out && c.kernel && len(t.Members) == 1 && t.Members[0].Name != "" && slices.ContainsFunc(r.typedefs, linux.IsGuard) {
			bound, err := b.bind(t, c)
			return typetag.Apply(bound, typetag.AsBare), err
		}
	case *btf.Pointer:
		// File systems keep names as unsigned char.
		if c.reads() && c.kernel && from.Member == "name" && isByte(btf.UnderlyingType(t.Target)) {
			return typetag.ApplyNumbers(voidPointer(), typetag.AsString, b.limits.String), nil
		}
		if c.reads() && isStrings(t) {
			switch from.Member {
			case "argv", "__argv":
				return typetag.ApplyNumbers(voidPointer(), typetag.AsArgv, b.limits.String), nil
			case "envp", "__envp":
				// An environment is long, and full of secrets.
				return voidPointer(), nil
			}
		}
	}
	return b.bind(r.t, c)
}

func isStrings(t *btf.Pointer) bool {
	inner, ok := btf.UnderlyingType(t.Target).(*btf.Pointer)
	return ok && ctypes.IsChar(inner.Target)
}

// locator returns the verb for a tracepoint's dynamic field, and "" for any other type.
func locator(t btf.Type) typetag.Verb {
	if typedef, ok := t.(*btf.Typedef); ok {
		switch typedef.Name {
		case typetag.DataLocTypedef:
			return typetag.AsDataLoc
		case typetag.RelLocTypedef:
			return typetag.AsRelLoc
		}
	}
	return ""
}

func voidPointer() btf.Type { return &btf.Pointer{Target: &btf.Void{}} }

// bind binds a C type.
func (b *Binder) bind(t btf.Type, c context) (btf.Type, error) {
	r, err := b.resolve(t)
	if err != nil {
		return nil, err
	}
	c.kernel = c.kernel || r.kernel
	key := binding{r.t, c}
	if bound, done := b.bound[key]; done {
		return bound, nil
	}
	if b.nesting >= decode.MaxNesting/2 {
		return nil, decode.ErrNesting
	}
	b.nesting++
	defer func() { b.nesting-- }()

	var bound btf.Type
	switch t := r.t.(type) {
	case *btf.Int, *btf.Enum, *btf.Float:
		return t, nil
	case *btf.Pointer:
		bound, err = b.pointer(t, c)
	case *btf.Array:
		c.last = false
		bound, err = b.element(t.Type, c)
		bound = arrayOf(bound, t.Nelems)
	case *btf.Struct:
		bound, err = b.structure(t, c)
	case *btf.Union:
		c.overlaid, c.last = true, false
		union := &btf.Union{Name: t.Name, Size: t.Size}
		union.Members, err = b.members(t.Members, t.Name, c, false)
		bound = union
	default:
		bound = &btf.Void{}
	}
	if err != nil {
		return nil, err
	}
	b.bound[key] = bound
	return bound, nil
}

func (b *Binder) pointer(t *btf.Pointer, c context) (btf.Type, error) {
	if !c.out {
		return voidPointer(), nil
	}
	// A type that this kernel lacks leaves a pointer that cannot be followed.
	target, _ := b.resolve(t.Target)
	if _, isFunction := target.t.(*btf.FuncProto); isFunction {
		return &btf.Pointer{Target: &btf.FuncProto{Return: &btf.Void{}}}, nil
	}
	if c.reads() && ctypes.IsChar(target.t) {
		return typetag.ApplyNumbers(voidPointer(), typetag.AsString, b.limits.String), nil
	}
	if c.reads() && b.isGoMap(target.t, c) {
		c.depth++
	}
	// A pointer to one byte nearly always means many.
	if size, err := btf.Sizeof(target.t); err != nil || size == 0 || isByte(target.t) || !c.reads() || c.depth == 0 {
		return voidPointer(), nil //nolint:nilerr // what has no size is not followed
	}
	inner := c.inner()
	inner.depth, inner.kernel, inner.nested, inner.followed, inner.last = c.depth-1, c.kernel || target.kernel, c.nested, true, true
	bound, err := b.element(t.Target, inner)
	if s, isStruct := target.t.(*btf.Struct); isStruct && inner.kernel && !isIdentified(s, inner) {
		return typetag.Apply(&btf.Pointer{Target: bound}, typetag.AsObject, runtime.GOARCH), err
	}
	return &btf.Pointer{Target: bound}, err
}

// element binds what an array holds or a pointer leads to, for which some typedefs matter.
func (b *Binder) element(t btf.Type, c context) (btf.Type, error) {
	if r, _ := b.resolve(t); slices.Contains(r.typedefs, "sigset_t") || isBigEndian(r.typedefs) {
		return b.member(t, linux.Source{}, c)
	}
	return b.bind(t, c)
}

func isByte(t btf.Type) bool {
	integer, ok := t.(*btf.Int)
	return ok && integer.Size == 1 && integer.Encoding != btf.Bool
}

func (b *Binder) structure(t *btf.Struct, c context) (btf.Type, error) {
	known := knownAs(t, c)
	indirects, err := b.indirectsOf(t, known, c)
	if err != nil {
		return nil, err
	}
	bound := &btf.Struct{Name: t.Name, Size: t.Size}
	own, inner := t.Members, c
	switch {
	case known == linux.KnownSocket && c.brief:
		own, inner.brief = append([]btf.Member{{Name: "common", Type: socketCommon(t)}}, socketHealth(t)...), false
		if t.Name == "sock_common" {
			own = t.Members
		}
	case known != "" && !isRow(known):
		inner.brief = false
	case len(indirects) > 0 && c.brief && (c.kernel || !isRow(known)):
		own = nil
	case len(indirects) > 0 && !isRow(known):
		inner.indirects = false // a string's own members would only repeat it
		if _, isMap := b.mapOf(t, c); isMap {
			inner.depth = 0
		}
	}
	if bound.Members, err = b.members(own, t.Name, inner, false); err != nil {
		return nil, err
	}
	var result btf.Type = bound
	if isFixed := known == linux.KnownSocket || known == linux.KnownAddress || known == linux.KnownInet6; c.brief && !isFixed && !isRow(known) || c.brief && own == nil {
		lists := slices.DeleteFunc(slices.Clone(bound.Members), func(m btf.Member) bool { return m.Name != "@" })
		kept, partial := briefMembers(bound.Members, known)
		if bound.Members = append(kept, lists...); partial || len(own) < len(t.Members) {
			result = typetag.Apply(bound, typetag.AsPartial)
		}
	}
	if bound.Members = append(bound.Members, indirects...); c.brief && c.last && known != linux.KnownAddress {
		bound.Size = usedSize(t.Size, bound.Members)
	}
	if known == "" || c.muted {
		return result, nil
	}
	return typetag.Apply(result, typetag.AsKnown, known), nil
}

// indirectsOf returns the indirect captures that read what a struct means.
func (b *Binder) indirectsOf(t *btf.Struct, known string, c context) ([]btf.Member, error) {
	switch {
	case !c.indirects || c.overlaid || c.muted:
		return nil, nil
	case isRow(known):
		return b.rowIndirects(t, linux.RowOf(t.Name), c)
	case c.kernel || c.payloads && t.Name == "iovec":
		return b.payloadIndirect(t, c), nil
	}
	return b.programIndirects(t, c)
}

// members binds the members of a struct or union, or the arguments of a site.
func (b *Binder) members(members []btf.Member, owner string, c context, arguments bool) ([]btf.Member, error) {
	c, syscall := c.beyondArguments()
	bound := make([]btf.Member, 0, len(members))
	var indirects []btf.Member
	for i, member := range members {
		if base, _, isVirtual := hidden.AsBase(member); isVirtual {
			bound = append(bound, btf.Member{Name: base.TypeName(), Type: typetag.Apply(&btf.Void{}, typetag.AsAbsent, "virtual base")})
			continue
		} else if hidden.Is(member) {
			continue
		}
		inner := c
		inner.last = false
		inner.muted = carriesMeaning(owner, member)
		var t btf.Type
		var err error
		if c.reads() && i+1 < len(members) {
			t, err = b.counted(member, members[i+1], owner, c, arguments)
		}
		if c.reads() && c.indirects && i+1 < len(members) && t == nil && err == nil {
			var list []btf.Member
			list, err = b.listIndirect(member, members[i+1], owner, inner)
			indirects = append(indirects, list...)
		}
		if member.Name == "_M_str" && c.reads() && i > 0 { // a string_view's, which no NUL ends
			t = typetag.ApplyNumbers(voidPointer(), typetag.AsCounted, b.limits.String, int(members[i-1].Offset.Bytes())-int(member.Offset.Bytes()), 8)
		}
		if t == nil && err == nil {
			t, err = b.named(member, linux.Source{Owner: owner, Member: member.Name, Syscall: syscall}, inner)
		}
		if err != nil {
			return nil, err
		}
		bound = append(bound, btf.Member{Name: member.Name, Type: t, Offset: member.Offset, BitfieldSize: member.BitfieldSize})
	}
	return append(bound, indirects...), nil
}

// named binds one member. The members of an anonymous one count as its owner's.
func (b *Binder) named(member btf.Member, from linux.Source, c context) (btf.Type, error) {
	owner := from.Owner
	if member.Name != "" || owner == "" {
		return b.member(member.Type, from, c)
	}
	// The copy takes its owner's name. It is made once each time the owner is bound.
	switch t := btf.UnderlyingType(member.Type).(type) {
	case *btf.Struct:
		members, err := b.nestedMembers(t.Members, owner, c)
		return &btf.Struct{Name: owner, Size: t.Size, Members: members}, err
	case *btf.Union:
		return b.bind(&btf.Union{Name: owner, Size: t.Size, Members: t.Members}, c)
	}
	return b.bind(member.Type, c)
}

func (b *Binder) nestedMembers(members []btf.Member, owner string, c context) ([]btf.Member, error) {
	if b.nesting >= decode.MaxNesting/2 {
		return nil, decode.ErrNesting
	}
	b.nesting++
	defer func() { b.nesting-- }()
	return b.members(members, owner, c, false)
}

// counted binds a pointer whose length is in the member after it, and returns nil for any other.
func (b *Binder) counted(member, next btf.Member, owner string, c context, arguments bool) (btf.Type, error) {
	pointer, isPointer := btf.UnderlyingType(member.Type).(*btf.Pointer)
	count, isCount := btf.UnderlyingType(next.Type).(*btf.Int)
	if _, inMemory := typetag.InMemory(member.Type); inMemory || !isPointer || !isCount || count.Size > 8 || next.BitfieldSize != 0 || !linux.IsCountName(next.Name) {
		return nil, nil
	}
	target, err := b.resolve(pointer.Target)
	if err != nil {
		return nil, nil //nolint:nilerr // it is then a plain pointer
	}
	distance := int(next.Offset.Bytes()) - int(member.Offset.Bytes())
	if s, ok := target.t.(*btf.Struct); ok && knownAs(s, c) == linux.KnownAddress && c.depth > 0 {
		bound, err := b.pointer(pointer, c)
		return typetag.ApplyNumbers(bound, typetag.AsCounted, linux.LongestAddress, distance, int(count.Size)), err
	}
	_, isVoid := target.t.(*btf.Void)
	if !isVoid && !isByte(target.t) || !linux.IsBufferName(member.Name) || !arguments && c.kernel {
		return nil, nil
	}
	// The kernel's buffers that are not const are there to be filled, and hold nothing yet.
	if c.kernel && !target.constant && !linux.IsWriter(owner) {
		return voidPointer(), nil
	}
	return typetag.ApplyNumbers(voidPointer(), typetag.AsCounted, b.limits.String, distance, int(count.Size)), nil
}
