package attach

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
)

// The relocations of the support code. These constants mirror bpf/cc/support/args.h.
const (
	relocationSite = iota + 2
	relocationStackPointer
	relocationInstructionPointer
	relocationResult
	relocationUserBase
	relocationReturnAddressSize
	relocationAreaRegisters
	relocationNoRecord
	relocationUserFlags
	relocationGoroutine
	relocationReturnAddress
	relocationTooDeep
	relocationSyscallExit
	relocationTagBits
	relocationRegister0 = 16

	// fieldBit marks a relocation that stands for the load after it.
	fieldBit = 1 << 31
	// fromCookie, in relocationSite, makes the program ask the kernel for its site.
	fromCookie = 1 << 63
)

// The relocations of the other headers, after those of the registers.
const (
	relocationShortcut = iota + 56
	relocationPreemptCount
	relocationToGroup
	relocationToQueue
	relocationFeedsOnOutput
	relocationConsumed0
	relocationConsumed1
	relocationPerfContext
)

// The sources of a location.
const (
	fromContext = iota
	fromSample
	fromMemory
	fromStack
	fromEntry
	fromTrampoline
	fromTrampolineResult
	fromSP
)

// A patch is a relocation's value, and the width of the load that goes with it.
type patch struct {
	value uint64
	width asm.Size
	// register names the one that the load reads, if any, and addend is added to what it has.
	register string
	addend   int32
}

func readFrom(source, offset, unusedBits int) patch {
	return constant(uint64(offset | source<<16 | unusedBits<<24))
}

func constant(value uint64) patch { return patch{value: value, width: asm.DWord} }

// A patcher works out the relocations of one program at one site.
type patcher struct {
	probes  *Probes
	site    *Site
	layout  layout
	program *object.Program
	stage   stage
}

func (f patcher) fill(number int) (patch, error) {
	if number < object.FirstRelocation {
		return f.reserved(number)
	}
	if number-object.FirstRelocation >= len(f.program.Relocations) {
		return patch{}, fmt.Errorf("the object is damaged: its manifest lacks relocation %d", number)
	}
	switch relocation := f.program.Relocations[number-object.FirstRelocation]; relocation.Kind {
	case object.RelocationArg:
		return f.argument(relocation.Index)
	case object.RelocationStackArg:
		if f.site.Narrow {
			return f.argument(relocation.Index)
		}
		return f.area(probe.AreaStackStart+relocation.Index*8, nil, 0)
	case object.RelocationMember:
		return f.member(relocation)
	case object.RelocationTypedMember:
		return f.typedMember(relocation.Name)
	case object.RelocationReturn:
		return f.reserved(relocationResult)
	case object.RelocationRegister:
		return f.scriptRegister(relocation.Name)
	case object.RelocationField, object.RelocationFieldData:
		return f.field(relocation)
	case object.RelocationUSDTForm, object.RelocationUSDTValue:
		return f.operand(relocation)
	case object.RelocationUserSymbol:
		return f.userSymbol(relocation.Name)
	case object.RelocationFile:
		return f.file(relocation.Name)
	case object.RelocationValue:
		return f.value(relocation)
	case object.RelocationGoroutineID:
		offset, err := f.probes.options.Finder.Programs().GoroutineID(f.site.Site)
		return constant(offset), err
	default:
		return patch{}, fmt.Errorf("the object has a relocation of kind %q, which this ktrace does not know: upgrade it", relocation.Kind)
	}
}

