// Package ktypes answers questions about the running kernel's types: its
// structs and enums, and the prototypes of its functions.
//
// The BPF library takes longer to index the kernel's BTF than the rest of a
// short run takes. So names and offsets come from the raw bytes, and a type is
// decoded from them when it is asked for. A test holds the result to the library's.
package ktypes

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

const btfDir = "/sys/kernel/btf"

// Core is the name that the kernel's own image has among the modules.
const Core = "vmlinux"

// ErrNoBTF says that the kernel does not describe its types.
var ErrNoBTF = errors.New("this kernel has no BTF (" + btfDir + "/vmlinux is missing), so its types are unknown: " +
	"use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of the main distributions are")

// Kernel is the running kernel's types. It reads nothing until it is asked, and is safe for concurrent use.
type Kernel struct {
	cache     *btf.Cache
	cacheTurn sync.Mutex

	decoder decoder
	modules func() []*rawBTF

	// awaited holds the modules that are not loaded, and that a probe waits for.
	awaited atomic.Pointer[[]*rawBTF]
}

// New returns the types of the running kernel.
func New() *Kernel {
	k := &Kernel{cache: btf.NewCache()}
	k.modules = sync.OnceValue(k.readModules)
	return k
}

// readCore is shared by every Kernel, as the core's BTF never changes.
var readCore = sync.OnceValues(func() (*rawBTF, error) {
	raw, err := readRaw(Core, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoBTF
	}
	return raw, err
})

// readFile maps a file for good where the kernel allows it (the core's, from 6.16): sysfs reads a page at a time.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE); err == nil {
		return data, nil
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}

func readRaw(module string, base *rawBTF) (*rawBTF, error) {
	data, err := readFile(filepath.Join(btfDir, module))
	if err != nil {
		return nil, err
	}
	raw, err := parseRaw(module, data, base)
	if err != nil {
		return nil, fmt.Errorf("the BTF of %s is damaged: %w", module, err)
	}
	return raw, nil
}

// readModules leaves out a module that cannot be read, as it may just have been unloaded.
func (k *Kernel) readModules() []*rawBTF {
	core, err := readCore()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(btfDir)
	var modules []*rawBTF
	for _, entry := range entries {
		if entry.Name() == Core {
			continue
		}
		if raw, err := readRaw(entry.Name(), core); err == nil {
			modules = append(modules, raw)
		}
	}
	return modules
}

// each yields the core kernel's BTF and then, if the caller goes on, that of each module.
func (k *Kernel) each(yield func(*rawBTF) bool) {
	core, err := readCore()
	if err != nil || !yield(core) {
		return
	}
	modules := k.modules()
	if awaited := k.awaited.Load(); awaited != nil {
		modules = slices.Concat(modules, *awaited)
	}
	for _, module := range modules {
		if !yield(module) {
			return
		}
	}
}

// AddModule adds the types of a module that is not loaded, from the .BTF section of its file.
func (k *Kernel) AddModule(name string, section []byte) error {
	core, err := readCore()
	if err != nil {
		return err
	}
	raw, err := parseRaw(name, section, core)
	if err != nil {
		return fmt.Errorf("the BTF of %s is damaged: %w", name, err)
	}
	for {
		old, modules := k.awaited.Load(), []*rawBTF{raw}
		if old != nil {
			modules = append(modules, *old...)
		}
		if k.awaited.CompareAndSwap(old, &modules) {
			return nil
		}
	}
}

// Check returns ErrNoBTF, or another reason why the kernel's types cannot be read.
func (k *Kernel) Check() error {
	_, err := readCore()
	return err
}

// UseCache lends out the library's view of the BTF, which it needs to load a program onto a function or an
// iterator. Users take turns: the library decodes a module's types without the lock on the core's.
func (k *Kernel) UseCache(use func(*btf.Cache)) {
	k.cacheTurn.Lock()
	defer k.cacheTurn.Unlock()
	use(k.cache)
}

// InCore reports whether a type came from this Kernel, and is the core kernel's.
func (k *Kernel) InCore(t btf.Type) bool {
	owner := k.decoder.ownerOf(t)
	return owner != nil && owner.module == Core
}

// Layouts returns the types with these names, without what their pointers point to. That is all that a relocation needs.
func (k *Kernel) Layouts(names []string) (*btf.Spec, error) {
	if err := k.Check(); err != nil {
		return nil, err
	}
	var types []btf.Type
	shallow := decoder{opaque: true}
	for _, name := range names {
		raw, ids := k.lookup("", compositeKinds|1<<kindTypedef, name)
		for _, id := range ids {
			types = append(types, shallow.decode(raw, id))
		}
	}
	builder, err := btf.NewBuilder(types, nil)
	if err != nil {
		return nil, err
	}
	return builder.Spec()
}

func kindsNamed(kind string) kindSet {
	return map[string]kindSet{
		"struct": 1 << kindStruct, "union": 1 << kindUnion, "enum": enumKinds, "typedef": 1 << kindTypedef, KindVariable: 1 << kindVar,
	}[kind]
}

// lookup finds the types with a name in the first module that has any. A module of "" stands for all.
func (k *Kernel) lookup(module string, kinds kindSet, name string) (*rawBTF, []uint32) {
	for raw := range k.each {
		if module != "" && module != raw.module {
			continue
		}
		if ids := raw.find(kinds, name); len(ids) > 0 || module != "" {
			return raw, ids
		}
	}
	return nil, nil
}

