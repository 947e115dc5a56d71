package heap

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// An origin says when something was made, and by whom.
type origin struct {
	born  uint64
	stack *stack
}

// A family is the kind of allocator that a block is from.
type family uint8

const (
	native family = iota
	python
	golang
)

type block struct {
	origin
	size uint64
	// content is its start, as it was at the end of its window. It is nil until then.
	content *content
	family  family
	// poolBits is the logarithm of the size of its pool, if it is in one of Python's.
	poolBits uint8
	// objectAt is where it has a count of references, if it isObject.
	objectAt uint8
	isObject bool
	// isSample is set if it stands for others. One that has replaced an unknown block is unique, since it may have gained nothing.
	isSample, isUnique bool
	// isRecycled is set if it lies where its window has seen an older block freed.
	isRecycled bool
}

type descriptor struct {
	origin
	// target is what it refers to, if that could be read at the end.
	target string
}

// A process is what one has gained since start, which is when it was first seen or last ran a program.
type process struct {
	pid   uint32
	comm  event.Text
	start uint64

	blocks      map[uint64]block
	mappings    mappings
	descriptors map[uint32]descriptor
	threads     map[uint32]origin
	// touches has some of the pages that have faulted, by number.
	touches map[uint64]origin
	// dropped counts the blocks that the table had no room for.
	dropped uint64
	// hasAllocated is set once a probe in an allocator has fired.
	hasAllocated bool
	// poolBits is as in its blocks, once one has come from a pool.
	poolBits uint8
	// isPython is set if it has that interpreter.
	isPython bool
	// resizing is the thread whose next block replaces one that its window has not seen made.
	resizing uint32

	// A window that is still open is the last. isSampled is set once the probes have been off.
	windows   []window
	isSampled bool
	// wasOld says of each address that the window has met whether it first met it in a free.
	wasOld map[uint64]bool
	// gained counts, by size class, the samples that were not recycled, even if they have been freed since.
	gained map[uint64]float64
	// unread counts the windows that ktrace was too far behind to use.
	unread int
	// before is the first reading of its progress, and measured the last.
	before   progress
	measured moment
	// ghosts are samples that a later window has shown to be freed, though their content has not.
	ghosts []ghost

	// checked is the last look from outside that it was alive for, and failure why a later one has failed.
	checked uint64
	failure error
	// checkedRecords is the time of the last record before that look.
	checkedRecords           uint64
	nextCheck, earliestCheck uint64
	collector                collector
	// hidden names a heap that no probe sees into.
	hidden string

	firstResident, lastResident resident
}

// resident is the size of a process's anonymous memory, in RAM or swapped out, at some time.
type resident struct{ time, bytes uint64 }

func (a *analyser) process(pid uint32) *process {
	p := a.processes[pid]
	if p == nil {
		p = &process{pid: pid, start: a.now, blocks: map[uint64]block{}, descriptors: map[uint32]descriptor{}, threads: map[uint32]origin{}}
		p.touches, p.wasOld, p.gained = map[uint64]origin{}, map[uint64]bool{}, map[uint64]float64{}
		p.checked, p.checkedRecords = a.now, a.now
		p.before = a.before[pid]
		if p.isSampled = a.opened == 0; !p.isSampled {
			p.windows = []window{{from: moment{a.now, p.before}}}
		}
		p.comm = event.Text(strings.Join(proc.Status(int(pid), "Name:"), " "))
		p.readResident()
		a.processes[pid] = p
	}
	return p
}

func (a *analyser) sortedProcesses() []*process {
	return slices.SortedFunc(maps.Values(a.processes), func(p, q *process) int { return cmp.Compare(p.pid, q.pid) })
}

func (p *process) String() string { return fmt.Sprintf("%s/%d", p.comm, p.pid) }

func (a *analyser) remove(p *process, address uint64, b block) {
	delete(p.blocks, address)
	a.blocks--
	a.stacks.release(b.stack)
}

func (a *analyser) forget(p *process) {
	for address, b := range p.blocks {
		a.remove(p, address, b)
	}
	for _, g := range p.ghosts {
		a.stacks.release(g.stack)
	}
	p.mappings.remove(a.stacks, 0, ^uint64(0))
	p.close(a.stacks, 0, ^uint32(0))
	for _, t := range p.threads {
		a.stacks.release(t.stack)
	}
	for _, t := range p.touches {
		a.stacks.release(t.stack)
	}
	delete(a.processes, p.pid)
}

func (p *process) close(all stacks, first, last uint32) {
	closeOne := func(fd uint32) {
		if d, isOpen := p.descriptors[fd]; isOpen && fd >= first && fd <= last {
			delete(p.descriptors, fd)
			all.release(d.stack)
		}
	}
	if first == last {
		closeOne(first)
		return
	}
	for fd := range p.descriptors {
		closeOne(fd)
	}
}

// describeDescriptors also drops those that were closed in some way that has no probe.
func (p *process) describeDescriptors(all stacks) {
	thread := proc.LiveThread(int(p.pid))
	for fd, d := range p.descriptors {
		target, err := os.Readlink(proc.Path(thread, fmt.Sprint("fd/", fd)))
		if d.target = target; err == nil {
			p.descriptors[fd] = d
		} else if os.IsNotExist(err) && proc.Running(thread) {
			p.close(all, fd, fd)
		}
	}
}

func (p *process) readResident() {
	now, thread := resident{time: proc.Now()}, proc.LiveThread(int(p.pid))
	for _, label := range []string{"RssAnon:", "VmSwap:"} {
		words := proc.Status(thread, label)
		if len(words) == 0 {
			return
		}
		kilobytes, _ := strconv.ParseUint(words[0], 10, 64) // the kernel wrote it
		now.bytes += kilobytes << 10
	}
	if p.lastResident = now; p.firstResident.time == 0 {
		p.firstResident = now
	}
}
