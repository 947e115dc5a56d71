package attach

import (
	"errors"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// An event that a new thread inherits loses its cookie, so these sites are numbered by a relocation.
var (
	byCounter    = &mechanism{name: "perf events", programType: ebpf.PerfEvent, layout: sample, attach: attachCounter}
	byWatchpoint = &mechanism{name: "debug registers", programType: ebpf.PerfEvent, layout: sample, attach: attachWatchpoint}
)

// A scope is what one perf event covers: a thread, or a CPU.
type scope struct{ thread, cpu int }

func everyCPU() (scopes []scope) {
	for cpu := range possibleCPUs() {
		scopes = append(scopes, scope{anyProcess, cpu})
	}
	return scopes
}

func everyThread(pid int) (scopes []scope) {
	for _, id := range proc.Threads(pid) {
		if id != pid { // which is there without /proc too
			scopes = append(scopes, scope{id, anyCPU})
		}
	}
	return append(scopes, scope{pid, anyCPU})
}

// linkEach opens an event in each scope, except on CPUs that are offline and threads that have exited.
func linkEach(program *ebpf.Program, attr unix.PerfEventAttr, scopes []scope) (links []*probeLink, err error) {
	attr.Bits |= unix.PerfBitDisabled
	for _, s := range scopes {
		var event int
		if event, err = openEvent(attr, s.thread, s.cpu); errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ESRCH) {
			continue
		}
		var held *probeLink
		if err == nil {
			held, err = linkEvent(program, event, 0)
		}
		if err == nil {
			links, err = append(links, held), unix.IoctlSetInt(event, unix.PERF_EVENT_IOC_ENABLE, 0)
		}
		if err != nil {
			release(links)
			return nil, err
		}
	}
	if len(links) == 0 {
		return nil, err
	}
	return links, nil
}

func attachCounter(p *Probes, program *ebpf.Program, sites []*Site, _ stage) ([]*probeLink, error) {
	site := sites[0]
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: site.ID, Sample: site.Count}
	switch site.Kind {
	case probe.Profile:
		attr.Config, attr.Sample = unix.PERF_COUNT_SW_CPU_CLOCK, uint64(site.Period)
	case probe.Hardware:
		attr.Type = unix.PERF_TYPE_HARDWARE
	}
	if site.Kind == probe.Hardware && p.branchSample != 0 {
		withBranches := attr
		withBranches.Sample_type, withBranches.Branch_sample_type = unix.PERF_SAMPLE_BRANCH_STACK, p.branchSample
		if links, err := linkEach(program, withBranches, everyCPU()); err == nil {
			return links, nil
		}
	}
	links, err := linkEach(program, attr, everyCPU())
	return links, explainCounter(attr, err)
}

func explainCounter(attr unix.PerfEventAttr, err error) error {
	if attr.Type == unix.PERF_TYPE_HARDWARE && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENODEV)) {
		return &refusal{
			reason: "this CPU has no counter for that event, or is a virtual one without a PMU",
			hint:   "profile:hz:99 and software:cpu-clock sample by time, and work everywhere", absent: true,
		}
	}
	return explain(err)
}

func attachWatchpoint(p *Probes, program *ebpf.Program, sites []*Site, _ stage) ([]*probeLink, error) {
	site := sites[0]
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_BREAKPOINT, Bp_type: uint32(site.Access), Ext1: site.Address, Ext2: site.Length, Sample: 1}
	if site.Access == probe.Execute && probe.Host() == probe.AMD64 {
		attr.Ext2 = 8 // the one length that x86 takes for an instruction
	}
	scopes := everyCPU()
	// An address in user space means something else in each process.
	pids := p.options.PIDs
	if p.options.Child != 0 {
		pids = []int{p.options.Child}
	}
	if len(pids) > 0 && int64(site.Address) >= 0 {
		scopes, attr.Bits = nil, unix.PerfBitInherit
		for _, pid := range pids {
			scopes = append(scopes, everyThread(pid)...)
		}
	}
	links, err := linkEach(program, attr, scopes)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return nil, &refusal{reason: "the CPU's debug registers are all in use", hint: "most CPUs have four, which debuggers use too"}
	case errors.Is(err, unix.EINVAL) && site.Access == probe.Read:
		return nil, &refusal{reason: "this CPU cannot watch reads alone", hint: "use the mode rw"}
	case errors.Is(err, unix.EINVAL):
		return nil, &refusal{reason: "the CPU cannot watch that address", hint: "it must be a multiple of the length"}
	}
	return links, explain(err)
}

// Unwatch removes the watchpoints on an address.
func (p *Probes) Unwatch(address uint64) (err error) {
	for _, site := range p.Sites {
		if site.Kind != probe.Watchpoint || site.Address != address {
			continue
		}
		for _, h := range p.linksOf(site) {
			err = errors.Join(err, unix.IoctlSetInt(h.event, unix.PERF_EVENT_IOC_DISABLE, 0))
		}
	}
	return err
}
