// Package capture binds a type of an object to the running kernel and to one site.
//
// Kernel types are filled in, pointers past the chosen depth are pruned, and what is known about
// a value's meaning is written as type tags. The result is BTF again, from which package decode
// makes both the capture program and the reader of its output.
package capture

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// Limits bound what out captures.
type Limits struct {
	// Depth is how many levels of pointers are followed.
	Depth int
	// String is the longest string, with its NUL.
	String int
}

// Site is the place that a record comes from.
type Site struct {
	// Name is the probe's full name, and Func its function, if it has one.
	Name string
	Kind probe.Kind
	Func string
	// Signature is called only for a record that holds args or retval. It may be nil.
	Signature func() (*probe.Signature, error)
}

// signature returns an empty signature for a site without types: one such
// function among the thousands of a wildcard is no reason to refuse them all.
func (s Site) signature() *probe.Signature {
	if s.Signature != nil {
		if signature, err := s.Signature(); err == nil && signature != nil {
			return signature
		}
	}
	return &probe.Signature{User: s.Kind.Traits().User}
}

// Binder makes the plans of one object. Plans share the types that they have
// in common, so a thousand sites cost little more than one.
type Binder struct {
	object *object.Object
	kernel object.Types
	limits Limits
	brief  bool

	cTypes  *btf.Spec // Manifest.Types, read when first needed
	bound   map[binding]btf.Type
	nesting int
	planner *decode.Planner
}

// NewBinder returns a binder for an object that runs on the given kernel.
func NewBinder(o *object.Object, kernel object.Types, limits Limits) *Binder {
	limits.Depth = min(max(limits.Depth, 0), decode.MaxDepth)
	limits.String = min(max(limits.String, 1), wire.MaxRead-1)
	return &Binder{object: o, kernel: kernel, limits: limits, bound: map[binding]btf.Type{}, planner: decode.NewPlanner(linux.Catalog{})}
}

// Brief makes the plans from now on capture only what the brief view shows.
func (b *Binder) Brief() { b.brief = true }

// PlanOf returns the plan of a type as an object's BTF would have it. Its
// tags must need neither a manifest nor a site.
func PlanOf(t btf.Type) (*decode.Plan, error) {
	b := NewBinder(&object.Object{Manifest: &object.Manifest{}}, nil, Limits{})
	return b.plan(b.value(t, field{}))
}

func (b *Binder) plan(bound btf.Type, err error) (*decode.Plan, error) {
	if err != nil {
		return nil, err
	}
	return b.planner.Plan(bound)
}

// field is where in a record a value stands.
type field struct {
	object.Field
	site Site
	out  bool
	// located is set if the value is read by a capture plan even outside out.
	located bool
}

// Record returns the plan of a record at a site: a struct with a member for each field.
func (b *Binder) Record(record *object.Record, site Site) (*decode.Plan, error) {
	var layout *btf.Struct
	err := b.object.Spec.Types.TypeByName(record.Type, &layout)
	if err != nil {
		return nil, fmt.Errorf("the layout of its record: %w", err)
	}
	root := &btf.Struct{Size: layout.Size}
	for _, member := range layout.Members {
		if member.Offset.Bytes() < wire.HeaderSize || isPadding(member) || record.Call && member.Name == object.CallMember {
			continue
		}
		f := field{site: site, out: record.Action == object.Out}
		if n := len(root.Members); n < len(record.Fields) {
			f.Field = record.Fields[n]
		}
		if member.Type, err = b.value(member.Type, f); err != nil {
			return nil, err
		}
		member.Name = label(f.Name, root.Members)
		root.Members = append(root.Members, member)
	}
	return b.planner.Plan(root)
}

func isPadding(member btf.Member) bool {
	digits, ok := strings.CutPrefix(member.Name, "pad")
	return ok && strings.Trim(digits, "_0123456789") == ""
}

