package interp

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

const (
	mapShared = "kt_interp_shared"
	// MaxBuilds is how many a run has room for, and two more.
	MaxBuilds = 256
	maxHints  = 4096
	buildBit  = 56
)

// The numbers that are no build's.
const (
	NoBuild = iota
	// NoRoom stands for the builds after the first MaxBuilds.
	NoRoom
)

// shared is the start of struct kt_interp_shared.
type shared struct {
	builds [MaxBuilds]Description
	hints  [maxHints]atomic.Uint64
}

// Set numbers the builds that a run meets, and tells the probes of them. It is safe for concurrent use.
type Set struct {
	Functions Functions

	runtimes []Runtime
	memory   []byte
	shared   *shared // nil unless the probes walk interpreters

	mu     sync.Mutex
	builds []Known
}

// Known is a build with its runtime. Both are nil for a number that is no build's.
type Known struct {
	Build
	Runtime Runtime
}

// NewSet takes the runtimes in the order of KT_RUNTIMES.
func NewSet(runtimes ...Runtime) *Set {
	return &Set{runtimes: runtimes, builds: make([]Known, NoRoom+1)}
}

// Serve takes the maps of an object that has mixed stacks. Call it before any other method.
func (s *Set) Serve(created map[string]*ebpf.Map) (err error) {
	if m := created[mapShared]; m == nil || uintptr(m.ValueSize()) < unsafe.Sizeof(shared{}) {
		return errors.New("the object is damaged: it lacks " + mapShared)
	}
	if s.memory, err = maps.Mmap(created[mapShared]); err == nil {
		s.shared = (*shared)(unsafe.Pointer(&s.memory[0]))
	}
	return err
}

// Serves reports whether the probes walk interpreters.
func (s *Set) Serves() bool { return s.shared != nil }

// Close releases the probes' memory. The names stay.
func (s *Set) Close() error {
	if s.memory == nil {
		return nil
	}
	return unix.Munmap(s.memory)
}

// Runtimes lists the runtimes.
func (s *Set) Runtimes() []Runtime { return s.runtimes }

// Suspects reports whether the probes should know of a file in advance. An interpreter's frames are not in a copy of the stack.
func (s *Set) Suspects(path string) bool {
	return s.Serves() && slices.ContainsFunc(s.runtimes, func(r Runtime) bool { return r.Suspects(path) })
}

// Recognize returns the number of a file's build.
func (s *Set) Recognize(file *elffile.File) uint32 {
	for _, runtime := range s.runtimes {
		if build := runtime.Recognize(file); build != nil {
			return s.number(Known{build, runtime})
		}
	}
	return NoBuild
}

func (s *Set) number(known Known) uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if number := slices.Index(s.builds, known); number >= 0 {
		return uint32(number)
	}
	number := len(s.builds)
	if number == MaxBuilds {
		return NoRoom
	}
	s.builds = append(s.builds, known)
	if _, learns := known.Build.(Learner); !learns {
		s.publish(number)
	}
	return uint32(number)
}

// publish describes a build to the probes, which take no file for it until its size is there.
func (s *Set) publish(number int) {
	known := s.builds[number]
	if !s.Serves() || known.Unknown() != "" || s.shared.builds[number].FileSize != 0 {
		return
	}
	description, published := known.ForProbes(), &s.shared.builds[number]
	size := description.FileSize
	description.FileSize, description.Runtime = 0, uint64(slices.Index(s.runtimes, known.Runtime))
	*published = description
	atomic.StoreUint64(&published.FileSize, size)
}

// Learn reports whether all is known of a build, if need be from a process that has its offset 0 at base.
func (s *Set) Learn(number uint32, memory *proc.Memory, base uint64) bool {
	if learner, learns := s.Build(number).Build.(Learner); learns {
		if !learner.Learn(memory, base) {
			return false
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.publish(int(number))
	}
	return true
}

// Build returns the build with a number.
func (s *Set) Build(number uint32) Known {
	s.mu.Lock()
	defer s.mu.Unlock()
	if int(number) >= len(s.builds) {
		return Known{}
	}
	return s.builds[number]
}

// Mapped says that a process has a build's code, at the address that its offset 0 would have.
// That serves the stacks whose native frames break off before they come to it, or before its table is loaded.
// A mapping from a later offset on is passed over, since V8 maps a part of its file again elsewhere.
func (s *Set) Mapped(pid, number uint32, base, offset uint64) {
	if build := &s.shared.builds[number]; atomic.LoadUint64(&build.FileSize) != 0 && offset > build.CodeStart {
		return
	}
	s.shared.hints[pid%maxHints].Store(base | uint64(number)<<buildBit)
}
