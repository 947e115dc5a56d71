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
	"github.com/ktrace/ktrace/internal/system/proc"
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

func sameFile(file *proc.File, other os.FileInfo) bool {
	info, err := file.Stat()
	return err == nil && os.SameFile(info, other)
}

// pathOf returns a path to the file that a site's place was found in, which no rename can change.
func (p *Probes) pathOf(site *Site, target string) (string, error) {
	file, err := p.options.Finder.Programs().OpenFile(&probe.Site{Target: target, Bare: site.Bare})
	if err != nil {
		return "", err
	}
	if !file.Unchanged() {
		return "", &refusal{reason: "its file has been overwritten since ktrace read it", hint: "run ktrace again"}
	}
	p.files.Store(file, target) // which also keeps it open
	return fmt.Sprint("/proc/self/fd/", file.Fd()), nil
}

// placesAt returns the instructions on which a site has a program at some stage.
func (s *Site) placesAt(at stage) []probe.Place {
	if at == atEntry || s.Exits == nil {
		return []probe.Place{{Target: s.Target, Offset: s.Offset + s.shortcut.Passed}}
	}
	return [...][]probe.Place{atReturn: s.Exits.Returns, atDeparture: s.Exits.Departures, atResumption: s.Exits.Resumptions}[at]
}

// replacesAddress reports whether a site needs the kernel's uretprobe at some stage.
func (s *Site) replacesAddress(at stage) bool { return at == atReturn && s.Exits == nil }

// placesFor is placesAt, but it keeps to the file that the script names if the breakpoints go into every process.
func (p *Probes) placesFor(site *Site, at stage) []probe.Place {
	isElsewhere := func(place probe.Place) bool { return place.Target != site.Target }
	if p.processesOf(site)[0] == everyProcess {
		return slices.DeleteFunc(slices.Clone(site.placesAt(at)), isElsewhere)
	}
	return site.placesAt(at)
}

func attachUprobe(p *Probes, program *ebpf.Program, sites []*Site, at stage) (all []*probeLink, err error) {
	const semaphoreShift = 32
	site := sites[0]
	attr := unix.PerfEventAttr{Config: site.Semaphore << semaphoreShift}
	if attr.Type, err = uprobeSource(); err != nil {
		return nil, err
	}
	if site.replacesAddress(at) {
		attr.Config |= returnBit
	}
	for _, place := range p.placesFor(site, at) {
		path, err := p.pathOf(site, place.Target)
		attr.Ext2 = place.Offset
		for _, pid := range p.processesOf(site) {
			var links []*probeLink
			if err == nil {
				links, err = p.linkProbe(program, site, attr, path, pid)
			}
			if all = append(all, links...); err != nil {
				release(all)
				return nil, explainUprobe(err)
			}
		}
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

func attachUprobeMulti(p *Probes, program *ebpf.Program, sites []*Site, at stage) (all []*probeLink, err error) {
	byFile := map[string]*link.UprobeMultiOptions{}
	for _, site := range sites {
		for _, place := range p.placesFor(site, at) {
			options := byFile[place.Target]
			if options == nil {
				options = new(link.UprobeMultiOptions)
				byFile[place.Target] = options
			}
			options.Addresses = append(options.Addresses, place.Offset)
			options.RefCtrOffsets = append(options.RefCtrOffsets, site.Semaphore)
			options.Cookies = append(options.Cookies, p.facts(site))
		}
	}
	for target, options := range byFile {
		for _, pid := range p.processesOf(sites[0]) {
			options.PID = uint32(pid)
			links, err := p.linkUprobes(program, sites[0], target, options, at)
			if all = append(all, links...); err != nil {
				release(all)
				return nil, err
			}
		}
	}
	return all, nil
}

func (p *Probes) linkUprobes(program *ebpf.Program, site *Site, target string, options *link.UprobeMultiOptions, at stage) ([]*probeLink, error) {
	path, err := p.pathOf(site, target)
	if err != nil {
		return nil, err
	}
	file, err := link.OpenExecutable(path)
	if err != nil {
		return nil, err
	}
	if site.replacesAddress(at) {
		return wrapLink(file.UretprobeMulti(nil, program, options))
	}
	return wrapLink(file.UprobeMulti(nil, program, options))
}
