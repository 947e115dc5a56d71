package interp

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

const (
	mapShared = "kt_interp_shared"
	// MaxBuilds is how many a run has room for, and two more.
	MaxBuilds = 256
	maxHints  = 4096
	// RecordType is the first word of a record that a runtime's walk sends. The second is its build's number.
	RecordType = 4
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
	for i, runtime := range s.runtimes {
		if build := runtime.Recognize(file); build != nil {
			return s.number(Known{build, runtime}, i)
		}
	}
	return NoBuild
}

func (s *Set) number(known Known, runtime int) uint32 {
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
	if s.Serves() && known.Unknown() == "" {
		description := known.ForProbes()
		description.Runtime = uint64(runtime)
		s.shared.builds[number] = description
	}
	return uint32(number)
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
func (s *Set) Mapped(pid, number uint32, base uint64) {
	s.shared.hints[pid%maxHints].Store(base | uint64(number)<<56)
}

// Take gives a record to the build whose walk has sent it.
func (s *Set) Take(record []byte) {
	if len(record) < 8 || binary.NativeEndian.Uint32(record) != RecordType {
		return
	}
	if known := s.Build(binary.NativeEndian.Uint32(record[4:])); known.Build != nil {
		known.Take(record)
	}
}
