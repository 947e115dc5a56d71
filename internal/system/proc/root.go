package proc

import (
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Root is a folder that no path or link can lead out of, such as a container's
// root. It stays usable after its process has gone. A nil Root is ktrace's own.
type Root struct{ folder *os.File }

// OpenRoot returns nil if there is no such folder.
func OpenRoot(path string) *Root {
	folder, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	return &Root{folder}
}

// RootPath returns the prefix that leads to a process's files. It is empty if they are ktrace's too.
func RootPath(pid int) string {
	root := Path(pid, "root")
	if MountNamespace(pid) == OwnMountNamespace() && sameFile(root, "/") {
		return ""
	}
	return root
}

// MountNamespace names a process's mount namespace, or returns "" if the process is gone.
func MountNamespace(pid int) string {
	name, _ := os.Readlink(Path(pid, "ns/mnt"))
	return name
}

// OwnMountNamespace names ktrace's.
var OwnMountNamespace = sync.OnceValue(func() string { return MountNamespace(os.Getpid()) })

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Path leads to the root until it is closed.
func (r *Root) Path() string { return descriptorPath(int(r.folder.Fd())) }

// locate returns an O_PATH descriptor. It follows none of /proc's links, by which a path could name ktrace's own files.
func (r *Root) locate(path string, flags uint64) (int, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if r == nil {
		return unix.Openat2(unix.AT_FDCWD, path, &how)
	}
	how.Resolve |= unix.RESOLVE_IN_ROOT
	return unix.Openat2(int(r.folder.Fd()), path, &how)
}

// Open opens a regular file by a path that a traced process has chosen.
func (r *Root) Open(path string) (*File, error) { return openRegular(r.locate(path, 0)) }

// Folder makes a Root of a folder inside this one, or returns nil.
func (r *Root) Folder(path string) *Root {
	fd, err := r.locate(path, unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	return &Root{os.NewFile(uintptr(fd), path)}
}

// Close may be called on nil.
func (r *Root) Close() {
	if r != nil {
		r.folder.Close()
	}
}

// Resolve finds a file under a prefix from RootPath, where links that are absolute
// stay under the prefix too. It returns a path for those who cannot take a descriptor.
func Resolve(prefix, name string) (resolved string, found bool) {
	if prefix == "" {
		_, err := os.Stat(name)
		return name, err == nil
	}
	root := OpenRoot(prefix)
	if root == nil {
		return "", false
	}
	defer root.Close()
	fd, err := root.locate(name, 0)
	if err != nil {
		return "", false
	}
	defer unix.Close(fd)
	// If either link cannot be read, the result is not the same file.
	top, _ := os.Readlink(root.Path())
	target, _ := os.Readlink(descriptorPath(fd))
	resolved = prefix + path.Join("/", strings.TrimPrefix(target, top))
	return resolved, sameFile(resolved, descriptorPath(fd))
}

// SplitRoot is the inverse of Resolve and of Mapping.Link: it returns the prefix
// of the process that a path leads through, if any, and the name that the file has there.
func SplitRoot(resolved string) (prefix, name string) {
	parts := strings.SplitN(resolved, "/", 5)
	if len(parts) < 5 || parts[0] != "" || parts[1] != "proc" {
		return "", resolved
	}
	prefix = "/proc/" + parts[2] + "/root"
	switch parts[3] {
	case "root":
		return prefix, "/" + parts[4]
	case "map_files":
		target, _ := os.Readlink(resolved)
		name, _ = Mapping{Path: target}.Name()
		return prefix, name
	}
	return "", resolved
}
