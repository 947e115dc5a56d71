package attach

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

var (
	byKprobe = &mechanism{name: "single kprobes", programType: ebpf.Kprobe, layout: registers, cookies: true, attach: attachKprobe}

	byKprobeMulti = &mechanism{
		name: "kprobe.multi", programType: ebpf.Kprobe, attachType: ebpf.AttachTraceKprobeMulti,
		layout: registers, cookies: true, batch: true, attach: attachKprobeMulti,
	}
)

// returnBit, in the configuration of a kprobe or uprobe event, makes it a return probe.
const returnBit = 1

func kprobeSource() (uint32, error) {
	source, err := eventSource("kprobe")
	if err != nil {
		return 0, &refusal{
			reason: "this kernel has no kprobes",
			hint:   "use a tracepoint (ktrace -l 'tracepoint:*'), or a kernel built with CONFIG_KPROBE_EVENTS=y",
		}
	}
	return source, nil
}

func qualifiedName(site *Site) string {
	if !site.inModule() {
		return site.Symbol
	}
	return site.Target + ":" + site.Symbol
}

func attachKprobe(p *Probes, program *ebpf.Program, sites []*Site, at stage) (links []*probeLink, err error) {
	site := sites[0]
	attr := unix.PerfEventAttr{Ext2: site.Offset}
	if attr.Type, err = kprobeSource(); err != nil {
		return nil, err
	}
	if at == atReturn {
		attr.Config = returnBit
	}
	if site.Placed != nil {
		return p.linkPlaced(program, site, attr)
	}
	if site.inModule() && site.Address == 0 && !site.Homonyms {
		if links, err = p.linkInModule(program, site, at); err == nil || site.Awaited {
			return links, p.explainKprobe(site, err)
		}
	}
	if site.inModule() {
		p.noteModule(site)
	}
	addresses := []uint64{site.Address}
	if site.Address == 0 {
		if !site.Homonyms {
			if links, err = p.linkProbe(program, site, attr, qualifiedName(site), everyProcess); !errors.Is(err, unix.EADDRNOTAVAIL) {
				return links, p.explainKprobe(site, err)
			}
		}
		if addresses, err = p.options.Finder.Functions().KernelAddresses(site.Target, site.Symbol); err != nil {
			return nil, err
		}
	}
	// Of several functions with one name, all that can be probed are.
	err = unix.ENOENT
	for _, address := range addresses {
		attr.Ext2 = address + site.Offset
		var more []*probeLink
		if more, err = p.linkProbe(program, site, attr, "", everyProcess); err == nil {
			links = append(links, more...)
		} else if !errors.Is(err, unix.EINVAL) {
			release(links)
			return nil, p.explainKprobe(site, err)
		}
	}
	if len(links) > 0 {
		return links, nil
	}
	return nil, p.explainKprobe(site, err)
}

// linkPlaced leaves it to the kernel to refuse an instruction that it patches, or that runs where no probe may.
func (p *Probes) linkPlaced(program *ebpf.Program, site *Site, attr unix.PerfEventAttr) ([]*probeLink, error) {
	if site.Placed.Hidden != nil {
		return nil, site.Placed.Hidden
	}
	if site.inModule() {
		attr.Ext2 = site.Address
		p.noteModule(site)
	}
	links, err := p.linkProbe(program, site, attr, site.Placed.From, everyProcess)
	place := fmt.Sprintf("%s+%d", site.Symbol, site.Placed.Within)
	switch {
	case err == nil:
		return links, nil
	case errors.Is(err, unix.EILSEQ):
		return nil, &refusal{reason: fmt.Sprintf("the kernel finds no instruction at %s that may have a probe; it patches some as it boots", place), hint: "try the next line"}
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ERANGE), errors.Is(err, unix.EBUSY):
		return nil, &refusal{
			reason: fmt.Sprintf("the kernel does not allow a probe at %s: the function is notrace or on the kprobe blacklist, or the instruction is one that it patches", place),
			hint:   "try the next line, or a function that calls it",
		}
	}
	return nil, explain(err)
}

// hasHomonyms reports whether several functions have a site's name, without
// reading the symbol table: it asks for a kprobe far outside the kernel's code.
// That always fails, but the kernel looks at the name first.
func (p *Probes) hasHomonyms(site *Site) bool {
	const nowhere = 1<<31 + 1
	source, err := kprobeSource()
	if err != nil {
		return false
	}
	event, err := openProbe(unix.PerfEventAttr{Type: source, Ext2: nowhere}, site.Symbol, 0)
	if err == nil {
		_ = unix.Close(event) // it has no program
	}
	return errors.Is(err, unix.EADDRNOTAVAIL)
}

func (p *Probes) explainKprobe(site *Site, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return p.absentFunction(site)
	case errors.Is(err, unix.EILSEQ):
		return &refusal{reason: "that is in the middle of an instruction", hint: "a disassembly of the function shows where its instructions start"}
	case errors.Is(err, unix.EINVAL) && site.Inside:
		return &refusal{reason: "the kernel does not allow a probe on that instruction"}
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ERANGE):
		return &refusal{
			reason: "the kernel does not allow probes on this function: it is marked notrace, is on the kprobe blacklist, or was freed after boot",
			hint:   "probe a function that calls it", absent: true,
		}
	}
	return explain(err)
}

func (p *Probes) absentFunction(site *Site) error {
	absent := &refusal{reason: "the kernel has no code under this name; the compiler has inlined or renamed it", absent: true}
	if clones := p.options.Finder.Functions().Clones(site.Symbol); len(clones) > 0 {
		absent.hint = fmt.Sprintf("there is %s, whose arguments may differ; with the kernel's debug information, probe_inline = 1 covers it", strings.Join(slices.Compact(clones), " and "))
	}
	return absent
}

func attachKprobeMulti(p *Probes, program *ebpf.Program, sites []*Site, at stage) ([]*probeLink, error) {
	var options link.KprobeMultiOptions
	for _, site := range sites {
		options.Symbols, options.Cookies = append(options.Symbols, site.Symbol), append(options.Cookies, p.facts(site))
	}
	if at == atReturn {
		return wrapLink(link.KretprobeMulti(program, options))
	}
	return wrapLink(link.KprobeMulti(program, options))
}
