// Package kernelfile finds the debug files of the running kernel and of its modules. It takes only a file whose build id is that of the running code.
package kernelfile

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// File is the kernel's image or a module. A module's addresses are those that elffile.File.Link gives it.
type File struct {
	*elffile.File
	Path string
	// Identity changes whenever the file does. A build id alone would not do: any file can claim another's.
	Identity string

	opened *proc.File
}

// Close releases the file at once. Without it the garbage collector does.
func (f *File) Close() {
	f.File.Close()
	f.opened.Close()
}

// Padding returns how many bytes at a function's start its DWARF leaves out. gcc before version 13 does so with the room for ftrace's call on arm64.
func (f *File) Padding(start uint64) uint64 {
	const room, nop = 8, "\x1f\x20\x03\xd5"
	if f.Machine() == elf.EM_AARCH64 && string(f.Read(start, room)) == nop+nop {
		if described, found := f.DescribedFunction(start + room); found && described.Start == start+room {
			return room
		}
	}
	return 0
}

// Search says where to look, beside the usual places.
type Search struct {
	// Vmlinux, if set, is the kernel's image, and no other is tried.
	Vmlinux   string
	DebugDirs []string
	// Fetch, if set, is asked for a file that no folder has. It may return nil.
	Fetch func(buildID, name string) *proc.File
}

// Release returns that of the running kernel.
func Release() string {
	system := machine.Uname()
	return unix.ByteSliceToString(system.Release[:])
}

// ImagePaths lists where the image with a build id may be.
func ImagePaths(debugDirs []string, buildID string) (paths []string) {
	release := Release()
	for _, dir := range slices.Concat(debugDirs, []string{elffile.SystemDebugDir, "/"}) {
		for _, name := range []string{
			elffile.BuildIDPath(buildID), "boot/vmlinux-" + release, "boot/vmlinux-" + release + ".debug", "vmlinux-" + release,
			"lib/modules/" + release + "/vmlinux", "lib/modules/" + release + "/build/vmlinux", "usr/lib/modules/" + release + "/vmlinux.debug",
		} {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// OpenImage opens a file that must be the image with a build id.
func OpenImage(path, buildID string) (*File, error) {
	opened, err := proc.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--vmlinux: %w", err)
	}
	file, err := read(opened, path, buildID, "kernel")
	if errors.Is(err, elffile.ErrNotELF) {
		err = errors.New("it is no ELF file; the vmlinux of the kernel's debug package is needed, not a compressed vmlinuz")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s as the kernel's image: %w", path, err)
	}
	return file, nil
}

// read closes the file if it fails.
func read(opened *proc.File, path, buildID, owner string) (*File, error) {
	file, err := elffile.Open(opened.File, opened.Size, elffile.Options{Trusted: true})
	var stat unix.Stat_t
	switch {
	case err != nil:
	case buildID == "":
		err = fmt.Errorf("the running %s has no build id to match it by", owner)
	case file.BuildID != buildID:
		err = fmt.Errorf("it has build id %q, and the running %s has %q", file.BuildID, owner, buildID)
	default:
		err = unix.Fstat(int(opened.Fd()), &stat)
	}
	if err != nil {
		opened.Close()
		return nil, err
	}
	return &File{File: file, Path: path, Identity: fmt.Sprint(buildID, stat.Dev, stat.Ino, stat.Size, stat.Ctim), opened: opened}, nil
}

func buildIDAt(path string) string {
	notes, _ := os.ReadFile(path) // then it has none
	return elffile.BuildID(notes)
}

// Image returns the kernel's image with its DWARF. If there is none, the error is a *NotFoundError.
func (s Search) Image() (*File, error) {
	id := buildIDAt("/sys/kernel/notes")
	if s.Vmlinux == "" {
		return s.first(ImagePaths(s.DebugDirs, id), id, "")
	}
	file, err := OpenImage(s.Vmlinux, id)
	if err == nil && !file.HasDWARF() {
		file.Close()
		return nil, &NotFoundError{Rejected: fmt.Errorf("%s: %w", s.Vmlinux, elffile.ErrNoDWARF)}
	}
	return file, err
}

// Module is Image for a module that is loaded.
func (s Search) Module(name string) (*File, error) {
	id := buildIDAt(filepath.Join("/sys/module", name, "notes/.note.gnu.build-id"))
	file, err := s.first(s.modulePaths(name, id), id, name)
	if err != nil {
		return nil, err
	}
	linked, err := file.Link()
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	file.File = linked
	return file, nil
}

func (s Search) modulePaths(name, buildID string) (paths []string) {
	names := []string{elffile.BuildIDPath(buildID), name + ".ko", name + ".ko.debug", strings.ReplaceAll(name, "_", "-") + ".ko"}
	installed, err := ModulePath(name)
	if err == nil {
		unpacked, _, _ := strings.Cut(installed, ".ko")
		names = append(names, unpacked+".ko", unpacked+".ko.debug", "usr"+unpacked+".ko.debug")
		// The tree that a kernel was built in has its modules below its image.
		if _, inTree, found := strings.Cut(unpacked, "/kernel/"); found && s.Vmlinux != "" {
			paths = append(paths, filepath.Join(filepath.Dir(s.Vmlinux), inTree+".ko"))
		}
	}
	for _, dir := range slices.Concat(s.DebugDirs, []string{elffile.SystemDebugDir, "/"}) {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// ModulePath returns the file that modprobe would load.
func ModulePath(module string) (string, error) {
	folder := filepath.Join("/lib/modules", Release())
	installed, err := os.ReadFile(filepath.Join(folder, "modules.dep"))
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(installed)) {
		path, _, _ := strings.Cut(line, ":")
		if name, _, _ := strings.Cut(filepath.Base(path), ".ko"); strings.ReplaceAll(name, "-", "_") == module {
			return filepath.Join(folder, path), nil
		}
	}
	return "", fs.ErrNotExist
}

// first takes "" as the module for the image.
func (s Search) first(paths []string, buildID, module string) (*File, error) {
	missing, owner := &NotFoundError{Module: module}, map[bool]string{true: "kernel", false: "module"}[module == ""]
	try := func(opened *proc.File, path string) *File {
		if opened == nil {
			return nil
		}
		file, err := read(opened, path, buildID, owner)
		if err != nil {
			missing.Rejected = cmp.Or(missing.Rejected, fmt.Errorf("%s: %w", path, err))
		} else if !file.HasDWARF() {
			file.Close()
			return nil
		}
		return file
	}
	for _, path := range paths {
		opened, _ := proc.Open(path) // most are not there
		if file := try(opened, path); file != nil {
			return file, nil
		}
	}
	if name := cmp.Or(module, "vmlinux"); s.Fetch != nil && elffile.BuildIDPath(buildID) != "" {
		if file := try(s.Fetch(buildID, name), name); file != nil {
			return file, nil
		}
	}
	return nil, missing
}
