package symbol

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/inode"
	"github.com/ktrace/ktrace/runtime/internal/ring"
)

// files holds open each file that a remembered process has mapped, so that
// deleting or replacing it loses no names.
type files struct {
	open map[fileID]*file
	// replaced are the earlier contents of files that were written to.
	replaced []*file
	crowd    int
	// stalled holds the devices on which an open has hung.
	stalled map[uint64]bool
}

type fileID struct {
	device, inode uint64
	path          string
}

// file is one content of a mapped file.
type file struct {
	fileID
	// source is nil while the file has not been found.
	source atomic.Pointer[source]
	tables // guarded by the library
}

// source is an open file, and how it was when it was opened.
type source struct {
	*os.File
	// root is the container in which it was found, or nil.
	root     *os.File
	size     int64
	modified unix.Timespec
}

const pathVDSO = "[vdso]"

// mostFiles leaves descriptors for the rest of ktrace. A file takes up to three: itself, its container and its debug file.
var mostFiles = sync.OnceValue(func() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // the usual limit will do
	return int(min(limit.Cur/4, 8192))
})

// isMemory reports whether the file is only a name for memory, as those of some JITs are.
func (id fileID) isMemory() bool {
	return strings.HasPrefix(id.path, "/memfd:") || strings.HasPrefix(id.path, "/dev/zero") || strings.HasPrefix(id.path, "/anon_hugepage")
}

func (fs *files) crowded() bool { return len(fs.open)+len(fs.replaced) > fs.crowd+mostFiles()/16 }

// find returns the file behind a mapping, or nil if it is anonymous. The time is 0 for a mapping read from /proc.
func (fs *files) find(m Mapping, locate func() origin, time uint64) *file {
	if m.Inode == 0 && m.Path != pathVDSO {
		return nil
	}
	id := fileID{m.Device, m.Inode, strings.TrimSuffix(m.Path, " (deleted)")}
	f := fs.open[id]
	if f != nil {
		if s := f.source.Load(); s != nil && s.unchanged() {
			return f
		} else if s != nil {
			fs.replaced, f = append(fs.replaced, f), nil
		}
	}
	if f == nil {
		f = &file{fileID: id}
		fs.open[id] = f
	}
	if m.Inode != 0 && !fs.stalled[id.device] && len(fs.open)+len(fs.replaced) <= mostFiles() {
		from := locate()
		s, err := patiently(openTime, func() (*source, error) { return openMapped(id, m, from, time), nil })
		if f.source.Store(s); err != nil {
			if fs.stalled == nil {
				fs.stalled = map[uint64]bool{}
			}
			fs.stalled[id.device] = true
		}
	}
	return f
}

func (fs *files) prune(used map[*file]bool, library *library) {
	unused := func(f *file) bool {
		if used[f] {
			return false
		}
		library.drop(f)
		if s := f.source.Swap(nil); s != nil {
			s.close()
		}
		return true
	}
	for id, f := range fs.open {
		if unused(f) {
			delete(fs.open, id)
		}
	}
	var replaced []*file
	for _, f := range fs.replaced {
		if !unused(f) {
			replaced = append(replaced, f)
		}
	}
	fs.replaced, fs.crowd = replaced, len(fs.open)+len(replaced)
}

// openTime is how long a file system may take to open a file.
const openTime = 5 * time.Second

var errStalled = errors.New("its file system does not answer")

// patiently gives up on a call that does not return, as one on a user's own file system may not.
func patiently[T any](limit time.Duration, call func() (T, error)) (result T, err error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := call()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-time.After(limit):
		return result, errStalled
	}
}

// origin is the process that has mapped a file, and the paths that may lead to its root folder, its own first.
type origin struct {
	pid   uint32
	roots []string
}

// openMapped tries each way to a mapped file, and returns nil if none leads to the same one.
func openMapped(id fileID, m Mapping, from origin, time uint64) *source {
	accept := func(s *source) bool {
		if s != nil && (!s.is(id) || s.writtenSince(time)) {
			s.close()
			return false
		}
		return s != nil
	}
	if s := openIn(nil, id.path); accept(s) {
		return s
	}
	mapped := reopen(unix.Open(procPath(from.pid, fmt.Sprintf("map_files/%x-%x", m.Start, m.End)), unix.O_PATH|unix.O_CLOEXEC, 0))
	if accept(mapped) {
		mapped.root = openFolder(from.roots[0])
		return mapped
	}
	for _, path := range from.roots {
		if root := openFolder(path); root != nil {
			if s := openIn(root, id.path); accept(s) {
				s.root = root
				return s
			}
			root.Close()
		}
	}
	if s := reopen(inode.Open(inode.ID{Device: id.device, Inode: id.inode, Generation: m.Generation})); accept(s) {
		return s
	}
	return nil
}

// openIn opens a regular file, or returns nil. Links cannot lead out of a root.
func openIn(root *os.File, path string) *source {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if root == nil {
		return reopen(unix.Openat2(unix.AT_FDCWD, path, &how))
	}
	how.Resolve |= unix.RESOLVE_IN_ROOT
	return reopen(unix.Openat2(int(root.Fd()), path, &how))
}

// reopen turns an O_PATH descriptor into one that reads. Only a regular file is
// opened: a pipe would block, and a device may act on being opened.
func reopen(path int, err error) *source {
	if err != nil {
		return nil
	}
	defer unix.Close(path)
	var stat unix.Stat_t
	if unix.Fstat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size == 0 {
		return nil
	}
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", path), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return &source{File: file, size: stat.Size, modified: stat.Mtim}
}

func (s *source) is(id fileID) bool {
	var stat unix.Stat_t
	var system unix.Statfs_t
	if unix.Fstat(int(s.Fd()), &stat) != nil {
		return false
	}
	if stat.Ino == id.inode && stat.Dev == id.device {
		return true
	}
	// These two give stat another device than they give a mapping, and an overlay may add high bits to the inode.
	return uint32(stat.Ino) == uint32(id.inode) && unix.Fstatfs(int(s.Fd()), &system) == nil &&
		(system.Type == unix.OVERLAYFS_SUPER_MAGIC || system.Type == unix.BTRFS_SUPER_MAGIC)
}

// writtenSince reports whether the file was written to between a boot time and now.
func (s *source) writtenSince(bootTime uint64) bool {
	age := time.Since(time.Unix(s.modified.Unix()))
	return bootTime != 0 && age >= 0 && uint64(age) < ring.Now()-bootTime
}

func (s *source) unchanged() bool {
	var stat unix.Statx_t
	err := unix.Statx(int(s.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE|unix.STATX_MTIME, &stat)
	return err == nil && int64(stat.Size) == s.size && stat.Mtime.Sec == s.modified.Sec && int64(stat.Mtime.Nsec) == s.modified.Nsec
}

func (s *source) close() {
	s.Close()
	s.root.Close()
}

// readVDSO returns ktrace's own vDSO, which every 64-bit process shares.
func readVDSO() (*bytes.Reader, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	for line := range strings.Lines(string(maps)) {
		if m, _ := parseMapsLine(strings.TrimSpace(line)); m.Path == pathVDSO {
			image, err := io.ReadAll(io.NewSectionReader(memory, int64(m.Start), int64(m.End-m.Start)))
			return bytes.NewReader(image), err
		}
	}
	return nil, os.ErrNotExist
}
