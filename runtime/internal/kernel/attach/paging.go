package attach

import (
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// pageIn is the sleepable program of bpf/cc/support/page_in.h, and these are its relocations.
const pageIn = "kt_page_in"

const (
	relocationPagedShape = object.FirstRelocation + iota
	relocationPagedProcess
	relocationPaged
)

const (
	// maxPagedStrings is how many strings of a site it sees to.
	maxPagedStrings = 3
	// maxPagedSites bounds the time that a run takes to attach and detach it.
	maxPagedSites = 64
)

var pagedShapes = map[probe.Shape]uint64{probe.Registers: 0, probe.Record: 1, probe.Operands: 2}

// pagedArguments returns the relocations of the arguments that a site gives to str.
func (s *Site) pagedArguments() (arguments []object.Relocation) {
	if s.Kind != probe.Uprobe && s.Kind != probe.USDT && (!s.isSyscall() || s.isSyscallExit()) {
		return nil
	}
	for _, program := range s.Programs {
		for _, relocation := range program.Relocations {
			if relocation.Text > 0 && !slices.Contains(arguments, relocation) {
				arguments = append(arguments, relocation)
			}
		}
	}
	return arguments[:min(len(arguments), maxPagedStrings)]
}

// addPaging gives a site's load the program that brings its strings in, where the kernel allows one.
func (p *Probes) addPaging(l *load, site *Site) (err error) {
	arguments := site.pagedArguments()
	numbers, exists := p.relocations[pageIn]
	if len(arguments) == 0 || !exists || p.hasManyPaged() || !canSleep[l.mechanism.programType]() || p.options.Finder.Kernel().Check() != nil {
		return nil
	}
	at := beforeUprobe
	if site.isSyscall() {
		at = beforeTracepoint
	}
	patches := map[int]patch{relocationPagedShape: constant(pagedShapes[site.Kind.Traits().Shape])}
	// The program does not know the predicate, which beside a command most often picks that.
	if !p.options.Follow {
		patches[relocationPagedProcess] = constant(uint64(p.options.Child))
	}
	for i, argument := range arguments {
		place := &object.Program{Relocations: []object.Relocation{argument, {Kind: object.RelocationUSDTValue, Index: argument.Index}}}
		f, first := patcher{p, site, l.mechanism.layout, place, at}, relocationPaged+3*i
		patches[first] = constant(uint64(argument.Text))
		if patches[first+1], err = f.fill(object.FirstRelocation); err == nil && site.Kind == probe.USDT {
			patches[first+2], err = f.fill(object.FirstRelocation + 1)
		}
		if err != nil {
			return err
		}
	}
	for _, number := range numbers {
		if _, isSet := patches[number]; number < object.FirstRelocation {
			patches[number], err = patcher{p, site, l.mechanism.layout, &object.Program{}, at}.reserved(number)
		} else if !isSet {
			patches[number] = constant(0)
		}
		if err != nil {
			return err
		}
	}
	l.parts[at] = []part{{pageIn, patches}}
	return nil
}

func (p *Probes) hasManyPaged() bool {
	count := 0
	for _, site := range p.Sites {
		if len(site.pagedArguments()) > 0 {
			count++
		}
		if count > maxPagedSites {
			return true
		}
	}
	return false
}

// canSleep holds for uprobes on every kernel that ktrace runs on, and for system calls from Linux 7.2.
var canSleep = map[ebpf.ProgramType]func() bool{
	ebpf.Kprobe: sleepableTrial(ebpf.Kprobe), ebpf.TracePoint: sleepableTrial(ebpf.TracePoint), ebpf.RawTracepoint: sleepableTrial(ebpf.RawTracepoint),
}

func sleepableTrial(kind ebpf.ProgramType) func() bool {
	return sync.OnceValue(func() bool { return accepts(&ebpf.ProgramSpec{Type: kind, Flags: unix.BPF_F_SLEEPABLE}) })
}
