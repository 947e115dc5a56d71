package proc

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// File is an open regular file, and how it was when it was opened.
type File struct {
	*os.File
	Size     int64
	modified unix.Timespec
}

var errNotRegular = errors.New("it is not a regular file")

// Open opens a regular file by a path that the user or ktrace has chosen.
func Open(path string) (*File, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return openRegular(fd, nil)
}

// Reopen opens a file anew, even if it has no name.
func Reopen(file *os.File) (*File, error) { return Open(descriptorPath(int(file.Fd()))) }

// openRegular turns an O_PATH descriptor into one that reads. Only a regular file is
// opened: a pipe would block, and a device may act on being opened.
func openRegular(located int, err error) (*File, error) {
	if err != nil {
		return nil, err
	}
	defer unix.Close(located)
	var stat unix.Stat_t
	if err := unix.Fstat(located, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, errNotRegular
	}
	file, err := os.OpenFile(descriptorPath(located), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err) // without the descriptor's path
	}
	return &File{File: file, Size: stat.Size, modified: stat.Mtim}, nil
}

// Is reports whether this is the file that a mapping names.
func (f *File) Is(id FileID) bool {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) != nil {
		return false
	}
	if stat.Ino == id.Inode && stat.Dev == id.Device {
		return true
	}
	return uint32(stat.Ino) == uint32(id.Inode) && f.HidesInode()
}

// HidesInode holds on overlayfs and btrfs. They give stat another device than they give a mapping, and an overlay may add high bits to the inode.
func (f *File) HidesInode() bool {
	system, err := f.system()
	return err == nil && (system.Type == unix.OVERLAYFS_SUPER_MAGIC || system.Type == unix.BTRFS_SUPER_MAGIC)
}

// system has a time limit, since a user's own program may be what answers.
func (f *File) system() (unix.Statfs_t, error) {
	return WithTimeout(func() (system unix.Statfs_t, err error) {
		err = unix.Fstatfs(int(f.Fd()), &system)
		return system, err
	})
}

// WrittenSince reports whether the file was written to between a boot time and its opening.
func (f *File) WrittenSince(bootTime uint64) bool {
	age := time.Since(time.Unix(f.modified.Unix()))
	return bootTime != 0 && age >= 0 && uint64(age) < Now()-bootTime
}

// Unchanged reports whether the file is still as it was opened.
func (f *File) Unchanged() bool {
	var stat unix.Statx_t
	err := unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE|unix.STATX_MTIME, &stat)
	return err == nil && int64(stat.Size) == f.Size && stat.Mtime.Sec == f.modified.Sec && int64(stat.Mtime.Nsec) == f.modified.Nsec
}

// Reader returns the content. On a file system that a user's own program serves, reading it has a time limit.
func (f *File) Reader() io.ReaderAt {
	if system, err := f.system(); err != nil || system.Type == unix.FUSE_SUPER_MAGIC {
		return newTimedReader(f.File)
	}
	return f.File
}
