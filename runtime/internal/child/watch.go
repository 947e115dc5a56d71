package child

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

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

// VisitDescendants calls visit for each process below pid, parents first. A
// parent is visited before its children are listed, so that a caller that
// follows forks from then on misses none.
func VisitDescendants(pid int, visit func(pid int)) error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not belong to this pid namespace; mount one that does")
	}
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return errors.New("this kernel does not list a process's children (CONFIG_PROC_CHILDREN)")
	}
	seen := map[int]bool{pid: true}
	for queue := []int{pid}; len(queue) > 0; queue = queue[1:] {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", queue[0]))
		for _, list := range lists {
			text, _ := os.ReadFile(list) // the thread may have ended
			for field := range strings.FieldsSeq(string(text)) {
				if child, err := strconv.Atoi(field); err == nil && !seen[child] {
					seen[child] = true
					visit(child)
					queue = append(queue, child)
				}
			}
		}
	}
	return nil
}
