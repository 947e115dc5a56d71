package attach

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// A layout is what a mechanism's context holds.
type layout int

const (
	noContext      layout = iota
	registers             // struct pt_regs
	sample                // a perf sample, which leads to registers
	trampoline            // arguments as a row of words, with types that the verifier knows
	row                   // arguments as a row of words
	record                // a tracepoint's record
	savedRegisters        // nothing of use: a system call's values are in the task's saved registers
	cursor                // an iterator's context
)

// A mechanism is one way to have the kernel run a program.
type mechanism struct {
	name        string
	programType ebpf.ProgramType
	attachType  ebpf.AttachType
	layout      layout
	// cookies is set if the kernel tells the program its site, so that sites can share a load.
	cookies bool
	// batch is set if attach takes many sites at once.
	batch bool
	// target, if set, names the site in the program before that is loaded.
	target func(*Probes, *Site, *ebpf.ProgramSpec) error
	// filter, if set, makes the program pick its sites out of all that one attachment sees.
	// What it returns beside the program is closed once that is loaded.
	filter func(*Probes, []*Site, asm.Instructions) (asm.Instructions, io.Closer, error)
	// attach is nil where ktrace runs the program itself.
	attach func(p *Probes, program *ebpf.Program, sites []*Site, at stage) ([]*probeLink, error)
}

var byKtrace = &mechanism{name: "ktrace itself", programType: ebpf.RawTracepoint}

// A trampoline costs a load and a grace period for each function, but is the
// fastest once attached and misses no return. These say up to how many functions
// it is worth that, where the kernel has kprobe.multi and where it has not.
const (
	fewFunctions          = 8
	fewFunctionsUnbatched = 64
)

// A chooser lists the ways to attach a site, in the order to try them. peers counts the sites of its kind.
type chooser func(p *Probes, site *Site, peers int) ([]*mechanism, error)

var choosers = map[probe.Kind]chooser{
	probe.Begin:         always(byKtrace),
	probe.End:           always(byKtrace),
	probe.Interval:      always(byKtrace),
	probe.Test:          always(byKtrace),
	probe.Bench:         always(byKtrace),
	probe.Self:          always(byKtrace),
	probe.Kprobe:        (*Probes).kprobeMechanisms,
	probe.Kretprobe:     (*Probes).kprobeMechanisms,
	probe.Fentry:        always(byFentry),
	probe.Fexit:         always(byFexit),
	probe.Tracepoint:    (*Probes).tracepointMechanisms,
	probe.RawTracepoint: (*Probes).rawTracepointMechanisms,
	probe.Uprobe:        (*Probes).uprobeMechanisms,
	probe.Uretprobe:     (*Probes).uprobeMechanisms,
	probe.USDT:          (*Probes).uprobeMechanisms,
	probe.Profile:       always(byCounter),
	probe.Software:      always(byCounter),
	probe.Hardware:      always(byCounter),
	probe.Watchpoint:    always(byWatchpoint),
	probe.Iter:          always(byIterator),
}

func always(m *mechanism) chooser {
	return func(*Probes, *Site, int) ([]*mechanism, error) { return []*mechanism{m}, nil }
}

func (p *Probes) mechanisms(site *Site, peers int) ([]*mechanism, error) {
	choose := choosers[site.Kind]
	if choose == nil {
		return nil, fmt.Errorf("ktrace has no way to attach %s probes", site.Kind)
	}
	return choose(p, site, peers)
}

func forcedInVain(name string, why error) error {
	return &refusal{reason: fmt.Sprintf("the mechanism %s is forced, but %v", name, why), hint: "set the config variable mechanism to auto"}
}

func (p *Probes) kprobeMechanisms(site *Site, peers int) ([]*mechanism, error) {
	switch forced := p.options.Config.Mechanism; {
	case site.Awaited:
		return []*mechanism{byKprobe}, nil
	case forced == "fentry":
		if err := p.trampolineObstacle(site); err != nil {
			return nil, forcedInVain(forced, err)
		}
		return []*mechanism{trampolineFor(site)}, nil
	case forced == "multi" && !site.Homonyms:
		if err := p.kprobeMultiObstacle(site); err != nil {
			return nil, forcedInVain(forced, err)
		}
		return []*mechanism{byKprobeMulti}, nil
	case forced == "single":
		return []*mechanism{byKprobe}, nil
	}
	var choices []*mechanism
	batched := p.kprobeMultiObstacle(site) == nil
	few := peers <= fewFunctions || !batched && site.Kind.Traits().Returns && peers <= fewFunctionsUnbatched
	if few && p.trampolineObstacle(site) == nil && !p.trampolineCuts(site) {
		choices = append(choices, trampolineFor(site))
	} else if batched && !few {
		choices = append(choices, byKprobeMulti)
	}
	return append(choices, byKprobe), nil
}

