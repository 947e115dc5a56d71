package attach

import (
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

// The holes of the support code. These constants mirror bpf/cc/support/args.h.
const (
	holeSite = iota + 2
	holeStackPointer
	holeInstructionPointer
	holeResult
	holeUserBase
	holeReturnAddressSize
	holeAreaRegisters
	holeNoRecord
	holeUserFlags
	holeGoroutine
	holeReturnAddress
	holeTooDeep
	holeSyscallExit
	holeTagBits
	holeRegister0 = 16

	// fieldBit marks a hole that stands for the load after it.
	fieldBit = 1 << 31
	// fromCookie, in holeSite, makes the program ask the kernel for its site.
	fromCookie = 1 << 63
)

// The holes of the other headers, after those of the registers.
const (
	holePreemptCount = iota + 57
	holeToGroup
	holeToQueue
	holeFeedsOnOutput
	holeConsumed0
	holeConsumed1
	holePerfContext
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

// A filling is a hole's value, and the width of the load that goes with it.
type filling struct {
	value uint64
	width asm.Size
}

func readFrom(source, offset, unusedBits int) filling {
	return filling{uint64(offset | source<<16 | unusedBits<<24), asm.DWord}
}

func constant(value uint64) filling { return filling{value, asm.DWord} }

// A filler works out the holes of one program at one site.
type filler struct {
	probes  *Probes
	site    *Site
	layout  layout
	program *object.Program
	stage   stage
}

func (f filler) fill(number int) (filling, error) {
	if number < object.FirstHole {
		return f.reserved(number)
	}
	if number-object.FirstHole >= len(f.program.Holes) {
		return filling{}, fmt.Errorf("the object is damaged: its manifest lacks hole %d", number)
	}
	switch hole := f.program.Holes[number-object.FirstHole]; hole.Kind {
	case object.HoleArg:
		return f.argument(hole.Index)
	case object.HoleStackArg:
		if f.site.Narrow {
			return f.argument(hole.Index)
		}
		return f.area(probe.AreaStackStart+hole.Index*8, nil, 0)
	case object.HoleMember:
		return f.member(hole)
	case object.HoleTypedMember:
		return f.typedMember(hole.Name)
	case object.HoleReturn:
		return f.reserved(holeResult)
	case object.HoleRegister:
		return f.scriptRegister(hole.Name)
	case object.HoleField, object.HoleFieldData:
		return f.field(hole)
	case object.HoleUSDTForm, object.HoleUSDTValue:
		return f.operand(hole)
	case object.HoleUserSymbol:
		return f.userSymbol(hole.Name)
	case object.HoleValue:
		return f.value(hole)
	case object.HoleGoroutineID:
		offset, err := f.probes.options.Finder.Programs().GoroutineID(f.site.Site)
		return constant(offset), err
	default:
		return filling{}, fmt.Errorf("the object has a hole of kind %q, which this ktrace does not know: upgrade it", hole.Kind)
	}
}

func (f filler) reserved(number int) (filling, error) {
	arch := probe.Host()
	switch number {
	case object.HoleContext:
		return constant(f.context()), nil
	case holeTagBits:
		return constant(uint64(arch.TagBits)), nil
	case holeSite:
		return constant(fromCookie), nil
	case holeReturnAddressSize:
		return constant(uint64(f.returnAddressSize())), nil
	case holeUserFlags:
		return constant(f.userFlags()), nil
	case holeGoroutine:
		if f.layout != trampoline {
			return f.register(arch.Goroutine)
		}
	case holeReturnAddress:
		return f.returnAddress()
	case holeTooDeep:
		return constant(uint64(slices.IndexFunc(f.probes.manifest.Counters, func(c object.Counter) bool { return c.Kind == object.ReturnTooDeep }))), nil
	case holePreemptCount, holeToGroup, holeToQueue:
		return f.preemptHole(number), nil
	case holeFeedsOnOutput:
		if f.site.feedsOnOutput() {
			return constant(1), nil
		}
		return constant(0), nil
	case holeConsumed0, holeConsumed1:
		return constant(f.site.consumed[number-holeConsumed0]), nil
	case holePerfContext:
		offset, _ := f.probes.options.Finder.Kernel().Offset("task_struct", "perf_event_ctxp") // every kernel that runs the program has it
		return constant(uint64(offset)), nil
	case holeUserBase:
		return constant(f.userBase()), nil
	case holeAreaRegisters:
		return constant(f.areaRegisters()), nil
	case holeSyscallExit:
		if f.atSyscallExit() {
			return constant(1), nil
		}
	case holeNoRecord:
		if f.layout == savedRegisters {
			return constant(1), nil
		}
	case holeResult:
		if f.layout == trampoline {
			return readFrom(fromTrampolineResult, 0, 0), nil
		}
	}
	if (f.layout == savedRegisters || f.atSyscallExit()) && number >= holeRegister0 {
		return f.syscallWord((number-holeRegister0+1)*8, asm.DWord), nil
	}
	if f.layout != registers && f.layout != sample {
		return filling{width: asm.DWord}, nil // the code that would read a register is dead
	}
	names := map[int]string{holeStackPointer: arch.StackPointer, holeInstructionPointer: arch.InstructionPointer, holeResult: arch.Result}
	if number >= holeRegister0 {
		for i, name := range f.argumentRegisters() {
			names[holeRegister0+i] = name
		}
	}
	if name, known := names[number]; known {
		return f.register(name)
	}
	return filling{width: asm.DWord}, nil
}

func (f filler) context() (flags uint64) {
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

func (f filler) register(name string) (filling, error) {
	offset, known := probe.Host().Register(name)
	switch {
	case !known:
		return filling{}, fmt.Errorf("this CPU has no register %q", name)
	case f.layout == registers:
		return readFrom(fromContext, offset, 0), nil
	case f.layout == sample:
		return readFrom(fromSample, offset, 0), nil
	}
	return filling{}, errors.New("this kind of probe has no registers")
}

// argumentRegisters names the registers that fill the site's argument area.
func (f filler) argumentRegisters() []string {
	if f.site.Kind.Traits().User {
		if signature, _ := f.site.Layout(); signature != nil && signature.Registers != nil {
			return signature.Registers
		}
	}
	return probe.Host().Arguments
}

func (f filler) areaRegisters() uint64 {
	const isRow = 1 << 8
	if f.layout != trampoline && f.layout != row {
		return uint64(len(f.argumentRegisters()))
	}
	signature, _ := f.site.Signature() // without one there is nothing to gather
	words, _ := argumentWords(f.site, signature)
	return uint64(min(words, registersOf(f.site))) | isRow
}

func (f filler) argument(index int) (filling, error) {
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
			return filling{}, fmt.Errorf("the script reads arg%d, and it has %d words of arguments", index, words)
		}
		// A kprobe's argN is the whole register, whatever the mechanism.
		if f.site.Kind.Traits().Shape == probe.Typed || !f.probes.abilities().trampolinesKeepWords {
			size = sizeAtWord(f.site, signature, index)
		}
	}
	return f.area(offset, probe.Host().Arguments, size)
}

func (f filler) lookUp(name string) (btf.Member, error) {
	signature, err := f.site.Signature()
	member, found := signature.Arg(name)
	if err == nil && !found {
		err = fmt.Errorf("it has no args.%s", name)
	}
	return member, err
}

func (f filler) member(hole object.Hole) (filling, error) {
	member, err := f.lookUp(hole.Name)
	if err != nil {
		return filling{}, err
	}
	offset := int(member.Offset.Bytes()) + hole.Index*8
	if f.layout == cursor || f.layout == record {
		return readFrom(fromMemory, offset, 0), nil
	}
	if signature, _ := f.site.Signature(); signature.IsLocated(member) {
		return readFrom(fromEntry, offset, 0), nil
	}
	return f.area(offset, f.argumentRegisters(), sizeOf(member.Type))
}

// typedMember locates an argument for a plain load, which gives a pointer that the verifier knows the type of.
func (f filler) typedMember(name string) (filling, error) {
	member, err := f.lookUp(name)
	if err == nil && f.layout != trampoline && f.layout != row {
		err = errors.New("the script needs a typed pointer, which only fentry, fexit and raw tracepoints give")
	}
	return readFrom(fromContext, wordAt(f.site, int(member.Offset.Bytes()))*8, 0), err
}

// area locates the word at an offset in the argument area. size is that of the argument, or 0.
func (f filler) area(offset int, names []string, size int) (filling, error) {
	switch {
	case offset >= probe.AreaSize:
		return filling{}, fmt.Errorf("ktrace reads only the first %d bytes of arguments on the stack", probe.AreaSize-probe.AreaStackStart)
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

// The flags in the hole of a tracepoint field's bytes.
const fieldDynamic, fieldRelative = 1 << 32, 2 << 32

func (f filler) field(hole object.Hole) (filling, error) {
	member, err := f.lookUp(hole.Name)
	if err != nil {
		return filling{}, err
	}
	offset, size := uint64(member.Offset.Bytes()), sizeOf(member.Type)
	if hole.Kind == object.HoleField {
		width, ok := map[int]asm.Size{1: asm.Byte, 2: asm.Half, 4: asm.Word, 8: asm.DWord}[size]
		if !ok {
			return filling{}, fmt.Errorf("args.%s is %d bytes long, and the script takes it for a number", hole.Name, size)
		}
		if f.layout == savedRegisters || f.atSyscallExit() && offset >= probe.SyscallExitSize {
			return f.syscallWord(int(offset), width), nil
		}
		return filling{offset, width}, nil
	}
	flags := map[string]uint64{typetag.DataLocTypedef: fieldDynamic, typetag.RelLocTypedef: fieldDynamic | fieldRelative}[member.Type.TypeName()]
	return constant(offset | uint64(size)<<16 | flags), nil
}
