package attach

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
)

var (
	byFentry = &mechanism{
		name: "fentry", programType: ebpf.Tracing, attachType: ebpf.AttachTraceFEntry,
		layout: trampoline, target: nameFunction, attach: attachTrampoline,
	}
	byFexit = &mechanism{
		name: "fexit", programType: ebpf.Tracing, attachType: ebpf.AttachTraceFExit,
		layout: trampoline, target: nameFunction, attach: attachTrampoline,
	}
)

func trampolineFor(site *Site) *mechanism {
	if site.Kind.Traits().Returns {
		return byFexit
	}
	return byFentry
}

func nameFunction(p *Probes, site *Site, spec *ebpf.ProgramSpec) (err error) {
	if site.Target == probe.BPFTarget {
		spec.AttachTo = site.Symbol
		if spec.AttachTarget, err = ebpf.NewProgramFromID(ebpf.ProgramID(site.ID)); err != nil {
			return &refusal{reason: "the BPF program has been unloaded", absent: true}
		}
		return nil
	}
	finder := p.options.Finder
	if err := finder.Kernel().Check(); err != nil {
		return err
	}
	var described bool
	if spec.AttachTo, described = finder.Functions().TypedName(site.Site); !described {
		return &refusal{reason: "the kernel's BTF does not describe this function", hint: "a kprobe needs no description", absent: true}
	}
	// The loader takes the first function of a name that it finds.
	if first, _ := finder.Kernel().FuncModule("", spec.AttachTo); first != site.Target {
		return &refusal{reason: first + " has a function of the same name", hint: "a kprobe can tell them apart", absent: true}
	}
	finder.Kernel().UseCache(func(cache *btf.Cache) { p.hideTwins(cache, site, spec.AttachTo) })
	return nil
}

// hideTwins leaves the loader one description of a function that has one body.
// The BTF of some kernels also describes the weak default that it replaced, as
// for many system calls on 6.1, and the loader refuses to choose between them.
func (p *Probes) hideTwins(cache *btf.Cache, site *Site, name string) {
	types, err := cache.Kernel()
	if err != nil {
		return // the loader will meet the error too
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	named, _ := types.AnyTypesByName(name) // a module's function is not among them
	var twins []*btf.Func
	for _, t := range named {
		if function, ok := t.(*btf.Func); ok {
			twins = append(twins, function)
		}
	}
	if len(twins) < 2 || site.Homonyms || p.hasHomonyms(site) {
		return
	}
	for _, twin := range twins[1:] {
		twin.Name = ""
	}
}

func attachTrampoline(_ *Probes, program *ebpf.Program, _ []*Site, _ stage) ([]*probeLink, error) {
	links, err := wrapLink(link.AttachTracing(link.TracingOptions{Program: program}))
	if err != nil {
		return nil, explainTrampoline(err)
	}
	return links, nil
}

// explainTrampoline words a failure to load or attach that is about the function, not the program.
func explainTrampoline(err error) error {
	var rejection *ebpf.VerifierError
	switch {
	case errors.As(err, &rejection) && verdict(rejection.Log) != "":
		return &refusal{reason: "the kernel says: " + verdict(rejection.Log), hint: "a kprobe has fewer limits", absent: true}
	case errors.Is(err, fs.ErrPermission), errors.Is(err, ebpf.ErrNotSupported), errors.Is(err, unix.ENODEV):
		return &refusal{
			reason: fmt.Sprintf("this kernel refuses function tracing (%v)", errnoOf(err)),
			hint: "use a tracepoint (ktrace -l 'tracepoint:*'), or a kernel that allows it: " +
				"one built with CONFIG_FUNCTION_TRACER=y, and not locked down",
		}
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return &refusal{reason: "the kernel does not allow tracing this function", hint: "probe a function that calls it", absent: true}
	}
	return explain(err)
}
