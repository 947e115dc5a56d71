package proc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// FileID names one file. Device is encoded as stat gives it.
type FileID struct {
	Device, Inode uint64
	Generation    uint32
}

// MinorBits is the width of the minor number in the kernel's own encoding of a device, which probes see.
const MinorBits = 20

// KernelDevice turns that encoding into stat's.
func KernelDevice(device uint32) uint64 {
	return unix.Mkdev(device>>MinorBits, device&(1<<MinorBits-1))
}

var errNoHandle = errors.New("the file is on no mounted ext4 or XFS")

// OpenInode opens a regular file by its number. That finds a file whose path is of no
// use, as in a container that has already gone, and leaves a traced process no
// way to put another file in its place.
func OpenInode(id FileID) (*File, error) { return openRegular(locateInode(id)) }

// locateInode returns an O_PATH descriptor. It knows how some file systems make a handle of an inode.
func locateInode(id FileID) (fd int, err error) {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return -1, err
	}
	device := fmt.Sprintf("%d:%d", unix.Major(id.Device), unix.Minor(id.Device))
	for line := range strings.Lines(string(mounts)) {
		mount, system, _ := strings.Cut(line, " - ")
		fields := strings.Fields(mount)
		if len(fields) < 5 || fields[2] != device {
			continue
		}
		kind, _, _ := strings.Cut(system, " ")
		handle, known := id.handle(kind)
		if !known {
			break
		}
		if folder, ok := openMount(fields[4], id.Device); ok {
			defer unix.Close(folder)
			return unix.OpenByHandleAt(folder, handle, unix.O_PATH|unix.O_CLOEXEC)
		}
	}
	return -1, errNoHandle
}

func (id FileID) handle(system string) (unix.FileHandle, bool) {
	const inodeAndGeneration, wideXFS = 1, 0x81
	order := binary.NativeEndian
	switch system {
	case "ext4":
		return unix.NewFileHandle(inodeAndGeneration, order.AppendUint32(order.AppendUint32(nil, uint32(id.Inode)), id.Generation)), true
	case "xfs":
		return unix.NewFileHandle(wideXFS, order.AppendUint32(order.AppendUint64(nil, id.Inode), id.Generation)), true
	}
	return unix.FileHandle{}, false
}

// openMount opens a mount point, unless another file system has been mounted over it.
func openMount(path string, device uint64) (fd int, ok bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, 0, &stat)
	if err != nil || unix.Mkdev(stat.Dev_major, stat.Dev_minor) != device {
		return -1, false
	}
	fd, err = unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd, err == nil
}