// label puts a field's name on one line, and makes it differ from those before it.
func label(name string, before []btf.Member) string {
	name = strings.Join(strings.Fields(strings.ReplaceAll(name, "\x00", " ")), " ")
	if name == "" || slices.ContainsFunc(before, func(m btf.Member) bool { return m.Name == name }) {
		name += "#" + strconv.Itoa(len(before)+1)
	}
	return name
}

// Map returns the plans of a map's key and value. Either is of kind Void if
// the map has no keys, or is an aggregate.
func (b *Binder) Map(m *object.Map) (key, value *decode.Plan, err error) {
	spec := b.object.Spec.Maps[m.Symbol]
	if spec == nil {
		return nil, nil, fmt.Errorf("the object has no map %s", m.Symbol)
	}
	part := func(name string, wanted bool) (*decode.Plan, error) {
		if !wanted {
			return b.planner.Plan(&btf.Void{})
		}
		for _, holder := range []btf.Type{spec.Key, spec.Value} {
			if member, ok := ctypes.FindMember(holder, name); ok {
				return b.plan(b.value(member.Type, field{}))
			}
		}
		return nil, fmt.Errorf("the object does not describe its %s", name)
	}
	if key, err = part("key", m.Keyed); err != nil {
		return nil, nil, err
	}
	value, err = part("value", m.Aggregate == object.Plain)
	return key, value, err
}

// value binds a type of the language, which the object's BTF describes.
func (b *Binder) value(t btf.Type, f field) (btf.Type, error) {
	switch t := t.(type) {
	case *btf.Typedef:
		if tag, ok := typetag.Parse(t.Name); ok {
			return b.tagged(t.Type, tag, f)
		}
		return b.value(t.Type, f)
	case *btf.Const:
		return b.value(t.Type, f)
	case *btf.Volatile:
		return b.value(t.Type, f)
	case *btf.Array:
		element, err := b.value(t.Type, field{site: f.site, out: f.out})
		return arrayOf(element, t.Nelems), err
	case *btf.Struct:
		return b.parts(t, f)
	}
	return b.fieldOf(t, f, context{})
}

// parts binds a tuple, or one of the language's records.
func (b *Binder) parts(t btf.Type, f field) (btf.Type, error) {
	size, err := btf.Sizeof(t)
	if err != nil {
		return nil, err
	}
	bound := &btf.Struct{Size: uint32(size)}
	for _, member := range ctypes.Members(t) {
		if isPadding(member) {
			continue
		}
		if member.Type, err = b.value(member.Type, field{site: f.site, out: f.out}); err != nil {
			return nil, err
		}
		member.Name = strings.TrimPrefix(member.Name, "f_")
		bound.Members = append(bound.Members, member)
	}
	return bound, nil
}

func (b *Binder) tagged(stored btf.Type, tag typetag.Tag, f field) (btf.Type, error) {
	size, err := btf.Sizeof(stored)
	if err != nil {
		return nil, err
	}
	switch tag.Kind {
	case typetag.Tuple:
		parts, err := b.parts(stored, f)
		return typetag.Apply(parts, typetag.AsTuple), err
	case typetag.Fields:
		return b.parts(stored, f)
	case typetag.Args:
		return b.args(f, f.site.signature())
	case typetag.Locals:
		return b.args(f, cmp.Or(f.site.signature().Locals, &probe.Signature{}))
	case typetag.Retval:
		signature := f.site.signature()
		f.Owner, f.Member = ownerRetval, ""
		if signature.Results != nil {
			return b.results(f, signature.Results)
		}
		if signature.Raw && signature.Registers != nil { // a Go function may have no result, or several
			return typetag.Apply(&btf.Int{Name: "u64", Size: 8}, typetag.AsStyle, linux.StyleRegister), nil
		}
		if signature.Return == nil {
			return typetag.Apply(&btf.Int{Name: "u64", Size: 8}, typetag.AsStyle, linux.Guessed+linux.StyleAddress), nil
		}
		return b.fieldOf(signature.Return, f, context{kernel: !signature.User})
	case typetag.Type, typetag.At:
		t, err := b.cType(tag.Number)
		if err != nil {
			return nil, err
		}
		if tag.Kind == typetag.At {
			f.located = true
			target, err := b.fieldOf(t, f, context{})
			return typetag.Apply(&btf.Pointer{Target: target}, typetag.AsAt), err
		}
		bound, err := b.fieldOf(t, f, context{})
		if natural, _ := btf.Sizeof(bound); err == nil && natural != size { // an unsized type has no room
			bound = typetag.ApplyNumbers(bound, typetag.AsSize, size)
		}
		return bound, err
	}
	var text string
	if texts := b.object.Manifest.Texts; tag.Kind.HasText() {
		if tag.Number >= len(texts) {
			return nil, fmt.Errorf("the manifest has no text %d", tag.Number)
		}
		text, _, _ = strings.Cut(texts[tag.Number], "\x00")
	}
	return typetag.Apply(arrayOf(byteType(), uint32(size)), typetag.AsTagged, tag.String(), text), nil
}

