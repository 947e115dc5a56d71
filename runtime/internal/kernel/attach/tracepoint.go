package attach

import (
	"errors"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/bpf/object"
)

var (
	byTracepoint      = &mechanism{name: "tracepoints", programType: ebpf.TracePoint, layout: record, cookies: true, attach: attachTracepoint}
	byRawTracepoint   = &mechanism{name: "raw tracepoints", programType: ebpf.RawTracepoint, layout: row, attach: attachRawTracepoint}
	byTypedTracepoint = &mechanism{
		name: "raw tracepoints with types", programType: ebpf.Tracing, attachType: ebpf.AttachTraceRawTp, layout: row,
		target: func(_ *Probes, site *Site, spec *ebpf.ProgramSpec) error {
			spec.AttachTo = site.Symbol
			return nil
		},
		attach: func(_ *Probes, program *ebpf.Program, _ []*Site, _ stage) ([]*probeLink, error) {
			return wrapLink(link.AttachTracing(link.TracingOptions{Program: program}))
		},
	}
)

// rawTracepointMechanisms gives the verifier the types of the arguments only if a helper needs them.
func (p *Probes) rawTracepointMechanisms(site *Site, _ int) ([]*mechanism, error) {
	isTyped := func(relocation object.Relocation) bool { return relocation.Kind == object.RelocationTypedMember }
	if slices.ContainsFunc(site.Programs, func(program *object.Program) bool { return slices.ContainsFunc(program.Relocations, isTyped) }) {
		return []*mechanism{byTypedTracepoint}, nil
	}
	return []*mechanism{byRawTracepoint}, nil
}

// tracepointMechanisms prefers the raw tracepoint where the script cannot tell. It costs less, and detaches at once.
func (p *Probes) tracepointMechanisms(site *Site, _ int) ([]*mechanism, error) {
	// A raw tracepoint has another context, and its own frames on the kernel's stack.
	tells := slices.ContainsFunc(site.Programs, func(program *object.Program) bool {
		return program.Registers || program.Stacks&object.UsesKernelAddresses != 0 ||
			slices.ContainsFunc(program.Relocations, func(relocation object.Relocation) bool { return relocation.Kind != object.RelocationField })
	})
	tf := p.options.Finder.Tracefs()
	_, unreadable := tf.Dir()
	var raw *mechanism
	switch {
	case tells || unreadable != nil || p.options.Config.Mechanism == "single" || rawTracepointsYield():
	case site.isSyscall():
		raw = p.rawSyscallMechanism(site)
	case !p.usesRelocation(site, relocationNoRecord) && !tf.IsDynamic(tracefs.Event{Category: site.Target, Name: site.Symbol}):
		raw = byRawTracepoint
	}
	if raw == nil {
		return []*mechanism{byTracepoint}, nil
	}
	return []*mechanism{raw, byTracepoint}, nil
}

func attachTracepoint(p *Probes, program *ebpf.Program, sites []*Site, _ stage) ([]*probeLink, error) {
	site := sites[0]
	id, err := p.options.Finder.Tracefs().EventID(tracefs.Event{Category: site.Target, Name: site.Symbol})
	if err != nil {
		return nil, err
	}
	links, err := p.linkProbe(program, site, unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id}, "", everyProcess)
	if errors.Is(err, unix.EINVAL) {
		return nil, &refusal{reason: "this event is for ftrace's own use, and takes no BPF program", absent: true}
	}
	return links, explain(err)
}

func attachRawTracepoint(_ *Probes, program *ebpf.Program, sites []*Site, _ stage) ([]*probeLink, error) {
	links, err := wrapLink(link.AttachRawTracepoint(link.RawTracepointOptions{Name: sites[0].Symbol, Program: program}))
	switch {
	case errors.Is(err, unix.EINVAL):
		return nil, &refusal{reason: "the script reads more arguments than it has", hint: "ktrace -lv " + sites[0].Name + " lists them"}
	case errors.Is(err, unix.ENOENT):
		return nil, &refusal{reason: "the kernel describes it, but was built without it", absent: true}
	}
	return links, explain(err)
}
