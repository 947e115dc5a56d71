package main

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// tellSystemdReady lets a service of Type=notify count as started. It does nothing outside one.
func tellSystemdReady() error {
	path := os.Getenv("NOTIFY_SOCKET")
	if path == "" {
		return nil
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(socket)
		err = unix.Sendto(socket, []byte("READY=1\n"), unix.MSG_DONTWAIT, &unix.SockaddrUnix{Name: path})
	}
	if err != nil {
		return fmt.Errorf("cannot tell systemd that tracing has started (NOTIFY_SOCKET is %q): %w", path, err)
	}
	return nil
}
