package attach

import (
	"errors"
	"io"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

const syscallSite, skipLabel = "kt_syscall_site", "kt_skip"

// The filter leaves what it has learnt in these registers, beside the context in R6.
const taskRegister, savedRegister, factsRegister = asm.R7, asm.R8, asm.R9

// filterSyscalls makes a program run for its sites' calls alone, and tells it its site as a cookie would.
func filterSyscalls(p *Probes, sites []*Site, program asm.Instructions) (asm.Instructions, io.Closer, error) {
	const present = 1 << 63
	// A 32-bit call has a number of another table. x86 tells by TS_COMPAT, and arm64 by TIF_32BIT.
	member, isCompat := "status", int32(1<<1)
	if probe.Host() == probe.ARM64 {
		member, isCompat = "flags", 1<<22
	}
	kernel := p.options.Finder.Kernel()
	status, ok := kernel.Offset("task_struct", "thread_info", member)
	if !ok {
		return nil, nil, errors.New("the kernel's BTF does not tell how to know a 32-bit call")
	}
	facts := make([]uint64, len(probe.SyscallNames()))
	for _, site := range sites {
		number, _ := site.syscallNumber()
		facts[number] = p.facts(site) | present
	}
	table, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "kt_syscalls", Type: ebpf.Array, KeySize: 4, ValueSize: uint32(8 * len(facts)), MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: facts}},
	})
	if err != nil {
		return nil, nil, err
	}
	filter := append(p.syscallLookup(sites[0], table, len(facts), skipLabel),
		asm.JEq.Imm(asm.R0, 0, skipLabel),
		asm.Mov.Reg(factsRegister, asm.R0),
		asm.FnGetCurrentTaskBtf.Call(),
		asm.Mov.Reg(taskRegister, asm.R0),
		asm.LoadMem(asm.R0, taskRegister, int16(status), asm.Word),
		asm.JSet.Imm(asm.R0, isCompat, skipLabel),
	)

	end := 1
	for end < len(program) && btf.FuncMetadata(&program[end]) == nil {
		end++
	}
	filter = append(filter, p.keepAnswers(program[:end], sites[0])...)
	// The filter becomes the start of the first function, which spares a call.
	start := opening(program[0].Symbol(), btf.GlobalFunc)
	program[0] = btf.WithFuncMetadata(program[0], nil).WithSymbol("")
	program = slices.Concat(
		asm.Instructions{start}, filter, asm.Instructions{asm.Mov.Reg(asm.R1, asm.R6)}, program[:end],
		asm.Instructions{asm.Mov.Imm(asm.R0, 0).WithSymbol(skipLabel), asm.Return()}, program[end:])

	if !slices.ContainsFunc(program, calls(asm.FnGetAttachCookie)) {
		return program, table, nil
	}
	for i, instruction := range program {
		if calls(asm.FnGetAttachCookie)(instruction) {
			program[i] = asm.Call.Label(syscallSite).WithMetadata(instruction.Metadata).WithReference(syscallSite)
		}
	}
	const unknown = syscallSite + "_unknown"
	return slices.Concat(program, asm.Instructions{opening(syscallSite, btf.StaticFunc)}, p.syscallLookup(sites[0], table, len(facts), unknown),
		asm.Instructions{asm.Return(), asm.Mov.Imm(asm.R0, 0).WithSymbol(unknown), asm.Return()}), table, nil
}

// syscallLookup puts in R0 the table's word for the call under way, or jumps if it has none. At an exit it sets savedRegister.
func (p *Probes) syscallLookup(site *Site, table *ebpf.Map, words int, beyond string) asm.Instructions {
	const numberInContext = 8
	number := asm.Instructions{asm.LoadMem(asm.R1, asm.R6, numberInContext, asm.Word)}
	if site.isSyscallExit() {
		number = append(slices.Clone(p.findSaved()), asm.LoadMem(asm.R1, savedRegister, int16(8*probe.Host().SavedNumber), asm.Word))
	}
	return append(number,
		asm.JGE.Imm(asm.R1, int32(words), beyond),
		asm.LSh.Imm(asm.R1, 3),
		asm.LoadMapValue(asm.R0, table.FD(), 0),
		asm.Add.Reg(asm.R0, asm.R1),
		asm.LoadMem(asm.R0, asm.R0, 0, asm.DWord),
	)
}

