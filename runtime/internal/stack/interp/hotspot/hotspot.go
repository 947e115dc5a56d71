// Package hotspot holds all that user space knows of the HotSpot JVM: its layout, the
// names of its frames, its threads and its locks. stack_hotspot.h is its other half.
package hotspot

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

const language = "java"

// runtime gives each file one build, which keeps what it has learnt.
type runtime struct {
	mu     sync.Mutex
	builds map[library]*build
}

// A library is what a libjvm.so says of itself before it runs.
type library struct {
	buildID string
	size    uint64
	code    interp.Span
	roots   roots
}

type build struct {
	library
	learnt atomic.Pointer[knowledge]
}

type knowledge struct {
	Layout
	tables
	version uint64
	// unknown says what the build is, if its frames cannot be read.
	unknown string
}

// New returns the runtime for one run.
func New() interp.Runtime { return &runtime{builds: map[library]*build{}} }

func (*runtime) Language() string { return language }

func (*runtime) Suspects(file string) bool { return path.Base(file) == "libjvm.so" }

func (*runtime) IsLoop(f *event.Frame) bool {
	return strings.HasPrefix(f.Symbol, "JavaCalls::call_helper")
}

func (r *runtime) Recognize(file *elffile.File) interp.Build {
	symbols := file.Exports("gHotSpotVM", "JNI_CreateJavaVM")
	code, shift := interp.CodeAround(file, symbols["JNI_CreateJavaVM"].Start)
	found, hasRoots := findRoots(symbols, shift)
	if !hasRoots || code.End == 0 {
		return nil
	}
	key := library{file.BuildID, file.Size(), code, found}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.builds[key] == nil {
		r.builds[key] = &build{library: key}
	}
	return r.builds[key]
}

// Learn reads a process, since the library's constructors fill in its tables.
func (b *build) Learn(memory *proc.Memory, base uint64) bool {
	if b.learnt.Load() != nil {
		return true
	}
	// Only a reading that follows the making of the code cache is sure to follow the constructors.
	early := finder{tables: b.roots.read(memory, base)}
	heaps := early.variable("CodeCache::_heaps", "CodeCache::_heap")
	if early.lacking != "" || memory.Pointer(base+heaps) == 0 {
		return false
	}
	memory.Forget()
	k := &knowledge{tables: b.roots.read(memory, base)}
	k.version = memory.Number(base+k.variables["Abstract_VM_Version::_vm_major_version"], 4)
	var err error
	if k.Layout, err = k.layout(k.version); memory.Err() != nil {
		return false
	} else if err != nil {
		k.unknown = fmt.Sprintf("%v, and ktrace knows the JVMs of Java 17, 21 and 25", err)
	}
	b.learnt.Store(k)
	return true
}

func (b *build) Unknown() string {
	if k := b.learnt.Load(); k != nil {
		return k.unknown
	}
	return ""
}

func (b *build) ForProbes() interp.Description {
	return interp.Describe(b.code, b.size, b.learnt.Load().Layout)
}

// The parts of a method.
const (
	partClass = iota
	partName
	partFile
	partLines
)

func (b *build) AppendFrames(frames []event.Frame, id uint64, bytecode int, lookup interp.Lookup) []event.Frame {
	method := lookup(id)
	class, name := modifiedUTF8(method.Parts[partClass].Text()), modifiedUTF8(method.Parts[partName].Text())
	if class == "" || name == "" {
		return append(frames, event.Frame{Language: language, Symbol: interp.Unknown})
	}
	// The JVM makes a class for each lambda and method handle, and leaves those out of its own traces. Their names end in an address.
	class, _, isHidden := strings.Cut(strings.ReplaceAll(class, "/", "."), "+0x")
	frame := event.Frame{
		Language: language, Symbol: class + "." + name, File: modifiedUTF8(method.Parts[partFile].Text()),
		Glue: isHidden || strings.HasPrefix(class, "java.lang.invoke.") && strings.HasSuffix(class, "$Holder"),
	}
	if bytecode != interp.NoPosition {
		frame.Line = lineOf(stream{method.Parts[partLines].Data, b.learnt.Load().ExcludedBytes}, bytecode)
	}
	return append(frames, frame)
}
