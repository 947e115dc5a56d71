package attach

import (
	"errors"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
)

var (
	byUprobe = &mechanism{name: "single uprobes", programType: ebpf.Kprobe, layout: registers, cookies: true, attach: attachUprobe}

	byUprobeMulti = &mechanism{
		name: "uprobe.multi", programType: ebpf.Kprobe, attachType: ebpf.AttachTraceUprobeMulti,
		layout: registers, cookies: true, batch: true, attach: attachUprobeMulti,
	}
)

func uprobeSource() (uint32, error) {
	source, err := eventSource("uprobe")
	if err != nil {
		return 0, &refusal{reason: "this kernel has no uprobes", hint: "use a kernel built with CONFIG_UPROBE_EVENTS=y"}
	}
	return source, nil
}

// processOf returns the one process whose code a site's probe is put in, or 0 for all.
func (p *Probes) processOf(site *Site) int {
	switch {
	case !site.Kind.Traits().User || p.options.Follow:
		return 0
	case site.Kind == probe.USDT && p.options.Child != 0:
		return p.options.Child
	}
	return p.options.PID
}

func attachUprobe(p *Probes, program *ebpf.Program, sites []*Site, returns bool) ([]*hold, error) {
	const semaphoreShift = 32
	site := sites[0]
	path, _, err := p.options.Finder.UserFile(site.Site)
	if err != nil {
		return nil, err
	}
	attr := unix.PerfEventAttr{Ext2: site.Offset, Config: site.Semaphore << semaphoreShift}
	if attr.Type, err = uprobeSource(); err != nil {
		return nil, err
	}
	if returns {
		attr.Config |= returnBit
	}
	holds, err := p.holdProbe(program, site, attr, path)
	return holds, explainUprobe(err)
}

func explainUprobe(err error) error {
	const notSupported = unix.Errno(524) // the kernel's own ENOTSUPP
	switch {
	case errors.Is(err, notSupported), errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.ENOEXEC):
		return &refusal{reason: "the kernel cannot probe the instruction that is there", hint: "try the next one, as function+offset", absent: true}
	case errors.Is(err, unix.ESRCH):
		return &refusal{reason: "the process has exited"}
	}
	return explain(err)
}

func attachUprobeMulti(p *Probes, program *ebpf.Program, sites []*Site, returns bool) ([]*hold, error) {
	path, _, err := p.options.Finder.UserFile(sites[0].Site)
	if err != nil {
		return nil, err
	}
	file, err := link.OpenExecutable(path)
	if err != nil {
		return nil, err
	}
	options := &link.UprobeMultiOptions{PID: uint32(p.processOf(sites[0]))}
	for _, site := range sites {
		options.Addresses = append(options.Addresses, site.Offset)
		options.RefCtrOffsets = append(options.RefCtrOffsets, site.Semaphore)
		options.Cookies = append(options.Cookies, p.facts(site))
	}
	if returns {
		return holdLink(file.UretprobeMulti(nil, program, options))
	}
	return holdLink(file.UprobeMulti(nil, program, options))
}
