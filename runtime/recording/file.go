package recording

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// File is where a recording goes. Only its owner can read it, since it holds
// kernel addresses and traced data. If it replaces another it has a temporary
// name until Keep, so a run that fails to start costs no earlier file.
type File struct {
	file      *os.File
	path      string
	temporary bool
}

// Create makes a file for path. A device or a pipe there, such as /dev/stdout,
// is not replaced but written to at once.
func Create(path string) (*File, error) {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return writeThrough(path)
	}
	return replace(path)
}

func replace(path string) (*File, error) {
	file, err := os.CreateTemp(filepath.Dir(path), ".ktrace-*")
	f := &File{file: file, path: path, temporary: true}
	if err != nil {
		return nil, f.explain("create", err)
	}
	return f, nil
}

func writeThrough(path string) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	f := &File{file: file, path: path}
	if err != nil {
		return nil, f.explain("create", err)
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		// A link led to an earlier file. The kernel has followed it, with its checks on who may plant one.
		if target, ok := nameOf(file, info); ok && info.Size() > 0 {
			file.Close()
			return replace(target)
		}
		if err = file.Chmod(0o600); err == nil {
			err = file.Truncate(0)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

func nameOf(file *os.File, info fs.FileInfo) (string, bool) {
	name, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", file.Fd())) // "" fails below
	named, err := os.Lstat(name)
	return name, err == nil && os.SameFile(info, named)
}

// Write implements io.Writer.
func (f *File) Write(data []byte) (int, error) {
	n, err := f.file.Write(data)
	return n, f.explain("write", err)
}

// Keep gives the file its name, in place of any earlier one.
func (f *File) Keep() error {
	if !f.temporary {
		return nil
	}
	err := os.Rename(f.file.Name(), f.path)
	f.temporary = err != nil
	return err
}

// Sync makes what was written outlast a crash of the machine, if the file is of a kind that can.
func (f *File) Sync() error {
	err := f.file.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return f.explain("write", err)
}

// Close closes the file, and removes it unless it was kept.
func (f *File) Close() error {
	err := f.explain("write", f.file.Close())
	if f.temporary {
		return errors.Join(err, os.Remove(f.file.Name()))
	}
	return err
}

// explain words an error with the file's real name.
func (f *File) explain(verb string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot %s %s: %w", verb, f.path, pathErr.Err)
	}
	return err
}

// Stream returns a File that writes to one that is open already, such as a pipe.
func Stream(file *os.File) *File { return &File{file: file, path: file.Name()} }