func (f patcher) reserved(number int) (patch, error) {
	arch := probe.Host()
	switch number {
	case object.RelocationContext:
		return constant(f.context()), nil
	case relocationShortcut:
		shortcut := f.site.shortcutAt(f.stage)
		return constant(shortcut.Passed | uint64(shortcut.Grown)<<8), nil
	case relocationTagBits:
		return constant(uint64(arch.TagBits)), nil
	case relocationSite:
		return constant(fromCookie), nil
	case relocationReturnAddressSize:
		return constant(uint64(f.returnAddressSize())), nil
	case relocationUserFlags:
		return constant(f.userFlags()), nil
	case relocationGoroutine:
		if f.layout != trampoline {
			return f.register(arch.Goroutine)
		}
	case relocationReturnAddress:
		return f.returnAddress()
	case relocationTooDeep:
		return constant(uint64(slices.IndexFunc(f.probes.manifest.Counters, func(c object.Counter) bool { return c.Kind == object.ReturnTooDeep }))), nil
	case relocationPreemptCount, relocationToGroup, relocationToQueue:
		return f.preemptRelocation(number), nil
	case relocationFeedsOnOutput:
		if f.site.feedsOnOutput() {
			return constant(1), nil
		}
		return constant(0), nil
	case relocationConsumed0, relocationConsumed1:
		return constant(f.site.consumed[number-relocationConsumed0]), nil
	case relocationPerfContext:
		offset, _ := f.probes.options.Finder.Kernel().Offset("task_struct", "perf_event_ctxp") // every kernel that runs the program has it
		return constant(uint64(offset)), nil
	case relocationUserBase:
		return constant(f.userBase()), nil
	case relocationAreaRegisters:
		return constant(f.areaRegisters()), nil
	case relocationSyscallExit:
		if f.atSyscallExit() {
			return constant(1), nil
		}
	case relocationNoRecord:
		if f.layout == savedRegisters {
			return constant(1), nil
		}
	case relocationResult:
		if f.layout == trampoline {
			return readFrom(fromTrampolineResult, 0, 0), nil
		}
	}
	if (f.layout == savedRegisters || f.atSyscallExit()) && number >= relocationRegister0 {
		return f.syscallWord((number-relocationRegister0+1)*8, asm.DWord), nil
	}
	if f.layout != registers && f.layout != sample {
		return patch{width: asm.DWord}, nil // the code that would read a register is dead
	}
	names := map[int]string{relocationStackPointer: arch.StackPointer, relocationInstructionPointer: arch.InstructionPointer, relocationResult: arch.Result}
	if number >= relocationRegister0 {
		for i, name := range f.argumentRegisters() {
			names[relocationRegister0+i] = name
		}
	}
	if name, known := names[number]; known {
		return f.register(name)
	}
	return patch{width: asm.DWord}, nil
}

func (f patcher) context() (flags uint64) {
	traits := f.site.Kind.Traits()
	for flag, applies := range map[uint64]bool{
		object.ContextUserEntry:    f.site.Kind == probe.Uprobe && !f.site.Inside,
		object.ContextUserCode:     traits.User,
		object.ContextReturn:       traits.Returns,
		object.ContextTrampoline:   f.layout == trampoline,
		object.ContextSample:       f.layout == sample,
		object.ContextRaw:          f.layout == row || f.layout == savedRegisters || f.layout == noContext,
		object.ContextSwitch:       !traits.User && isInSwitch(f.site.Func),
		object.ContextCallerInLink: probe.Host().Link != "" && f.site.Kind == probe.Kprobe && !f.site.Inside && f.layout == registers,
		object.ContextAtExit:       f.atExit(),
		object.ContextMirrored:     f.program.Mirrors(),
		object.ContextHardware:     f.site.Kind == probe.Hardware,
	} {
		if applies {
			flags |= flag
		}
	}
	return flags
}

// isInSwitch reports whether a kernel function is entered between the change of threads and perf's restoring of the LBR.
func isInSwitch(function string) bool {
	name, _, _ := strings.Cut(function, ".")
	return slices.Contains([]string{
		"finish_task_switch", "schedule_tail", "vtime_task_switch_generic", "__perf_event_task_sched_in", "perf_event_context_sched_in", "perf_pmu_sched_task",
	}, name)
}

func (f patcher) register(name string) (patch, error) {
	arch := probe.Host()
	offset, known := arch.Register(name)
	switch {
	case !known:
		return patch{}, fmt.Errorf("this CPU has no register %q", name)
	case f.layout == registers:
		read, shortcut := readFrom(fromContext, offset, 0), f.site.shortcutAt(f.stage)
		switch read.register = cmp.Or(arch.Aliases[name], name); read.register {
		case arch.InstructionPointer:
			read.addend = -int32(shortcut.Passed)
		case arch.StackPointer:
			read.addend = int32(shortcut.Grown)
		}
		return read, nil
	case f.layout == sample:
		return readFrom(fromSample, offset, 0), nil
	}
	return patch{}, errors.New("this kind of probe has no registers")
}

// argumentRegisters names the registers that fill the site's argument area.
func (f patcher) argumentRegisters() []string {
	if f.site.Kind.Traits().User {
		if signature, _ := f.site.Layout(); signature != nil && signature.Registers != nil {
			return signature.Registers
		}
	}
	return probe.Host().Arguments
}

func (f patcher) areaRegisters() uint64 {
	const isRow = 1 << 8
	if f.layout != trampoline && f.layout != row {
		return uint64(len(f.argumentRegisters()))
	}
	signature, _ := f.site.Signature() // without one there is nothing to gather
	words, _ := argumentWords(f.site, signature)
	return uint64(min(words, registersOf(f.site))) | isRow
}

