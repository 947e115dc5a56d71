package attach

import (
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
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

// warnOf32BitCalls is silent if the script also has a probe that sees them.
func (p *Plan) warnOf32BitCalls() {
	seesAll := func(site *Site) bool {
		return site.Kind == probe.Tracepoint && site.Target == "raw_syscalls" || site.Kind == probe.RawTracepoint && (site.Symbol == "sys_enter" || site.Symbol == "sys_exit")
	}
	if i := slices.IndexFunc(p.Sites, (*Site).isSyscall); i >= 0 && !slices.ContainsFunc(p.Sites, seesAll) && p.options.Finder.Programs().Traces32Bit() {
		p.warn(p.manifest.Sources.Errorf(p.Sites[i].Span, "the program is a 32-bit one, and the kernel fires no syscalls tracepoint for its calls").
			WithHint("use tracepoint:raw_syscalls:sys_enter and sys_exit, with syscall_name"))
	}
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
