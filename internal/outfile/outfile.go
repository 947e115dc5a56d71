// Package outfile makes the files that hold traced data.
//
// Only their owner can read them, since they have kernel addresses and other people's buffers. A file that replaces
// another has a temporary name until Keep, so a run that fails costs no earlier file.
package outfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// File is one output.
type File struct {
	file  *os.File
	path  string
	claim *Claim
	// keep puts the file in the place of an earlier one, and discard undoes Create. Both are nil once it is kept.
	keep, discard func() error
	// inPlace is set while the file still has its earlier content.
	inPlace bool
}

// Create makes a file for path, unless what is there cannot be made again. A device or a pipe is written to at once.
func Create(path string, content Content) (_ *File, err error) {
	if err := Check(path, content); err != nil {
		return nil, err
	}
	f := &File{path: path}
	if err = f.open(); err != nil {
		return nil, errors.Join(f.explain("create", err), f.Close())
	}
	return f, nil
}

func (f *File) open() (err error) {
	earlier, missing := os.Stat(f.path)
	for _, fd := range []int{unix.Stdout, unix.Stderr} {
		// The shell has chosen who reads /dev/stdout, and whether it is appended to.
		if stream, err := os.Stat(descriptorPath(uintptr(fd))); err == nil && missing == nil && os.SameFile(earlier, stream) {
			fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
			f.file = os.NewFile(uintptr(fd), f.path)
			return err
		}
	}
	// The kernel follows any link, with its checks on who may plant one.
	if f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600); err != nil {
		return err
	}
	info, err := f.file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	name, _ := os.Readlink(descriptorPath(f.file.Fd())) // a file without one is written in place
	if f.claim, err = ClaimName(cmp.Or(name, f.path)); err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); missing != nil && ok && int(owner.Uid) == os.Geteuid() {
		f.discard = func() error { return removeIfEmpty(name) }
		giveToUser(f.file)
		return nil
	}
	f.replace(name, info)
	return nil
}

// replace prefers a new file, since others may hold the earlier one open.
func (f *File) replace(name string, earlier fs.FileInfo) {
	var stat unix.Statx_t
	named, err := os.Lstat(name)
	if err == nil && os.SameFile(named, earlier) && unix.Statx(unix.AT_FDCWD, name, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		if file, err := os.CreateTemp(filepath.Dir(name), ".ktrace-*"); err == nil {
			f.file.Close()
			f.file, f.keep, f.discard = file, func() error { return os.Rename(file.Name(), name) }, func() error { return os.Remove(file.Name()) }
			giveToUser(file)
			return
		}
	}
	// It is mounted by itself, or its folder cannot be written to.
	f.inPlace, f.keep = true, func() error {
		if err := f.file.Chmod(0o600); err != nil {
			return err
		}
		return f.file.Truncate(0)
	}
}

func descriptorPath(fd uintptr) string { return fmt.Sprint("/proc/self/fd/", fd) }

func removeIfEmpty(name string) error {
	if info, err := os.Lstat(name); err != nil || info.Size() > 0 {
		return nil //nolint:nilerr // it is gone already
	}
	return os.Remove(name)
}

// giveToUser lets whoever ran sudo open the file, as in a browser.
func giveToUser(file *os.File) {
	user, noUser := strconv.Atoi(os.Getenv("SUDO_UID"))
	group, noGroup := strconv.Atoi(os.Getenv("SUDO_GID"))
	if noUser == nil && noGroup == nil && os.Geteuid() == 0 {
		_ = file.Chown(user, group) // some file systems have no owners
	}
}

// Write implements io.Writer.
func (f *File) Write(data []byte) (int, error) {
	if f.inPlace {
		if err := f.Keep(); err != nil {
			return 0, err
		}
	}
	n, err := f.file.Write(data)
	return n, f.explain("write", err)
}

// Keep gives the file its name, in place of any earlier one.
func (f *File) Keep() error {
	if f.keep != nil {
		if err := f.keep(); err != nil {
			return f.explain("write", err)
		}
	}
	f.keep, f.discard, f.inPlace = nil, nil, false
	return nil
}

// Sync makes what was written outlast a crash of the machine, if the file is of a kind that can.
func (f *File) Sync() error {
	err := f.file.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return f.explain("write", err)
}

// Close closes the file. Unless it was kept, an earlier one stays as it was, and an empty one goes.
func (f *File) Close() (err error) {
	if f.file != nil {
		err = f.explain("write", f.file.Close())
	}
	if f.discard != nil {
		err = errors.Join(err, f.discard())
	}
	return errors.Join(err, f.claim.Close())
}

// OS returns the open file, to ask whether it is a terminal.
func (f *File) OS() *os.File { return f.file }

// explain words an error with the file's real name.
func (f *File) explain(verb string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot %s %s: %w", verb, f.path, pathErr.Err)
	}
	return err
}

// Stream returns a File that writes to one that is open already, such as a pipe.
func Stream(file *os.File) *File { return &File{file: file, path: file.Name()} }

// WriteAll makes a file with some content.
func WriteAll(path string, data []byte) error {
	f, err := Create(path, Other)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Keep()
	}
	return errors.Join(err, f.Close())
}
