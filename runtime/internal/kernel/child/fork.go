package child

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/kernel/child/nofile"
)

const (
	lastSignal = 64
	sigsetSize = 8
	sigIgnore  = 1
)

// sigaction is the kernel's struct, which is the same on x86-64 and arm64.
type sigaction struct{ handler, flags, restorer, mask uintptr }

// A plan holds everything that the forked process uses. It has no Go runtime, so
// it can neither allocate nor grow its stack.
type plan struct {
	// path is nil for a witness.
	path        *byte
	argv, env   []*byte
	sleep, wake uintptr // the ends of the pipe
	shared      *shared
	// files is the limit on open files to go back to, unless it is zero.
	files nofile.Limit
	// ignored has a bit for each signal to ignore again.
	ignored uint64

	pidfd                 int32
	mask                  unix.Sigset_t
	action, reset, ignore sigaction
	message               byte
}

// ignoredAtStart is read before the program can have asked for these signals. Go's runtime forgets whether any other was ignored.
var ignoredAtStart = func() (set uint64) {
	for _, s := range []unix.Signal{unix.SIGHUP, unix.SIGINT} {
		if signal.Ignored(s) {
			set |= 1 << (s - 1)
		}
	}
	return set
}()

func newPlan(path string, argv []string) (p *plan, err error) {
	p = &plan{ignored: ignoredAtStart, ignore: sigaction{handler: sigIgnore}}
	// A program that has set its own limit means it for its children too.
	var now unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &now) == nil && now.Max == nofile.Original.Hard && now.Cur == now.Max-1 {
		p.files = nofile.Original
	}
	if p.path, err = syscall.BytePtrFromString(path); err != nil {
		return nil, err
	}
	if p.argv, err = syscall.SlicePtrFromStrings(argv); err != nil {
		return nil, err
	}
	p.env, err = syscall.SlicePtrFromStrings(os.Environ())
	return p, err
}

// fork must be called on a locked thread. It blocks signals meanwhile, as Go's handlers must not run in the child.
func (p *plan) fork() (pid, pidfd int, err error) {
	var all unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &p.mask); err != nil {
		return 0, 0, err
	}
	result, errno := p.clone()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &p.mask, nil) // as above, which worked
	runtime.KeepAlive(p)
	if errno != 0 {
		return 0, 0, errno
	}
	return int(result), int(p.pidfd), nil
}

// clone returns only in the parent.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (p *plan) clone() (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall(unix.SYS_CLONE, unix.CLONE_PIDFD|uintptr(unix.SIGCHLD), 0, uintptr(unsafe.Pointer(&p.pidfd)))
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	if p.path == nil {
		p.witness()
	}

	// As exec would, keep the signals that are ignored and reset the others.
	for signal := uintptr(1); signal <= lastSignal; signal++ {
		_, _, errno = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&p.action)), sigsetSize, 0, 0)
		if p.ignored>>(signal-1)&1 != 0 {
			_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&p.ignore)), 0, sigsetSize, 0, 0)
		} else if errno == 0 && p.action.handler != sigIgnore {
			_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&p.reset)), 0, sigsetSize, 0, 0)
		}
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&p.mask)), 0, sigsetSize, 0, 0)
	if p.files.Hard != 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&p.files)), 0, 0, 0)
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGTERM), 0)

	// A parent that died before the prctl shows as the end of the pipe.
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, p.wake, 0, 0)
	if n, _, _ := syscall.RawSyscall(unix.SYS_READ, p.sleep, uintptr(unsafe.Pointer(&p.message)), 1); n == 1 {
		// Plain accesses, since the race detector turns atomic ones into calls.
		*(*uint32)(unsafe.Pointer(&p.shared.spinning)) = 1
		for load(unsafe.Pointer(&p.shared.released)) == 0 { //nolint:revive // it spins on purpose
		}
		_, _, errno = syscall.RawSyscall(unix.SYS_EXECVE,
			uintptr(unsafe.Pointer(p.path)), uintptr(unsafe.Pointer(&p.argv[0])), uintptr(unsafe.Pointer(&p.env[0])))
		*(*uint32)(unsafe.Pointer(&p.shared.errno)) = uint32(errno)
	}
	for {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 127, 0, 0)
	}
}

// load is a call so that the compiler reads the word each time.
//
//go:nosplit
//go:norace
//go:nocheckptr
//go:noinline
func load(word unsafe.Pointer) uint32 { return *(*uint32)(word) }