var errNotEntry = errors.New("the probe is on an address, an offset or a line")

func (s *Site) needsEntryArgs() bool {
	return slices.ContainsFunc(s.Programs, func(program *object.Program) bool { return program.EntryArgs })
}

func (p *Probes) kprobeMultiObstacle(site *Site) error {
	switch {
	case p.features().kprobeMulti != nil:
		return p.features().kprobeMulti
	case site.Inside || site.Address != 0 || site.Placed != nil:
		return errNotEntry
	case site.Homonyms:
		return errHomonyms
	case site.needsEntryArgs() && !p.features().returnsKeepStack:
		return errors.New("on this kernel it cannot give a return probe its arguments")
	case site.readsRegister() && p.savesFewRegisters():
		return errors.New("on this kernel it does not save the register that the script reads")
	}
	return nil
}

// savesFewRegisters holds from Linux 6.13 on, where this struct is all that ftrace saves.
func (p *Probes) savesFewRegisters() bool {
	_, has := p.options.Finder.Kernel().Size("__arch_ftrace_regs")
	return has
}

// readsRegister reports whether the script names one that ftrace need not save.
func (s *Site) readsRegister() bool {
	arch := probe.Host()
	saved := []string{arch.InstructionPointer, arch.StackPointer, arch.Result}
	if !s.Kind.Traits().Returns {
		saved = append(saved, arch.Arguments...)
	}
	return slices.ContainsFunc(s.Programs, func(program *object.Program) bool {
		return slices.ContainsFunc(program.Relocations, func(relocation object.Relocation) bool {
			return relocation.Kind == object.RelocationRegister && !slices.Contains(saved, cmp.Or(arch.Aliases[relocation.Name], relocation.Name))
		})
	})
}

// trampolineCuts reports whether the script reads a whole register, of which this kernel's trampoline keeps only a part.
func (p *Probes) trampolineCuts(site *Site) bool {
	signature, _ := site.Signature() // trampolineObstacle has found it
	narrow := func(relocation object.Relocation) bool {
		size := sizeAtWord(site, signature, relocation.Index)
		return relocation.Kind == object.RelocationArg && size > 0 && size < 8
	}
	return !p.features().trampolinesKeepWords &&
		slices.ContainsFunc(site.Programs, func(program *object.Program) bool { return slices.ContainsFunc(program.Relocations, narrow) })
}

var errHomonyms = errors.New("several functions have this name")

// trampolineObstacle says why fentry or fexit would not give a kprobe's script what a kprobe does.
func (p *Probes) trampolineObstacle(site *Site) error {
	if site.Inside || site.Address != 0 || site.Placed != nil {
		return errNotEntry
	}
	if site.Described {
		return errors.New("the kernel's BTF does not describe it")
	}
	signature, err := site.Signature()
	if err != nil {
		return err
	}
	words, inOrder := argumentWords(site, signature)
	if !inOrder {
		return errors.New("its arguments are not passed in order")
	}
	for _, program := range site.Programs {
		beyond := slices.ContainsFunc(program.Relocations, func(relocation object.Relocation) bool {
			return relocation.Kind == object.RelocationRegister || relocation.Kind == object.RelocationStackArg || relocation.Kind == object.RelocationArg && relocation.Index >= words
		})
		if program.Registers || beyond {
			return errors.New("the script needs the CPU's registers")
		}
	}
	if site.Homonyms || p.hasHomonyms(site) {
		return errHomonyms
	}
	return nil
}

func (p *Probes) uprobeMechanisms(site *Site, _ int) ([]*mechanism, error) {
	if p.reach.family != nil {
		return []*mechanism{byInheritedUprobe}, nil
	}
	obstacle := p.features().uprobeMulti
	if p.processesOf(site)[0] != everyProcess && !p.features().multiSeesThreads {
		obstacle = cmp.Or(obstacle, errors.New("on this kernel it sees only one thread of a process"))
	}
	switch forced := p.options.Config.Mechanism; {
	case forced == "multi" && obstacle != nil:
		return nil, forcedInVain(forced, obstacle)
	case forced == "multi":
		return []*mechanism{byUprobeMulti}, nil
	case forced == "single" || obstacle != nil:
		return []*mechanism{byUprobe}, nil
	}
	return []*mechanism{byUprobeMulti, byUprobe}, nil
}
