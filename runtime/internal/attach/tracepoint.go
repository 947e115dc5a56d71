package attach

import (
	"errors"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
)

var (
	byTracepoint    = &mechanism{name: "tracepoints", programType: ebpf.TracePoint, layout: record, cookies: true, attach: attachTracepoint}
	byRawTracepoint = &mechanism{name: "raw tracepoints", programType: ebpf.RawTracepoint, layout: row, attach: attachRawTracepoint}
)

func attachTracepoint(p *Probes, program *ebpf.Program, sites []*Site, _ bool) ([]*hold, error) {
	site := sites[0]
	id, err := p.options.Finder.Kernel().EventID(ktypes.Event{Category: site.Target, Name: site.Symbol})
	if err != nil {
		return nil, err
	}
	holds, err := p.holdProbe(program, site, unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id}, "")
	if errors.Is(err, unix.EINVAL) {
		return nil, &refusal{reason: "this event is for ftrace's own use, and takes no BPF program", absent: true}
	}
	return holds, explain(err)
}

func attachRawTracepoint(_ *Probes, program *ebpf.Program, sites []*Site, _ bool) ([]*hold, error) {
	holds, err := holdLink(link.AttachRawTracepoint(link.RawTracepointOptions{Name: sites[0].Symbol, Program: program}))
	switch {
	case errors.Is(err, unix.EINVAL):
		return nil, &refusal{reason: "the script reads more arguments than it has", hint: "ktrace -lv " + sites[0].Name + " lists them"}
	case errors.Is(err, unix.ENOENT):
		return nil, &refusal{reason: "the kernel describes it, but was built without it", absent: true}
	}
	return holds, explain(err)
}
