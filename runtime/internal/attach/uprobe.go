package attach

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/proc"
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
	case p.options.PID == 0 || p.unbound.Load():
		return 0
	}
	// The kernel ties such a probe to the first thread, which can end before the others. Where
	// no other process pays for it, the probe goes into all, and the programs pass over the rest.
	if file, err := p.options.Finder.OpenFile(site.Site); err == nil && p.runsAlone() != nil && sameFile(file, p.runsAlone()) {
		return 0
	}
	return p.options.PID
}

func sameFile(file *proc.File, other os.FileInfo) bool {
	info, err := file.Stat()
	return err == nil && os.SameFile(info, other)
}

// programRunAlone returns the file of the process's program, or nil if another process runs it too.
func programRunAlone(pid int) os.FileInfo {
	program, err := os.Stat(proc.Path(proc.LiveThread(pid), "exe"))
	if err != nil {
		return nil
	}
	for _, other := range proc.All() {
		if theirs, err := os.Stat(proc.Path(other, "exe")); other != pid && err == nil && os.SameFile(program, theirs) {
			return nil
		}
	}
	return program
}

// pathOf returns a path to the file that a site was found in, which no rename can change.
func (p *Probes) pathOf(site *Site) (string, error) {
	file, err := p.options.Finder.OpenFile(site.Site)
	if err != nil {
		return "", err
	}
	if !file.Unchanged() {
		return "", &refusal{reason: "its file has been overwritten since ktrace read it", hint: "run ktrace again"}
	}
	p.files.Store(file, site.Target) // which also keeps it open
	return fmt.Sprint("/proc/self/fd/", file.Fd()), nil
}

// places returns the offsets that a site's program goes on, and whether it needs the kernel's uretprobe there.
func places(site *Site, returns bool) (offsets []uint64, replacesAddress bool) {
	if returns && site.Exits != nil {
		return site.Exits.Offsets, false
	}
	return []uint64{site.Offset}, returns
}

func attachUprobe(p *Probes, program *ebpf.Program, sites []*Site, returns bool) (all []*hold, err error) {
	const semaphoreShift = 32
	site := sites[0]
	path, err := p.pathOf(site)
	if err != nil {
		return nil, err
	}
	attr := unix.PerfEventAttr{Config: site.Semaphore << semaphoreShift}
	if attr.Type, err = uprobeSource(); err != nil {
		return nil, err
	}
	offsets, replacesAddress := places(site, returns)
	if replacesAddress {
		attr.Config |= returnBit
	}
	for _, attr.Ext2 = range offsets {
		holds, err := p.holdProbe(program, site, attr, path)
		if err != nil {
			release(all)
			return nil, explainUprobe(err)
		}
		all = append(all, holds...)
	}
	return all, nil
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
	path, err := p.pathOf(sites[0])
	if err != nil {
		return nil, err
	}
	file, err := link.OpenExecutable(path)
	if err != nil {
		return nil, err
	}
	options := &link.UprobeMultiOptions{PID: uint32(p.processOf(sites[0]))}
	for _, site := range sites {
		offsets, _ := places(site, returns)
		options.Addresses = append(options.Addresses, offsets...)
		options.RefCtrOffsets = append(options.RefCtrOffsets, slices.Repeat([]uint64{site.Semaphore}, len(offsets))...)
		options.Cookies = append(options.Cookies, slices.Repeat([]uint64{p.facts(site)}, len(offsets))...)
	}
	if len(options.Addresses) == 0 {
		return nil, nil
	}
	if _, replacesAddress := places(sites[0], returns); replacesAddress {
		return holdLink(file.UretprobeMulti(nil, program, options))
	}
	return holdLink(file.UprobeMulti(nil, program, options))
}
