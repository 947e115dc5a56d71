package attach

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"

	"github.com/ktrace/ktrace/bpf/probe"
)

// The kernel makes the tracepoints of system calls out of two raw ones, and so
// can ktrace: the program first looks the call's number up in a table of its
// sites. That slows the calls that are not traced a little, and spares the exit
// a wait of about 70 ms for each site, which the kernel does one after another.
var (
	bySyscallEntry = syscallMechanism("sys_enter")
	bySyscallExit  = syscallMechanism("sys_exit")
)

// Each program on a raw tracepoint runs at every call. One costs about as much as the kernel's
// own look-up does; among several, only a program with more than fewSyscalls sites is worth it.
const fewSyscalls = 8

func syscallMechanism(event string) *mechanism {
	return &mechanism{
		name: "the raw tracepoint " + event, programType: ebpf.RawTracepoint, layout: savedRegisters,
		cookies: true, batch: true, filter: filterSyscalls,
		attach: func(_ *Probes, program *ebpf.Program, _ []*Site, _ stage) ([]*probeLink, error) {
			return wrapLink(link.AttachRawTracepoint(link.RawTracepointOptions{Name: event, Program: program}))
		},
	}
}

func (s *Site) isSyscall() bool {
	return s.Kind == probe.Tracepoint && s.Target == probe.SyscallCategory
}

func (s *Site) isSyscallExit() bool { return strings.HasPrefix(s.Symbol, "sys_exit_") }

func (s *Site) syscallNumber() (int, bool) {
	return probe.SyscallOfEvent(strings.TrimPrefix(strings.TrimPrefix(s.Symbol, "sys_enter_"), "sys_exit_"))
}

// rawSyscallMechanism returns nil where a site is to have its own tracepoint.
func (p *Probes) rawSyscallMechanism(site *Site) *mechanism {
	_, known := site.syscallNumber()
	peers := p.syscallPeers()
	own := peers[site.syscallGroup()]
	few := own <= fewSyscalls && own < peers[site.syscallEdge()] && p.options.Config.Mechanism != "multi"
	switch {
	case few || !known:
		return nil
	case site.isSyscallExit():
		return bySyscallExit
	}
	return bySyscallEntry
}

func (s *Site) syscallEdge() string { return strconv.FormatBool(s.isSyscallExit()) }

// syscallGroup is the same for sites that could share one attachment.
func (s *Site) syscallGroup() string {
	group := s.syscallEdge()
	for _, program := range s.Programs {
		group += " " + program.Name
	}
	return group
}

// countSyscallPeers counts the sites of each group, and of each edge.
func (p *Probes) countSyscallPeers() map[string]int {
	peers := map[string]int{}
	for _, site := range p.Sites {
		if site.isSyscall() {
			peers[site.syscallGroup()]++
			peers[site.syscallEdge()]++
		}
	}
	return peers
}

const syscallSite = "kt_syscall_site"

// filterSyscalls makes a program run for its sites' calls alone, and tells it its site as a cookie would.
func filterSyscalls(p *Probes, sites []*Site, blocks asm.Instructions) (asm.Instructions, io.Closer, error) {
	const present = 1 << 63
	// A 32-bit call has a number of another table. x86 tells by TS_COMPAT, and arm64 by TIF_32BIT.
	member, isCompat := "status", int32(1<<1)
	if probe.Host() == probe.ARM64 {
		member, isCompat = "flags", 1<<22
	}
	status, ok := p.options.Finder.Kernel().Offset("task_struct", "thread_info", member)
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
	for i, instruction := range blocks {
		if instruction.IsBuiltinCall() && instruction.Constant == int64(asm.FnGetAttachCookie) {
			blocks[i] = asm.Call.Label(syscallSite).WithMetadata(instruction.Metadata).WithReference(syscallSite)
		}
	}
	guard := append(syscallLookup(sites[0], table, len(facts), doneLabel),
		asm.JEq.Imm(asm.R0, 0, doneLabel),
		asm.FnGetCurrentTaskBtf.Call(),
		asm.LoadMem(asm.R0, asm.R0, int16(status), asm.Word),
		asm.JSet.Imm(asm.R0, isCompat, doneLabel),
	)
	joined := slices.Insert(blocks, 1, guard...)
	if slices.ContainsFunc(joined, func(i asm.Instruction) bool { return i.Reference() == syscallSite }) {
		const unknown = syscallSite + "_unknown"
		joined = slices.Concat(joined, asm.Instructions{opening(syscallSite, btf.StaticFunc)},
			syscallLookup(sites[0], table, len(facts), unknown),
			asm.Instructions{asm.Return(), asm.Mov.Imm(asm.R0, 0).WithSymbol(unknown), asm.Return()})
	}
	return joined, table, nil
}

// syscallLookup puts in R0 the table's word for the call under way, or jumps if it has none. The context is in R6.
func syscallLookup(site *Site, table *ebpf.Map, words int, beyond string) asm.Instructions {
	const numberInContext = 8
	number := asm.Instructions{asm.LoadMem(asm.R1, asm.R6, numberInContext, asm.Word)}
	if site.isSyscallExit() {
		number = asm.Instructions{
			asm.FnGetCurrentTaskBtf.Call(),
			asm.Mov.Reg(asm.R1, asm.R0),
			asm.FnTaskPtRegs.Call(),
			asm.LoadMem(asm.R1, asm.R0, int16(8*probe.Host().SavedNumber), asm.Word),
		}
	}
	return append(number,
		asm.JGE.Imm(asm.R1, int32(words), beyond),
		asm.LSh.Imm(asm.R1, 3),
		asm.LoadMapValue(asm.R0, table.FD(), 0),
		asm.Add.Reg(asm.R0, asm.R1),
		asm.LoadMem(asm.R0, asm.R0, 0, asm.DWord),
	)
}

// syscallWord locates, among the saved registers, the word at an offset in a system call's record.
func (f patcher) syscallWord(offset int, width asm.Size) patch {
	arch := probe.Host()
	words := []int{arch.SavedNumber} // after the common word
	if f.atSyscallExit() {
		result, _ := arch.Register(arch.Result)
		words = append(words, result/8)
	}
	words = append(words, arch.SavedArguments...)
	word := words[min(max(offset/8-1, 0), len(words)-1)]
	if word == arch.SavedNumber && arch == probe.ARM64 && width == asm.DWord {
		width = asm.Word // that is all of it
	}
	return patch{value: 8 * uint64(word), width: width}
}

func (f patcher) atSyscallExit() bool { return f.site.isSyscall() && f.site.isSyscallExit() }
