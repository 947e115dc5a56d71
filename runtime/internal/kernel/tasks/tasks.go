// Package tasks looks at the kernel's tasks and their open files, by BPF iterators. That neither stops nor wakes any of them.
//
// Only the tasks of ktrace's pid namespace are seen, and every id is of that namespace unless its name says otherwise.
package tasks

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
)

// MaxKernelFrames is the room for a Task's kernel stack.
const MaxKernelFrames = 64

// Task is one thread at one moment. Its registers and its stack count only if it is not on a CPU.
type Task struct {
	level, ownLevel uint32
	PID, TID        uint32
	// Parent is a process, and Tracer a thread. That is the parent's own unless the task is traced.
	Parent, Tracer uint32
	// OwnTID is the id that the thread knows itself by, in its Namespace.
	OwnTID    uint32
	Namespace uint64

	state, exitState uint32
	OnCPU            bool
	InIOWait, frozen bool
	comm             [16]byte
	switches         [2]uint64
	// These are the kernel's addresses, which only tell whether two tasks share them. Memory is 0 for a kernel thread.
	Memory, Files uint64
	// ClearedAtExit is the futex that the kernel wakes when the thread ends.
	ClearedAtExit uint64
	ThreadPointer uint64

	leftCPU, queueClock, queueTaskClock, now uint64

	// Registers is its struct pt_regs.
	Registers   [36]uint64
	kernelStack [MaxKernelFrames]uint64
}

// Comm returns the thread's name.
func (t *Task) Comm() string { return unix.ByteSliceToString(t.comm[:]) }

// KernelStack returns the kernel's frames, innermost first.
func (t *Task) KernelStack() []uint64 {
	if end := slices.Index(t.kernelStack[:], 0); end >= 0 {
		return t.kernelStack[:end]
	}
	return t.kernelStack[:]
}

// State is what a task is doing.
type State string

// The states.
const (
	Running         State = "running"
	Runnable        State = "runnable"
	Sleeping        State = "sleeping"
	Uninterruptible State = "uninterruptible"
	Stopped         State = "stopped"
	Traced          State = "traced"
	Frozen          State = "frozen"
	Exited          State = "exited"
)

// State returns what the task was doing.
func (t *Task) State() State {
	const uninterruptible, stopped, traced, noLoad, frozen, waking = 2, 4, 8, 0x400, 0x8000, 0x200
	switch {
	case t.exitState != 0:
		return Exited
	case t.OnCPU:
		return Running
	case t.state == 0 || t.state == waking:
		return Runnable
	case t.state&traced != 0:
		return Traced
	case t.state&stopped != 0:
		return Stopped
	case t.state&(uninterruptible|noLoad) == uninterruptible:
		return Uninterruptible
	case t.frozen || t.state&frozen != 0: // a stopped task has that flag too, and so has the parent of a vfork
		return Frozen
	}
	return Sleeping
}

// StillAt reports whether a thread has not run between an earlier look and this one.
func (t *Task) StillAt(earlier *Task) bool {
	return !t.OnCPU && !earlier.OnCPU && t.switches == earlier.switches && t.Memory == earlier.Memory && t.exitState == earlier.exitState
}

// Waited returns how long the thread has been off its CPU, to within a tick, or 0 if the kernel does not know.
// The scheduler's clock leaves out the time that this CPU has spent on interrupts.
func (t *Task) Waited() time.Duration {
	if t.OnCPU || t.leftCPU == 0 || t.queueClock == 0 {
		return 0
	}
	return max(time.Duration(t.queueTaskClock-t.leftCPU), 0) + max(time.Duration(t.now-t.queueClock), 0)
}

// Is32Bit reports whether the thread runs 32-bit code.
func (t *Task) Is32Bit() bool {
	const codeSegment, user64, pstate, aarch32 = 17, 0x33, 33, 0x10
	if runtime.GOARCH == "arm64" {
		return t.Registers[pstate]&aarch32 != 0
	}
	return uint16(t.Registers[codeSegment]) != user64
}

// Call returns the system call that the thread is in.
func (t *Task) Call() (number int, arguments [6]uint64, inCall bool) {
	// The number's place in pt_regs, and then those of the arguments.
	places := [7]int{15, 14, 13, 12, 7, 9, 8}
	if runtime.GOARCH == "arm64" {
		places = [7]int{35, 34, 1, 2, 3, 4, 5}
	} else if t.Is32Bit() {
		places = [7]int{15, 5, 11, 12, 13, 14, 4}
	}
	for i := range arguments {
		arguments[i] = t.Registers[places[i+1]]
	}
	number = int(int32(t.Registers[places[0]]))
	return number, arguments, number >= 0 && t.HasUserCode()
}

// HasUserCode is false for the kernel's threads, for io_uring's workers, and once a thread has left its memory.
func (t *Task) HasUserCode() bool {
	pc := 16
	if runtime.GOARCH == "arm64" {
		pc = 32
	}
	return t.Memory != 0 && t.Registers[pc] != 0
}

// Selection chooses processes.
type Selection struct {
	All              bool
	PIDs, ChildrenOf []uint32
}

// A key of the set of wanted processes is a pid, a parent's pid with childKey, or allKey.
const childKey, allKey = 1 << 29, 1 << 30

