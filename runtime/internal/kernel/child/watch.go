package child

import (
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Watcher tells when a process that is not ktrace's child ends.
type Watcher struct {
	pidfd  *os.File
	exited chan struct{}
}

// Watch starts to watch a process.
func Watch(pid int) (*Watcher, error) {
	fd, err := -1, error(unix.ESRCH)
	if pid > 0 && pid <= math.MaxInt32 {
		fd, err = unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	}
	switch {
	case errors.Is(err, unix.ESRCH):
		return nil, fmt.Errorf("there is no process %d", pid)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("%[1]d is a thread, not a process: give its process, and add the predicate /tid == %[1]d/", pid)
	case err != nil:
		return nil, fmt.Errorf("watch process %d: %w", pid, err)
	}
	w := &Watcher{pidfd: os.NewFile(uintptr(fd), "pidfd"), exited: make(chan struct{})}
	conn, err := w.pidfd.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	go func() {
		defer close(w.exited)
		_ = conn.Read(func(fd uintptr) bool { // returns early when the file is closed
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}()
	return w, nil
}

// Exited is closed when the process has ended.
func (w *Watcher) Exited() <-chan struct{} { return w.exited }

// Close stops watching.
func (w *Watcher) Close() error { return w.pidfd.Close() }
