// Package interp is the seam for languages whose frames are not native ones.
//
// A language is a Runtime, which recognises files. Each file that it knows is a Build, and a process
// that has one mapped has an Instance. The probes learn from a file's unwind table which build it is, so
// they need no setup for each process. They send each function's name at first sight, which keeps a
// stack's names after its process has gone. stack_interp.h is this package's other half.
package interp

import (
	"iter"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// A Runtime serves one language for one run. It is safe for concurrent use.
type Runtime interface {
	// Language is that of its frames, such as "python".
	Language() string
	// Suspects reports whether a file's name makes it worth reading before a stack asks for it.
	Suspects(path string) bool
	// Recognize returns nil for a file that is none of its own. Files that are alike give equal builds.
	Recognize(file *elffile.File) Build
	// IsLoop goes by a native frame's name alone, for where nothing is known of its file.
	IsLoop(frame *event.Frame) bool
}

// A Build is one interpreter's file. Its dynamic type is comparable.
type Build interface {
	// Unknown says what the build is if its frames cannot be read, and is otherwise "". Only Role is called then.
	Unknown() string
	// ForProbes returns what the probes need to walk its frames.
	ForProbes() Description
	// Take is given the records that its walk sends.
	Take(record []byte)
	// Role says what a native frame in its file is to the language.
	Role(frame *event.Frame) Role
	// Activations names the words of a walk, and gives a list of frames for each activation of the evaluation
	// loop. It calls poll before it takes a name for lost, and reports whether all had names.
	Activations(words []uint64, poll func()) (activations [][]event.Frame, named bool)
	// Open takes the address at which a process has the code's offset 0.
	Open(memory *proc.Memory, base uint64) Instance
}

// Description is struct kt_interp_build.
type Description struct {
	// The segment that has the evaluation loop, by offsets in the file.
	CodeStart, CodeEnd uint64
	FileSize           uint64
	// Runtime is set by the Set.
	Runtime uint64
	// Layout is for the runtime's own walk.
	Layout [8]uint64
}

// Role is what a native frame is to a language.
type Role int

// The roles.
const (
	Ordinary Role = iota
	// Loop is an activation of the evaluation loop.
	Loop
	// Trampoline only passes a call on.
	Trampoline
)

// An Instance is a build in a process. It reads from outside, and is not safe for concurrent use.
type Instance interface {
	// Walk returns the words that a probe would store for a thread, which must not be running.
	Walk(threadPointer uint64, limit int) ([]uint64, object.StackEnd)
}

// A Locker is an Instance that has locks of its own.
type Locker interface {
	// Lock names the lock that a futex is part of, and finds its holder among some thread pointers. The name is "" for any other futex.
	Lock(futex uint64, threadPointers []uint64) (name string, holder uint64)
}

// A Scheduler is an Instance that has tasks which are on no thread.
type Scheduler interface {
	// Tasks yields those that have not ended, and at last an error if some could not be read. files yields what the process has mapped.
	Tasks(files iter.Seq[File], limit int) iter.Seq2[Task, error]
}

// File is one that a process has mapped.
type File struct {
	Path string
	// Open returns the file, and what to add to its addresses. It returns nil if that cannot be read.
	Open func() (file *elffile.File, bias uint64)
}

// Task is one of a Scheduler's.
type Task struct {
	Address uint64
	Name    string
	Running bool
	// Awaits is the address of what it waits for, or 0.
	Awaits uint64
	// Words and End are as for Instance.Walk.
	Words []uint64
	End   object.StackEnd
}
