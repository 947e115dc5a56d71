package child

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A witness is an idle process in this one's group, with all signals blocked. It tells a SIGINT or SIGHUP that the whole group
// has had, as from a terminal, from one for this process alone. A command that is cleaning up after the first must not get a second.
type witness struct{ pid, ask int }

// witnessName keeps it out of a killall of this program.
var witnessName = []byte("kt-witness\x00")

const terminalSignals = 1<<(unix.SIGHUP-1) | 1<<(unix.SIGINT-1)

func startWitness() (*witness, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	defer unix.Close(pipe[0])
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pid, pidfd, err := (&plan{sleep: uintptr(pipe[0])}).fork()
	if err != nil {
		return nil, errors.Join(err, unix.Close(pipe[1]))
	}
	unix.Close(pidfd)
	return &witness{pid, pipe[1]}, nil
}

// witness is the forked process. It exits once its pipe has a byte or no writer, with its pending signals as its status.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (p *plan) witness() {
	_, _, _ = syscall.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&witnessName[0])), 0)
	_, _, _ = syscall.RawSyscall(unix.SYS_DUP3, p.sleep, 0, 0)
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE_RANGE, 1, 1<<31, 0)
	_, _, _ = syscall.RawSyscall(unix.SYS_READ, 0, uintptr(unsafe.Pointer(&p.message)), 1)
	_, _, _ = syscall.RawSyscall(unix.SYS_RT_SIGPENDING, uintptr(unsafe.Pointer(&p.mask)), sigsetSize, 0)
	for {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, uintptr(p.mask.Val[0]&terminalSignals), 0, 0)
	}
}

// dismiss ends the witness, and returns a bit for each of SIGHUP and SIGINT that the group has had.
func (w *witness) dismiss() (signals uint64) {
	_, _ = unix.Write(w.ask, []byte{1}) // another command that has yet to run may have the pipe open
	unix.Close(w.ask)
	_ = unix.Kill(w.pid, unix.SIGCONT)
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(w.pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return uint64(max(status.ExitStatus(), 0))
}
