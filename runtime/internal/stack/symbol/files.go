package symbol

import (
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// files holds open each file that a remembered process has mapped, so that
// deleting or replacing it loses no names.
type files struct {
	open map[fileID]*file
	// replaced are the earlier contents of files that were written to.
	replaced []*file
	// afterPrune is how many files the last prune left.
	afterPrune int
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
	tables // guarded by the cache
}

// source is an open file.
type source struct {
	*proc.File
	// root is the container in which it was found, or nil.
	root *proc.Root
}

// maxFiles leaves descriptors for the rest of ktrace. A file takes up to three: itself, its container and its debug file.
var maxFiles = sync.OnceValue(func() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // the usual limit will do
	return int(min(limit.Cur/4, 8192))
})

// isMemory reports whether the file is only a name for memory, as those of some JITs are.
func (id fileID) isMemory() bool {
	return strings.HasPrefix(id.path, "/memfd:") || strings.HasPrefix(id.path, "/dev/zero") || strings.HasPrefix(id.path, "/anon_hugepage")
}

func (fs *files) needsPrune() bool {
	return len(fs.open)+len(fs.replaced) > fs.afterPrune+maxFiles()/16
}

// find returns the file behind a mapping, or nil if it is anonymous. The time is 0 for a mapping read from /proc.
func (fs *files) find(m proc.Mapping, locate func() origin, time uint64) *file {
	if m.Inode == 0 && m.Path != proc.PathVDSO {
		return nil
	}
	path, _ := m.Name()
	id := fileID{m.Device, m.Inode, path}
	f := fs.open[id]
	if f != nil {
		if s := f.source.Load(); s != nil && s.Unchanged() {
			return f
		} else if s != nil {
			fs.replaced, f = append(fs.replaced, f), nil
		}
	}
	if f == nil {
		f = &file{fileID: id}
		fs.open[id] = f
	}
	if m.Inode != 0 && !fs.stalled[id.device] && len(fs.open)+len(fs.replaced) <= maxFiles() {
		from := locate()
		s, err := proc.WithTimeout(func() (*source, error) { return openMapped(path, m, from, time), nil })
		if f.source.Store(s); err != nil {
			if fs.stalled == nil {
				fs.stalled = map[uint64]bool{}
			}
			fs.stalled[id.device] = true
		}
	}
	return f
}

func (fs *files) prune(used map[*file]bool, cache *tableCache) {
	unused := func(f *file) bool {
		if used[f] {
			return false
		}
		cache.evict(f)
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
	fs.replaced, fs.afterPrune = replaced, len(fs.open)+len(replaced)
}

// origin is the process that has mapped a file, and the paths that may lead to its root folder, its own first.
type origin struct {
	pid   uint32
	roots []string
}

// openMapped tries each way to a mapped file, and returns nil if none leads to the same one.
func openMapped(path string, m proc.Mapping, from origin, time uint64) *source {
	accept := func(file *proc.File, err error) *proc.File {
		if err == nil && (!file.Is(m.FileID) || file.WrittenSince(time)) {
			file.Close()
			return nil
		}
		return file
	}
	var host *proc.Root
	if file := accept(host.Open(path)); file != nil {
		return &source{File: file}
	}
	if file := accept(proc.Open(m.Link(int(from.pid)))); file != nil {
		return &source{file, proc.OpenRoot(from.roots[0])}
	}
	for _, prefix := range from.roots {
		if root := proc.OpenRoot(prefix); root != nil {
			if file := accept(root.Open(path)); file != nil {
				return &source{file, root}
			}
			root.Close()
		}
	}
	if file := accept(proc.OpenInode(m.FileID)); file != nil {
		return &source{File: file}
	}
	return nil
}

func (s *source) close() {
	s.Close()
	s.root.Close()
}