// fieldOf binds the C type of a whole field, with what its origin says about its meaning.
func (b *Binder) fieldOf(t btf.Type, f field, c context) (btf.Type, error) {
	c = b.contextOf(f, c.kernel)
	from := linux.Source{Owner: strings.TrimPrefix(f.Owner, "struct "), Member: f.Member}
	switch {
	case f.Owner == ownerArgs:
		from.Owner, from.Kernel = siteOwner(f.site), !f.site.Kind.Traits().User
	case f.Owner == ownerRetval || f.Owner == "" && f.Name == ownerRetval:
		from = linux.Source{Owner: siteOwner(f.site), Member: ownerRetval, Kernel: !f.site.Kind.Traits().User}
	case f.Owner != "" && f.out && b.kernel != nil:
		_, err := b.kernel.Type("struct", from.Owner)
		from.Kernel = err == nil
	case f.Owner == "" && !words.Has("res result", f.Name):
		// A value that was kept in a variable or a map gets its meaning back from
		// the name that the script gives it, unless that is as good for a plain number.
		traits := f.site.Kind.Traits()
		from = linux.Source{Owner: siteOwner(f.site), Member: f.Name, Kernel: !traits.User && traits.Shape != probe.None}
	}
	from.Syscall = isSyscall(f.site) && from.Owner == siteOwner(f.site)
	bound, err := b.member(t, from, c)
	if err != nil {
		return nil, err
	}
	bound = mayBeCode(bound, t, f)
	if f.out && f.Owner == ownerArgs && f.site.Kind == probe.Tracepoint {
		if format := formatOf(f.site.signature(), f.Member); format != nil && !format.NeedsRecord() {
			bound = withFormat(bound, format)
		}
	}
	return bound, nil
}

func (b *Binder) contextOf(f field, kernel bool) context {
	c := context{kernel: kernel, indirects: f.out || f.located, payloads: linux.IsWriter(siteOwner(f.site))}
	if f.out {
		c.out, c.depth, c.brief = true, b.limits.Depth, b.brief && !strings.HasPrefix(f.Name, "*")
	}
	return c
}

// mayBeCode tags a void * or a word that a kernel's site gives to out.
func mayBeCode(bound, t btf.Type, f field) btf.Type {
	integer, isInteger := btf.As[*btf.Int](t)
	pointer, isPointer := btf.As[*btf.Pointer](t)
	isPointer = isPointer && isVoid(pointer.Target)
	// In the object, a pointer to a kernel's struct is a bare word too.
	if followed, is := btf.As[*btf.Pointer](bound); is && !isVoid(followed.Target) {
		return bound
	}
	plain := !strings.HasPrefix(bound.TypeName(), "@") || strings.HasPrefix(bound.TypeName(), "@"+string(typetag.AsStyle))
	if traits := f.site.Kind.Traits(); !f.out || !plain || traits.User || strings.Contains(f.site.Name, ":syscalls:") ||
		!isPointer && (!isInteger || integer.Size != 8 || integer.Encoding == btf.Signed) {
		return bound
	}
	return typetag.Apply(bound, typetag.AsCode, runtime.GOARCH)
}