func (f patcher) argument(index int) (patch, error) {
	if f.site.Copy || f.site.Narrow || f.site.Go && f.program.EntryArgs {
		return f.unusualArgument(index)
	}
	offset := index * 8
	if count := registersOf(f.site); index >= count {
		offset = probe.AreaStackStart + (index-count)*8
	}
	size := 0
	if f.layout == trampoline {
		signature, _ := f.site.Signature() // a BPF program has none, and then the kernel checks the index
		if words, _ := argumentWords(f.site, signature); signature != nil && index >= words {
			return patch{}, fmt.Errorf("the script reads arg%d, and it has %d words of arguments", index, words)
		}
		// A kprobe's argN is the whole register, whatever the mechanism.
		if f.site.Kind.Traits().Shape == probe.Typed || !f.probes.features().trampolinesKeepWords {
			size = sizeAtWord(f.site, signature, index)
		}
	}
	return f.area(offset, probe.Host().Arguments, size)
}

func (f patcher) lookUp(name string) (btf.Member, error) {
	signature, err := f.site.Signature()
	member, found := signature.Arg(name)
	if err == nil && !found {
		err = fmt.Errorf("it has no args.%s", name)
	}
	return member, err
}

func (f patcher) member(relocation object.Relocation) (patch, error) {
	member, err := f.lookUp(relocation.Name)
	if err != nil {
		return patch{}, err
	}
	offset := int(member.Offset.Bytes()) + relocation.Index*8
	if f.layout == cursor || f.layout == record {
		return readFrom(fromMemory, offset, 0), nil
	}
	if signature, _ := f.site.Signature(); signature.IsLocated(member) {
		return readFrom(fromEntry, offset, 0), nil
	}
	return f.area(offset, f.argumentRegisters(), sizeOf(member.Type))
}

// typedMember locates an argument for a plain load, which gives a pointer that the verifier knows the type of.
func (f patcher) typedMember(name string) (patch, error) {
	member, err := f.lookUp(name)
	if err == nil && f.layout != trampoline && f.layout != row {
		err = errors.New("the script needs a typed pointer, which only fentry, fexit and raw tracepoints give")
	}
	return readFrom(fromContext, wordAt(f.site, int(member.Offset.Bytes()))*8, 0), err
}

// area locates the word at an offset in the argument area. size is that of the argument, or 0.
func (f patcher) area(offset int, names []string, size int) (patch, error) {
	switch {
	case offset >= probe.AreaSize:
		return patch{}, fmt.Errorf("ktrace reads only the first %d bytes of arguments on the stack", probe.AreaSize-probe.AreaStackStart)
	case f.layout == trampoline:
		// Older trampolines store only an argument's own bytes, and leave the rest of its word as it was.
		unused := 0
		if size > 0 && size < 8 {
			unused = 64 - size*8
		}
		return readFrom(fromTrampoline, wordAt(f.site, offset)*8, unused), nil
	case f.layout == row:
		return readFrom(fromContext, wordAt(f.site, offset)*8, 0), nil
	case f.program.EntryArgs:
		return readFrom(fromEntry, offset, 0), nil
	case offset >= probe.AreaStackStart:
		return readFrom(fromStack, offset-probe.AreaStackStart+probe.Host().ReturnAddressSize, 0), nil
	}
	return f.register(names[offset/8])
}

// The flags in the relocation of a tracepoint field's bytes.
const fieldDynamic, fieldRelative = 1 << 32, 2 << 32

func (f patcher) field(relocation object.Relocation) (patch, error) {
	member, err := f.lookUp(relocation.Name)
	if err != nil {
		return patch{}, err
	}
	offset, size := uint64(member.Offset.Bytes()), sizeOf(member.Type)
	if relocation.Kind == object.RelocationField {
		width, ok := map[int]asm.Size{1: asm.Byte, 2: asm.Half, 4: asm.Word, 8: asm.DWord}[size]
		if !ok {
			return patch{}, fmt.Errorf("args.%s is %d bytes long, and the script takes it for a number", relocation.Name, size)
		}
		if f.layout == savedRegisters || f.atSyscallExit() && offset >= probe.SyscallExitSize {
			return f.syscallWord(int(offset), width), nil
		}
		return patch{value: offset, width: width}, nil
	}
	flags := map[string]uint64{typetag.DataLocTypedef: fieldDynamic, typetag.RelLocTypedef: fieldDynamic | fieldRelative}[member.Type.TypeName()]
	return constant(offset | uint64(size)<<16 | flags), nil
}
