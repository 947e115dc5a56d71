// Package child runs the command that is being traced.
//
// The process must exist early, since the probes are loaded with its pid, and
// must do nothing until they are live. So it is forked and waits before its
// exec: asleep on a pipe while ktrace loads, and for the last moment spinning on
// a shared page, so that the first system call that a probe sees is the execve.
package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// Patience is how long Close lets a command clean up.
const Patience = 30 * time.Second

// shared is the page through which the two processes talk without system calls.
type shared struct {
	spinning atomic.Uint32
	released atomic.Uint32
	errno    atomic.Uint32 // of a failed exec
}

// Child is a command's process.
type Child struct {
	PID int

	path    string
	pidfd   int
	wake    int // the pipe that it sleeps on
	page    []byte
	shared  *shared
	exited  chan struct{}
	status  unix.WaitStatus
	witness *witness
	// interrupted is when it was asked to end.
	interrupted time.Time
}

// Start forks a process that runs argv once it is released. It gets SIGTERM if this process dies.
func Start(argv []string) (*Child, error) {
	path, err := exec.LookPath(argv[0])
	if lookup := (*exec.Error)(nil); errors.As(err, &lookup) {
		return nil, fmt.Errorf("cannot run %q: %w", argv[0], lookup.Err)
	}
	plan, err := newPlan(path, argv)
	if err != nil {
		return nil, fmt.Errorf("cannot run %q: %w", argv[0], err)
	}
	c := &Child{path: path, exited: make(chan struct{})}
	if c.page, err = unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON); err != nil {
		return nil, fmt.Errorf("map a page for the command: %w", err)
	}
	c.shared = (*shared)(unsafe.Pointer(&c.page[0]))
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, errors.Join(fmt.Errorf("create a pipe for the command: %w", err), unix.Munmap(c.page))
	}
	defer unix.Close(pipe[0])
	c.wake = pipe[1]
	plan.shared, plan.sleep, plan.wake = c.shared, uintptr(pipe[0]), uintptr(pipe[1])

	started := make(chan error)
	go c.supervise(plan, started)
	if err := <-started; err != nil {
		return nil, errors.Join(fmt.Errorf("start %q: %w", argv[0], err), unix.Close(c.wake), unix.Munmap(c.page))
	}
	if c.witness, err = startWitness(); err != nil {
		return nil, errors.Join(fmt.Errorf("start %q: %w", argv[0], err), c.Close())
	}
	return c, nil
}

// supervise keeps the forking thread alive as long as the child, since it is
// the thread's death that sends the parent-death signal.
func (c *Child) supervise(plan *plan, started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var err error
	c.PID, c.pidfd, err = plan.fork()
	if started <- err; err != nil {
		return
	}
	for {
		if _, err := unix.Wait4(c.PID, &c.status, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	close(c.exited)
}

// Prepare wakes the child, and returns once it has made its last system call before the exec.
func (c *Child) Prepare() {
	_, _ = unix.Write(c.wake, []byte{1}) // fails only if the child is dead, which Exited tells
	for giveUp := time.Now().Add(time.Second); c.shared.spinning.Load() == 0 && time.Now().Before(giveUp); {
		select {
		case <-c.exited:
			return
		default:
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
		}
	}
}

// Release lets a prepared child run its command.
func (c *Child) Release() { c.shared.released.Store(1) }

// Exited is closed when the process has ended.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Result says, after the exit, how the command ended or why it could not run.
func (c *Child) Result() (unix.WaitStatus, error) {
	switch errno := syscall.Errno(c.shared.errno.Load()); errno {
	case 0:
		return c.status, nil
	case unix.ENOEXEC:
		return c.status, fmt.Errorf("cannot run %s: %w; a script needs a #! line", c.path, errno)
	default:
		return c.status, fmt.Errorf("cannot run %s: %w", c.path, errno)
	}
}

// Interrupt asks the process to end with SIGTERM, unless it has been asked, by this or by a signal to its group.
func (c *Child) Interrupt() {
	if !c.interrupted.IsZero() {
		return
	}
	c.interrupted = time.Now()
	var signals uint64
	if c.witness != nil {
		signals = c.witness.dismiss() &^ ignoredAtStart
	}
	if group, _ := unix.Getpgid(c.PID); signals == 0 || group != unix.Getpgrp() {
		_ = unix.PidfdSendSignal(c.pidfd, unix.SIGTERM, nil, 0) // fails if it has ended
	}
	if proc.Stopped(c.PID) {
		_ = unix.PidfdSendSignal(c.pidfd, unix.SIGCONT, nil, 0)
	}
}

// Terminate returns when the process has ended. If ctx is done first it kills it, and reports that.
func (c *Child) Terminate(ctx context.Context) (killed bool) {
	c.Interrupt()
	select {
	case <-c.exited:
	case <-ctx.Done():
		killed = unix.PidfdSendSignal(c.pidfd, unix.SIGKILL, nil, 0) == nil
		<-c.exited
	}
	return killed
}

// Close terminates the process, within Patience of the first request, and releases what was held for it.
func (c *Child) Close() error {
	c.Interrupt()
	ctx, cancel := context.WithDeadline(context.Background(), c.interrupted.Add(Patience))
	defer cancel()
	c.Terminate(ctx)
	return errors.Join(unix.Close(c.wake), unix.Close(c.pidfd), unix.Munmap(c.page))
}
