package attach

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// Each event costs a new thread some microseconds, and takes a grace period to close.
const (
	maxInheritedEvents = 64
	// maxPausedEvents is for probes that have no other way to be paused quickly.
	maxPausedEvents = 1024
	maxEventFiles   = 16 << 10
)

var byInheritedUprobe = &mechanism{name: "inherited uprobes", programType: ebpf.Kprobe, layout: registers, cookies: true, attach: attachInherited}

// A family is some processes whose threads hold a perf event for each uprobe. The kernel writes a
// breakpoint only where a thread has its event, and a new thread or process inherits those before it runs.
//
// Two threads with the same inherited events may have them swapped when one follows the other on a CPU. An event
// then names the wrong thread, and the breakpoints go when that one exits. Only from Linux 6.12 can an event forbid the swap.
type family struct {
	definitions *definitions
	// follow is set if processes inherit too, and not only threads.
	follow bool
	// swaps is set on a kernel before 6.12.
	swaps bool

	mu     sync.Mutex
	events []*inheritedEvent
	// pins holds, by thread, an event that is not inherited, which keeps that thread's own from being swapped.
	pins map[int]int
}

// An inheritedEvent is the uprobes of one site at one stage, as one event of tracefs.
type inheritedEvent struct {
	family *family
	name   string
	id     uint64
	// files holds the perf events that ktrace has opened, and covered the threads that they are for.
	files   []int
	covered map[int]bool
}

// newFamily says why the processes cannot be one, if so.
func newFamily(tf *tracefs.FS, pids []int, follow bool, events, maxEvents int) (_ *family, err error) {
	f := &family{follow: follow, pins: map[int]int{}}
	trial := f.attr(unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_DUMMY)
	if fd, err := openEvent(trial, 0, anyCPU); err == nil {
		unix.Close(fd)
	} else if f.swaps = true; follow {
		return nil, errors.New("before Linux 6.12 the kernel cannot keep them to a process's descendants")
	}
	if events > maxEvents {
		return nil, fmt.Errorf("only %d probes can be kept to a process's descendants, and the script needs %d", maxEvents, events)
	}
	if threads := len(f.threads(pids)); events*threads > maxEventFiles {
		return nil, fmt.Errorf("there are too many threads, %d, to give each its own", threads)
	}
	if f.definitions, err = openDefinitions(tf, "uprobe"); err != nil {
		return nil, fmt.Errorf("keeping them to some processes needs tracefs: %w", err)
	}
	return f, nil
}

func (f *family) attr(source uint32, config uint64) unix.PerfEventAttr {
	const inheritThread = 1 << 35
	attr := unix.PerfEventAttr{Type: source, Config: config, Bits: unix.PerfBitDisabled | unix.PerfBitInherit}
	if !f.follow {
		attr.Bits |= inheritThread
	}
	if !f.swaps {
		attr.Sample_type = unix.PERF_SAMPLE_READ | unix.PERF_SAMPLE_TID // each thread is to keep its own count
	}
	return attr
}

// threads lists those of some processes and, if the family follows, of their descendants.
func (f *family) threads(pids []int) (threads []int) {
	add := func(pid int) { threads = append(threads, proc.Threads(pid)...) }
	for _, pid := range pids {
		if add(pid); f.follow {
			_ = proc.VisitDescendants(pid, add) // the run warns that it follows only new ones
		}
	}
	return threads
}

func attachInherited(p *Probes, program *ebpf.Program, sites []*Site, at stage) (_ []*probeLink, err error) {
	site, f := sites[0], p.reach.family
	var uprobes []definedProbe
	for _, place := range p.placesFor(site, at) {
		path, err := p.pathOf(site, place.Target)
		if err != nil {
			return nil, err
		}
		uprobes = append(uprobes, definedProbe{fmt.Sprintf("%s:%#x(%#x)", path, place.Offset, site.Semaphore), site.replacesAddress(at)})
	}
	if len(uprobes) == 0 {
		return nil, nil
	}
	e := &inheritedEvent{family: f, covered: map[int]bool{}}
	if e.name, e.id, err = f.definitions.add(uprobes...); err != nil {
		return nil, err
	}
	holders := p.reach.chosen
	if p.options.Pauses { // the link's own event would keep the breakpoints in its process
		holders = []int{os.Getpid()}
	}
	held, err := e.link(program, holders, p.facts(site))
	if err != nil {
		_ = e.close() // the cause matters, not the tidying
		return nil, explainUprobe(err)
	}
	return []*probeLink{held}, nil
}

// link attaches the program, which then runs for every perf event of the definition. Its
// own event is not inherited, since the kernel detaches it when any heir of that one exits.
func (e *inheritedEvent) link(program *ebpf.Program, pids []int, cookie uint64) (*probeLink, error) {
	f := e.family
	event, err := -1, error(unix.ESRCH)
	for _, pid := range pids {
		if event, err = openProbe(unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: e.id}, "", proc.LiveThread(pid)); !errors.Is(err, unix.ESRCH) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	held, err := linkEvent(program, event, cookie)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	held.undefine, f.events = e.close, append(f.events, e)
	return held, nil
}

// cover gives a thread the event, unless it has exited. The family's lock is held.
func (e *inheritedEvent) cover(thread int) error {
	f := e.family
	if _, pinned := f.pins[thread]; f.swaps && !pinned {
		if pin, err := openDummy(thread); err == nil { // the next call fails alike
			f.pins[thread] = pin
		}
	}
	fd, err := openEvent(f.attr(unix.PERF_TYPE_TRACEPOINT, e.id), thread, anyCPU)
	if e.covered[thread] = true; err == nil {
		e.files = append(e.files, fd)
	} else if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

func openDummy(thread int) (int, error) {
	return openEvent(unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Bits: unix.PerfBitDisabled}, thread, anyCPU)
}

// spread gives every event to the threads of some processes. With anew, those that have had them get them again.
// A thread that starts meanwhile may be the heir of one that was not yet covered, so it looks again. Having an event twice does no harm.
func (f *family) spread(pids []int, anew bool) error {
	const maxLooks = 4
	f.mu.Lock()
	defer f.mu.Unlock()
	for look, found := 0, true; found && look < maxLooks; look++ {
		found = false
		for _, thread := range f.threads(pids) {
			if pin, pinned := f.pins[thread]; pinned && anew && look == 0 {
				unix.Close(pin)
				delete(f.pins, thread)
			}
			for _, e := range f.events {
				if e.covered[thread] && (!anew || look > 0) {
					continue
				}
				if err := e.cover(thread); err != nil {
					return err
				}
				found = true
			}
		}
	}
	return nil
}

func (e *inheritedEvent) close() error {
	f := e.family
	f.mu.Lock()
	f.events = slices.DeleteFunc(f.events, func(other *inheritedEvent) bool { return other == e })
	e.withdraw()
	f.mu.Unlock()
	return f.definitions.remove(e.name)
}

func (e *inheritedEvent) withdraw() {
	for _, fd := range e.files {
		unix.Close(fd)
	}
	e.files = nil
	clear(e.covered)
}

// withdraw takes the events from all threads, which is quick. It comes before the programs are
// detached, which is slow, and holds a lock that each thread would need to pass its events on.
func (f *family) withdraw() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.events {
		e.withdraw()
	}
	for _, pin := range f.pins {
		unix.Close(pin)
	}
	clear(f.pins)
}