// Reader looks at tasks and files. It is not safe for concurrent use.
type Reader struct {
	kernel *ktypes.Kernel
	wanted *ebpf.Map
	tasks  *iterator[Task]
	files  *iterator[File] // nil until it is needed
}

// Open returns a reader of the running kernel.
func Open(kernel *ktypes.Kernel) (r *Reader, err error) {
	if err := kernel.Check(); err != nil {
		return nil, err
	}
	const maxWanted = 1 << 16
	r = &Reader{kernel: kernel}
	r.wanted, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 4, ValueSize: 1, MaxEntries: maxWanted, Flags: unix.BPF_F_NO_PREALLOC})
	if err != nil {
		return nil, err
	}
	if r.tasks, err = newIterator(kernel, "task", r.readTask); err != nil {
		return nil, errors.Join(err, r.wanted.Close())
	}
	return r, nil
}

const levelPath = "task_struct.thread_pid pid.level"

func (r *Reader) readTask(p *program, t *Task) {
	p.emit(asm.FnGetCurrentTask.Call(), asm.Mov.Reg(other, asm.R0))
	read(p, &t.level, other, levelPath)
	readID(p, &t.PID, "task_struct.group_leader", &t.level, "nr")
	readID(p, &t.Parent, "task_struct.real_parent task_struct.group_leader", &t.level, "nr")
	wanted := p.newLabel()
	p.jumpIfIn(r.wanted, &t.PID, 0, wanted)
	p.jumpIfIn(r.wanted, &t.Parent, childKey, wanted)
	p.jumpIfIn(r.wanted, nil, allKey, wanted)
	p.emit(asm.Ja.Label(done))
	p.label(wanted)

	// The counts come first, so that a later look shows whether it has run since any of the rest was read.
	read(p, &t.switches[0], task, "task_struct.nvcsw")
	read(p, &t.switches[1], task, "task_struct.nivcsw")
	p.readBit(&t.OnCPU, task, "task_struct.on_cpu")
	read(p, &t.state, task, "task_struct.__state", "task_struct.state")
	read(p, &t.exitState, task, "task_struct.exit_state")
	p.readBit(&t.InIOWait, task, "task_struct.in_iowait")
	p.readBit(&t.frozen, task, "task_struct.frozen")

	read(p, &t.ownLevel, task, levelPath)
	readID(p, &t.TID, "", &t.level, "nr")
	readID(p, &t.OwnTID, "", &t.ownLevel, "nr")
	readID(p, &t.Namespace, "", &t.ownLevel, "ns")
	readID(p, &t.Tracer, "task_struct.parent", &t.level, "nr")
	read(p, &t.comm, task, "task_struct.comm")
	read(p, &t.Memory, task, "task_struct.mm")
	read(p, &t.Files, task, "task_struct.files")
	read(p, &t.ClearedAtExit, task, "task_struct.clear_child_tid")
	read(p, &t.ThreadPointer, task, "task_struct.thread.fsbase", "task_struct.thread.uw.tp_value")

	const queue = "task_struct.se.cfs_rq cfs_rq.rq "
	read(p, &t.leftCPU, task, "task_struct.se.exec_start")
	read(p, &t.queueClock, task, queue+"rq.clock")
	read(p, &t.queueTaskClock, task, queue+"rq.clock_task")
	read(p, &t.now, other, queue+"rq.clock")

	size, _ := p.kernel.Size("pt_regs")
	p.emit(asm.Mov.Reg(asm.R1, task), asm.FnTaskPtRegs.Call(), asm.Mov.Reg(asm.R3, asm.R0))
	p.copyTo(offsetOf(p, &t.Registers), int32(min(size, 8*uint32(len(t.Registers)))))
	p.emit(
		asm.Mov.Reg(asm.R1, task), asm.Mov.Reg(asm.R2, record), asm.Add.Imm(asm.R2, offsetOf(p, &t.kernelStack)),
		asm.Mov.Imm(asm.R3, 8*MaxKernelFrames), asm.Mov.Imm(asm.R4, 0), asm.FnGetTaskStack.Call(),
	)
}

// Tasks returns the threads of some processes, by id.
func (r *Reader) Tasks(chosen Selection) (found []*Task, err error) {
	keys := slices.Clone(chosen.PIDs)
	for _, pid := range chosen.ChildrenOf {
		keys = append(keys, pid|childKey)
	}
	if chosen.All {
		keys = []uint32{allKey}
	}
	for _, key := range keys {
		defer r.wanted.Delete(key) //nolint:errcheck // a key may be there twice
		if err := r.wanted.Put(key, uint8(1)); err != nil {
			return nil, fmt.Errorf("choose %d processes: %w", len(keys), err)
		}
	}
	err = r.tasks.each(func(t *Task) {
		if t.TID != 0 { // it has not been reaped meanwhile
			found = append(found, new(*t))
		}
	})
	return found, err
}

// Close releases the iterators.
func (r *Reader) Close() error {
	err := errors.Join(r.tasks.link.Close(), r.wanted.Close())
	if r.files != nil {
		err = errors.Join(err, r.files.link.Close())
	}
	return err
}