func isVoid(t btf.Type) bool {
	_, is := btf.As[*btf.Void](t)
	return is
}

// args binds the arguments of a site, or its locals.
func (b *Binder) args(f field, signature *probe.Signature) (btf.Type, error) {
	if signature.Args == nil {
		return typetag.Apply(&btf.Void{}, typetag.AsAbsent, "no types"), nil
	}
	values, err := b.values(f, signature)
	if err == nil && signature.Raw && f.site.Kind != probe.USDT {
		for i := range values.Members {
			values.Members[i].Type = typetag.Apply(values.Members[i].Type, typetag.AsStyle, linux.Guessed+linux.StyleAddress)
		}
	}
	if err == nil && signature.Raw {
		values.Members = append(values.Members, btf.Member{Name: "raw", Type: typetag.Apply(&btf.Void{}, typetag.AsAbsent, "no types")})
	}
	return typetag.Apply(&btf.Pointer{Target: values}, typetag.AsArgs), err
}

// results binds the address of a function's results: one is itself, and several are a tuple.
func (b *Binder) results(f field, results *probe.Signature) (btf.Type, error) {
	values, err := b.values(f, results)
	if err != nil {
		return nil, err
	}
	values.Members = slices.DeleteFunc(values.Members, func(m btf.Member) bool { return m.Name == "@" })
	slices.SortFunc(values.Members, func(a, b btf.Member) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
	switch {
	case len(values.Members) > 1:
		return typetag.Apply(&btf.Pointer{Target: typetag.Apply(values, typetag.AsTuple)}, typetag.AsAt), nil
	case len(results.Unavailable) > 0:
		return values.Members[0].Type, nil
	}
	return typetag.Apply(&btf.Pointer{Target: values.Members[0].Type}, typetag.AsAt), nil
}

// values binds the members of a signature's area.
func (b *Binder) values(f field, signature *probe.Signature) (*btf.Struct, error) {
	f.located = true
	c := b.contextOf(f, !signature.User)
	isPlumbing := func(m btf.Member) bool { return f.site.Kind == probe.Tracepoint && isTracepointPlumbing(m.Name) }
	members := slices.DeleteFunc(slices.Clone(signature.Args.Members), isPlumbing)
	owner := siteOwner(f.site)
	for i, member := range members {
		if _, isPointer := btf.UnderlyingType(member.Type).(*btf.Pointer); isPointer && c.kernel && !f.site.Kind.Traits().Returns && linux.IsUnfilled(owner, member.Name) {
			members[i].Type = voidPointer()
		}
	}
	if f.site.Kind.Traits().Returns {
		forgetConsumed(members, signature)
	}
	arguments := c
	arguments.syscall = isSyscall(f.site)
	bound, err := b.members(members, owner, arguments, true)
	if err != nil {
		return nil, err
	}
	for i, member := range members {
		bound[i].Type = mayBeCode(bound[i].Type, member.Type, f)
		if format := formatOf(signature, member.Name); format != nil && f.out {
			bound[i].Type = withFormat(bound[i].Type, format)
		}
	}
	if f.out && c.kernel && !arguments.syscall && strings.Contains(owner, "sockopt") {
		bound = b.socketOptions(bound, owner)
	}
	if c.indirects && f.out && strings.HasPrefix(f.site.Name, "tracepoint:"+probe.SyscallCategory+":") {
		indirects, err := syscallArguments{b, owner, signature.Args.Members, c}.indirects()
		if err != nil {
			return nil, err
		}
		bound = append(bound, indirects...)
	}
	// Only the part of the argument area that is in use is captured.
	args := &btf.Struct{Members: bound}
	for _, member := range members {
		size, _ := btf.Sizeof(member.Type) // a dynamic field has no size but its locator's
		if locator(member.Type) != "" {
			size = 4
		}
		args.Size = max(args.Size, member.Offset.Bytes()+uint32(size))
	}
	for _, name := range slices.Sorted(maps.Keys(signature.Unavailable)) {
		if !isPlumbing(btf.Member{Name: name}) {
			why := "unavailable"
			if strings.HasPrefix(signature.Unavailable[name], location.OptimisedOut) {
				why = "optimised out"
			}
			args.Members = append(args.Members, btf.Member{Name: name, Type: typetag.Apply(&btf.Void{}, typetag.AsAbsent, why)})
		}
	}
	if f.site.Kind != probe.Tracepoint {
		slices.SortStableFunc(args.Members, func(a, b btf.Member) int { return signature.Position(a.Name) - signature.Position(b.Name) })
	}
	return args, nil
}

// forgetConsumed leaves as addresses the objects that a function may have freed, and of which its entry has kept no copy.
func forgetConsumed(members []btf.Member, signature *probe.Signature) {
	consumed := signature.Consumed()
	for i, member := range members {
		if slices.IndexFunc(consumed, func(m btf.Member) bool { return m.Name == member.Name }) >= probe.MaxConsumed {
			members[i].Type = voidPointer()
		}
	}
}

// isTracepointPlumbing reports whether a field is one that the kernel adds to
// those declared. Since 6.18 it adds __NAME_val to system calls, for its own
// copy of a string, which is not filled in for BPF.
func isTracepointPlumbing(name string) bool {
	return strings.HasPrefix(name, "common_") || name == probe.SyscallNumberField ||
		strings.HasPrefix(name, "__") && strings.HasSuffix(name, "_val")
}

// cType returns C type n of the manifest.
func (b *Binder) cType(n int) (btf.Type, error) {
	if b.cTypes == nil {
		if len(b.object.Manifest.Types) == 0 {
			return nil, errors.New("the manifest has no C types")
		}
		spec, err := btf.LoadSpecFromReader(bytes.NewReader(b.object.Manifest.Types))
		if err != nil {
			return nil, fmt.Errorf("the manifest's C types: %w", err)
		}
		b.cTypes = spec
	}
	var typedef *btf.Typedef
	if err := b.cTypes.TypeByName(object.TypeName(n), &typedef); err != nil {
		return nil, fmt.Errorf("the manifest's C types: %w", err)
	}
	return typedef.Type, nil
}

func byteType() btf.Type { return &btf.Int{Name: "u8", Size: 1} }

func arrayOf(element btf.Type, length uint32) btf.Type {
	return &btf.Array{Index: &btf.Int{Name: "u32", Size: 4}, Type: element, Nelems: length}
}

// The owners in an object.Field that are no struct.
const (
	ownerArgs   = "args"
	ownerRetval = "retval"
)

// isSyscall reports whether a site's arguments and result are those of a system call.
func isSyscall(site Site) bool {
	return syscallSite().MatchString(site.Name)
}

var syscallSite = lazy.Regexp(`^tracepoint:(raw_)?syscalls:|^rawtracepoint:(\w+:)?sys_(enter|exit)$|:(__x64_sys|__arm64_sys|__do_sys|__sys|ksys)_`)

// siteOwner returns a site's function or tracepoint. A system call has its bare name.
func siteOwner(site Site) string {
	name := site.Func
	if name == "" {
		name = site.Name[strings.LastIndexByte(site.Name, ':')+1:]
	}
	for _, prefix := range []string{"sys_enter_", "sys_exit_", "__sys_", "__do_sys_", "ksys_"} {
		if call, ok := strings.CutPrefix(name, prefix); ok {
			return call
		}
	}
	return name
}
