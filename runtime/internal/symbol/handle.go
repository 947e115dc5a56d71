package symbol

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// openByInode finds a file whose path is of no use, as in a container that has
// already gone. It knows how ext4, XFS and tmpfs make a handle of an inode.
func openByInode(id fileID, generation uint32) *source {
	const inodeAndGeneration, wideXFS = 1, 0x81
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	device := fmt.Sprintf("%d:%d", unix.Major(id.device), unix.Minor(id.device))
	order := binary.NativeEndian
	for line := range strings.Lines(string(mounts)) {
		mount, system, _ := strings.Cut(line, " - ")
		fields := strings.Fields(mount)
		if len(fields) < 5 || fields[2] != device {
			continue
		}
		var handle unix.FileHandle
		switch kind, _, _ := strings.Cut(system, " "); kind {
		case "ext4":
			handle = unix.NewFileHandle(inodeAndGeneration, order.AppendUint32(order.AppendUint32(nil, uint32(id.inode)), generation))
		case "xfs":
			handle = unix.NewFileHandle(wideXFS, order.AppendUint32(order.AppendUint64(nil, id.inode), generation))
		case "tmpfs":
			handle = unix.NewFileHandle(inodeAndGeneration, order.AppendUint64(order.AppendUint32(nil, generation), id.inode))
		default:
			return nil
		}
		if folder, err := unix.Open(fields[4], unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
			s := reopen(unix.OpenByHandleAt(folder, handle, unix.O_PATH|unix.O_CLOEXEC))
			unix.Close(folder)
			return s
		}
	}
	return nil
}