// Type finds a struct, union, enum or typedef, in the core kernel or else in a
// module. The error wraps btf.ErrNotFound if there is none.
func (k *Kernel) Type(kind, name string) (btf.Type, error) {
	if err := k.Check(); err != nil {
		return nil, err
	}
	raw, ids := k.lookup("", kindsNamed(kind), name)
	if len(ids) == 0 {
		return nil, fmt.Errorf("%s %s: %w", kind, name, btf.ErrNotFound)
	}
	if kind == KindVariable {
		return k.decoder.decode(raw, raw.record(ids[0]).sizeOrType()), nil
	}
	return k.decoder.decode(raw, ids[0]), nil
}

// CoreTypedef is Type for a typedef, but spares the modules. It returns nil if there is none.
func (k *Kernel) CoreTypedef(name string) btf.Type {
	raw, ids := k.lookup(Core, 1<<kindTypedef, name)
	if len(ids) == 0 {
		return nil
	}
	return k.decoder.decode(raw, ids[0])
}

// Ambiguous reports whether the kernel has several types of this kind and name. Type returns the first.
func (k *Kernel) Ambiguous(kind, name string) bool {
	_, ids := k.lookup("", kindsNamed(kind), name)
	return len(ids) > 1
}

// Names yields the name of every struct, union, enum, typedef or enumerator. A name may come twice.
func (k *Kernel) Names(kind string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for raw := range k.each {
			names := raw.names(kindsNamed(kind))
			if kind == "enumerator" {
				names = raw.enumerators
			}
			for name := range names {
				if !yield(name) {
					return
				}
			}
		}
	}
}

// Enumerator finds the enum that has a constant, and the constant's value.
func (k *Kernel) Enumerator(name string) (*btf.Enum, uint64, bool) {
	for raw := range k.each {
		id, index := raw.enumWith(name)
		if enum, found := k.decoder.decode(raw, id).(*btf.Enum); found {
			return enum, enum.Values[index].Value, true
		}
	}
	return nil, 0, false
}

// Offset returns the byte offset of a struct's member, or of a member of that member, and so on.
func (k *Kernel) Offset(structName string, path ...string) (uint32, bool) {
	bits, found := k.BitOffset(structName, path...)
	return bits / 8, found
}

// BitOffset is Offset in bits.
func (k *Kernel) BitOffset(structName string, path ...string) (uint32, bool) {
	raw, ids := k.lookup(Core, compositeKinds, structName)
	for _, id := range ids {
		if bits, ok := raw.offset(id, path); ok {
			return bits, true
		}
	}
	return 0, false
}

// Size returns the size of a struct in bytes.
func (k *Kernel) Size(structName string) (uint32, bool) {
	raw, ids := k.lookup(Core, compositeKinds, structName)
	if len(ids) == 0 {
		return 0, false
	}
	return raw.record(ids[0]).sizeOrType(), true
}

// Prototypes counts the different prototypes that a module's BTF has under one name.
func (k *Kernel) Prototypes(module, name string) int {
	raw, ids := k.lookup(module, 1<<kindFunc, name)
	distinct := map[uint32]bool{}
	for _, id := range ids {
		distinct[raw.record(id).sizeOrType()] = true
	}
	return len(distinct)
}

// HasFunc reports whether the core kernel's BTF describes a function.
func (k *Kernel) HasFunc(name string) bool {
	_, found := k.FuncModule(Core, name)
	return found
}

// FuncID returns the id of a function in the core kernel's BTF, or 0.
func (k *Kernel) FuncID(name string) uint32 { return k.id(kindFunc, name) }

// StructID is FuncID for a struct.
func (k *Kernel) StructID(name string) uint32 { return k.id(kindStruct, name) }

func (k *Kernel) id(kind int, name string) uint32 {
	if _, ids := k.lookup(Core, 1<<kind, name); len(ids) > 0 {
		return ids[0]
	}
	return 0
}

// FuncModule returns the module whose BTF describes a function. It looks in all if module is "".
func (k *Kernel) FuncModule(module, name string) (string, bool) {
	raw, ids := k.lookup(module, 1<<kindFunc, name)
	if len(ids) == 0 {
		return "", false
	}
	return raw.module, true
}

// Prototype returns a function's type. It looks in all modules if module is "".
func (k *Kernel) Prototype(module, name string) (*btf.FuncProto, error) {
	if err := k.Check(); err != nil {
		return nil, err
	}
	raw, ids := k.lookup(module, 1<<kindFunc, name)
	if len(ids) == 0 {
		return nil, fmt.Errorf("function %s: %w", name, btf.ErrNotFound)
	}
	proto, ok := k.decoder.decode(raw, raw.record(ids[0]).sizeOrType()).(*btf.FuncProto)
	if !ok {
		return nil, fmt.Errorf("the BTF of function %s is no prototype", name)
	}
	return proto, nil
}

// Funcs yields the module and the name of each function that BTF describes.
func (k *Kernel) Funcs(yield func(module, name string) bool) {
	k.named(1 << kindFunc)(yield)
}

func (k *Kernel) named(kinds kindSet) iter.Seq2[string, string] {
	return func(yield func(module, name string) bool) {
		for raw := range k.each {
			for name := range raw.names(kinds) {
				if !yield(raw.module, name) {
					return
				}
			}
		}
	}
}
