package ring

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm wakes the pump when a ring has filled to its watermark. It is an
// epoll set that Go's own poller waits for: a goroutine that blocks in a system
// call keeps the runtime's monitor awake, at a thousand system calls a second.
type alarm struct {
	set  int
	file *os.File
	conn syscall.RawConn
	// bell is an eventfd in the set.
	bell int
}

func newAlarm() (_ *alarm, err error) {
	a := &alarm{bell: -1}
	if a.set, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	err = unix.SetNonblock(a.set, true)
	a.file = os.NewFile(uintptr(a.set), "epoll")
	if err == nil {
		a.conn, err = a.file.SyscallConn()
	}
	if err == nil {
		a.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	}
	if err == nil {
		err = a.watch(a.bell)
	}
	if err != nil {
		_ = a.close() // the cause matters, not the tidying
		return nil, fmt.Errorf("set up an epoll set: %w", err)
	}
	return a, nil
}

// watch adds a descriptor to the set, for as long as its file is open.
func (a *alarm) watch(fd int) error {
	return unix.EpollCtl(a.set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
}

// ring ends the present wait, or else the next.
func (a *alarm) ring() {
	_, _ = unix.Write(a.bell, binary.NativeEndian.AppendUint64(nil, 1)) // fails only when it is ringing anyway
}

// wait returns at the next signal or, at the latest, after the timeout.
func (a *alarm) wait(timeout time.Duration) {
	var count [8]byte
	var woken bool
	_ = a.file.SetReadDeadline(time.Now().Add(timeout)) // an epoll set takes deadlines
	_ = a.conn.Read(func(uintptr) bool {                // fails at the deadline
		n, _ := unix.Read(a.bell, count[:])
		done := woken || n > 0
		woken = true
		return done
	})
}

func (a *alarm) close() error { return errors.Join(a.file.Close(), unix.Close(a.bell)) }
