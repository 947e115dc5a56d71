package attach

import (
	"strings"

	"github.com/cilium/ebpf/asm"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

// preemptCount says where a program finds the word in which the kernel counts the interrupts that are under way; see irq.h.
// On x86-64 that is a per-CPU variable, whose address only some kernels tell. It lies at a known distance from the CPU's run queue.
type preemptCount struct {
	source uint64
	runQueue
	distance int32
	// hardShift is the first bit of the count of hard interrupts.
	hardShift uint64
}

// runQueue leads from a task to its CPU's variables.
type runQueue struct {
	// toGroup and toQueue are the offsets of the pointers on the way, and place is the queue's among those variables.
	toGroup, toQueue, place uint32
}

func findRunQueue(kernel *ktypes.Kernel) (q runQueue, found bool) {
	var hasGroup, hasLink bool
	q.place, found = kernel.PerCPU("runqueues")
	q.toGroup, hasGroup = kernel.Offset("task_struct", "se", "cfs_rq")
	q.toQueue, hasLink = kernel.Offset("cfs_rq", "rq")
	return q, found && hasGroup && hasLink
}

// The sources.
const (
	countInTask = iota + 1
	countByQueue
)

// What a probe itself adds to the count.
const ownInterrupt, mayTrap = 1 << 16, 1 << 17

func (p *Probes) findPreemptCount() (c preemptCount) {
	kernel := p.options.Finder.Kernel()
	// Kernels that count how often interrupts have been disabled have put that in between.
	if _, countsDisabling := kernel.PerCPU("local_interrupt_disable_state"); countsDisabling {
		c.hardShift = 24
	} else {
		c.hardShift = 16
	}
	if offset, found := kernel.Offset("task_struct", "thread_info", "preempt_count"); found {
		c.source, c.distance = countInTask, int32(offset)
		return c
	}
	count, found := kernel.PerCPU("__preempt_count")
	if hot, isHot := kernel.PerCPU("pcpu_hot"); isHot { // Linux 6.2 to 6.14
		count, found = kernel.Offset("pcpu_hot", "preempt_count")
		count += hot
	}
	queue, hasQueue := findRunQueue(kernel)
	if !found || !hasQueue {
		p.tell("on this kernel ktrace cannot tell an interrupt from the task that it lands on: that needs BTF and CONFIG_FAIR_GROUP_SCHED=y")
		return preemptCount{}
	}
	c.source, c.runQueue, c.distance = countByQueue, queue, int32(count-queue.place)
	return c
}

// firesInKernel is false for the sites in programs, and for those that ktrace runs itself.
func (s *Site) firesInKernel() bool {
	traits := s.Kind.Traits()
	return !traits.User && traits.Shape != probe.None && traits.Shape != probe.Cursor
}

// firesInInterrupts is false for the sites that only a task can reach.
func (s *Site) firesInInterrupts() bool {
	isSyscall := s.Target == probe.SyscallCategory || s.Target == "raw_syscalls" || s.Symbol == "sys_enter" || s.Symbol == "sys_exit"
	return s.firesInKernel() && !isSyscall
}

func (f patcher) preemptRelocation(number int) patch {
	if !f.site.firesInInterrupts() {
		return patch{width: asm.DWord}
	}
	c := f.probes.preemptCount()
	switch number {
	case relocationToGroup:
		return constant(uint64(c.toGroup))
	case relocationToQueue:
		return constant(uint64(c.toQueue))
	}
	// A sample is taken in an interrupt of its own, and is about what that has interrupted.
	var own uint64
	if f.site.isTimed() {
		own = ownInterrupt
	} else if f.site.Kind == probe.Kprobe && f.site.Inside && probe.Host() == probe.AMD64 {
		own = mayTrap
	}
	if c.source == 0 {
		return constant(0)
	}
	return constant(c.source | c.hardShift<<8 | own | uint64(c.distance)<<32)
}

// isTimed reports whether a site fires in an interrupt that it has asked for.
func (s *Site) isTimed() bool {
	return s.Kind == probe.Profile || s.Kind == probe.Hardware || s.Kind == probe.Watchpoint || s.Kind == probe.Software && strings.HasSuffix(s.Symbol, "-clock")
}

// feedsOnOutput reports whether a site's records are left out while ktrace writes its output. A sample would come all the same, and a switch is also the next task's.
func (s *Site) feedsOnOutput() bool {
	return s.firesInKernel() && !s.isTimed() && s.Symbol != "sched_switch"
}