// savedFinder returns instructions that point savedRegister at the task's saved registers, with a type that allows plain loads.
// The context has their address as a number. From Linux 6.2 a cast gives that the type, and costs nothing when it runs.
func savedFinder(kernel *ktypes.Kernel) asm.Instructions {
	keep := asm.Mov.Reg(savedRegister, asm.R0)
	call := asm.Instruction{OpCode: asm.Call.Op(asm.ImmSource), Src: asm.PseudoKfuncCall, Constant: int64(kernel.FuncID("bpf_rdonly_cast"))}
	cast := asm.Instructions{asm.LoadMem(asm.R1, asm.R6, 0, asm.DWord), asm.Mov.Imm(asm.R2, int32(kernel.StructID("pt_regs"))), call, keep}
	if call.Constant != 0 && accepts(&ebpf.ProgramSpec{Type: ebpf.RawTracepoint}, slices.Insert(cast, 0, asm.Mov.Reg(asm.R6, asm.R1))...) {
		return cast
	}
	return asm.Instructions{asm.FnGetCurrentTaskBtf.Call(), asm.Mov.Reg(asm.R1, asm.R0), asm.FnTaskPtRegs.Call(), keep}
}

func calls(helper asm.BuiltinFunc) func(asm.Instruction) bool {
	return func(i asm.Instruction) bool { return i.IsBuiltinCall() && i.Constant == int64(helper) }
}

// keepAnswers changes a function's calls of helpers whose answers the filter has into loads from below its frame.
// It returns the instructions that store the answers there.
func (p *Probes) keepAnswers(function asm.Instructions, site *Site) (stores asm.Instructions) {
	const mostFrame = 256 // beyond that, the functions that it calls may need the room
	slot, known := frameEnd(function)
	if !known || slot < -mostFrame {
		return nil
	}
	keep := func(helper asm.BuiltinFunc, answer asm.Register, find ...asm.Instruction) {
		asked := false
		for i := range function {
			if calls(helper)(function[i]) {
				function[i], asked = asm.LoadMem(asm.R0, asm.RFP, slot-8, asm.DWord).WithMetadata(function[i].Metadata), true
			}
		}
		if asked {
			slot -= 8
			stores = append(append(stores, find...), asm.StoreMem(asm.RFP, slot, answer, asm.DWord))
		}
	}
	// Only an iterator asks for the registers of another task.
	if site.isSyscallExit() {
		keep(asm.FnTaskPtRegs, savedRegister)
	} else {
		keep(asm.FnTaskPtRegs, savedRegister, p.findSaved()...)
	}
	keep(asm.FnGetCurrentTaskBtf, taskRegister)
	keep(asm.FnGetAttachCookie, factsRegister)
	tgid, _ := p.options.Finder.Kernel().Offset("task_struct", "tgid") // the filter has found that struct
	pid, _ := p.options.Finder.Kernel().Offset("task_struct", "pid")
	keep(asm.FnGetCurrentPidTgid, asm.R0,
		asm.LoadMem(asm.R0, taskRegister, int16(tgid), asm.Word), asm.LSh.Imm(asm.R0, 32),
		asm.LoadMem(asm.R1, taskRegister, int16(pid), asm.Word), asm.Or.Reg(asm.R0, asm.R1))
	return stores
}

// frameEnd returns the lowest offset in the stack that a function uses, if each use shows its offset.
func frameEnd(function asm.Instructions) (lowest int16, known bool) {
	for n, i := range function {
		class := i.OpCode.Class()
		switch {
		case class == asm.LdXClass && i.Src == asm.RFP, class.IsStore() && i.Dst == asm.RFP && i.Src != asm.RFP:
			lowest = min(lowest, i.Offset)
		case i.Src != asm.RFP:
		case n+1 < len(function) && i.OpCode == asm.Mov.Op(asm.RegSource) && function[n+1].OpCode == asm.Add.Op(asm.ImmSource) && function[n+1].Dst == i.Dst:
			lowest = min(lowest, int16(function[n+1].Constant))
		default:
			return 0, false
		}
	}
	return lowest &^ 7, true
}
