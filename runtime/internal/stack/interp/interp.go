// Package interp is the seam for languages whose frames are not native ones.
//
// A language is a Runtime, which recognises files. Each file that it knows is a Build, and a process
// that has one mapped has an Instance. The probes learn from a file's unwind table which build it is, so
// they need no setup for each process. They send each function's name at first sight, which keeps a
// stack's names after its process has gone. stack_interp.h and stack_function.h are this package's other half.
//
// A build is an Interpreter if it keeps a list of frames, and a JIT if its frames are on the thread's own stack.
package interp

import (
	"iter"
	"unsafe"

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

// A Build is one runtime's file. Its dynamic type is comparable.
type Build interface {
	// Unknown says what the build is if its frames cannot be read, and is otherwise "". No other method is called then.
	Unknown() string
	// ForProbes returns what the probes need to walk its frames.
	ForProbes() Description
	Open(process Process) Instance
}

// An Interpreter is a Build that keeps a list of frames. Its instances are Walkers.
type Interpreter interface {
	// Role says what a native frame in its file is to the language.
	Role(frame *event.Frame) Role
	// Activations names the words of a walk, and gives a list of frames for each activation of the evaluation loop.
	Activations(words []uint64, lookup Lookup) [][]event.Frame
}

// A LooseInterpreter is one whose loop does not match its activations one to one. The loop
// goes on for a while after its last frame has left the list, and compiled code runs in its place.
type LooseInterpreter interface {
	// StandsForLoop reports whether a native frame that is not in its file is such code.
	StandsForLoop(frame *event.Frame) bool
}

// A Switcher is an Interpreter whose coroutines have native stacks, which end with no remark in the unwind tables.
type Switcher interface {
	// StartsCoroutine reports whether a native walk that has met some loops, and has broken off after a frame in its file, is whole.
	StartsCoroutine(last *event.Frame, loops int, words []uint64) bool
}

// A JIT is a Build whose frames are among the native ones. Its instances are Steppers.
type JIT interface {
	// AppendFrames names a word of JITWord.
	AppendFrames(frames []event.Frame, id uint64, position int, lookup Lookup) []event.Frame
}

// A Learner is a Build that tells its layout only in a process that has started.
type Learner interface {
	// Learn reports whether the layout is known, or known to be Unknown. Until then only Unknown and Learn are called.
	Learn(memory *proc.Memory, base uint64) bool
}

// A Condenser is a Build that keeps less of a function than its probes send.
type Condenser interface {
	Condense(f Function) Function
}

// A JIT's word has a position in a function, such as an instruction, or NoPosition.
const (
	PositionBits = 20
	NoPosition   = 1<<PositionBits - 1
)

// JITGap is the word that stands for frames which cannot be read.
const JITGap = object.StackJIT

// JITWord is kt_jit_word.
func JITWord(id, position uint64) uint64 {
	return object.StackJIT | id<<PositionBits | min(position, NoPosition)
}

// SplitWord undoes JITWord.
func SplitWord(word uint64) (id uint64, position int) {
	return word % object.StackJIT >> PositionBits, int(word & NoPosition)
}

// Description is struct kt_interp_build.
type Description struct {
	// The segment that has the evaluation loop, by offsets in the file.
	CodeStart, CodeEnd uint64
	FileSize           uint64
	// Runtime is set by the Set.
	Runtime uint64
	// Layout is for the runtime's own walk.
	Layout [32]uint64
}

// Describe returns a Description whose Layout starts with a struct that has no pointers.
func Describe[T comparable](code Span, fileSize uint64, layout T) Description {
	d := Description{CodeStart: code.Start, CodeEnd: code.End, FileSize: fileSize}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&d.Layout)), unsafe.Sizeof(d.Layout)), unsafe.Slice((*byte)(unsafe.Pointer(&layout)), unsafe.Sizeof(layout)))
	return d
}

// A Span is some offsets in a file.
type Span struct{ Start, End uint64 }

// Has reports whether an offset is in the span.
func (s Span) Has(offset uint64) bool { return offset >= s.Start && offset < s.End }

// CodeAround returns the segment of a function, which is empty if there is none. A build's
// addresses count from where that segment puts offset 0: to get one, take shift from a symbol's.
func CodeAround(file *elffile.File, function uint64) (code Span, shift uint64) {
	for _, s := range file.CodeSegments() {
		if function-s.Address < s.Size && file.WordSize() == 8 {
			return Span{s.Offset, s.Offset + s.Size}, s.Address - s.Offset
		}
	}
	return Span{}, 0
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

// Process is where an Instance reads, and where it puts the functions that it meets.
type Process struct {
	Memory *proc.Memory
	// Base is the address at which the process has the code's offset 0.
	Base      uint64
	Functions *Functions
}

// An Instance is a build in a process. It reads from outside, and is not safe for concurrent use.
type Instance interface {
	// Describe reads what a probe would send of the function at an address.
	Describe(kind uint32, address uint64) Function
}

// A Walker is the Instance of an Interpreter.
type Walker interface {
	// Walk returns the words that a probe would store for a thread, which must not be running.
	Walk(threadPointer uint64, limit int) ([]uint64, object.StackEnd)
}

// A Soloist is a Walker that has one list of frames for its whole process.
type Soloist interface {
	// RunsOn reports whether the list is a thread's.
	RunsOn(isMain bool, stackPointer uint64) bool
}

// A Stepper is an Instance that makes machine code.
type Stepper interface {
	// Leave returns the words that a probe would store for a frame without an unwind rule. It reports false if it knows no way out.
	Leave(frame Registers) (words []uint64, caller Registers, left bool)
}

// Registers are those of one frame. FP is 0 if it is not known.
type Registers struct {
	PC, SP, FP uint64
	// Interrupted is set if PC is no return address, and Guessed if nothing vouches for it.
	Interrupted, Guessed bool
}

// A Locker is an Instance that has locks of its own.
type Locker interface {
	// Lock names the lock that a futex is part of, and finds its holder among some thread pointers. The name is "" for any other futex.
	Lock(futex uint64, threadPointers []uint64) (name string, holder uint64)
}

// A Monitor is an Instance that knows its threads.
type Monitor interface {
	// Thread takes the id that a thread has in its own pid namespace.
	Thread(id uint32) Thread
}

// Thread is what a Monitor knows of one.
type Thread struct {
	Name string
	// Kind is what it waits for, if anything. Lock names that, if it can be read.
	Kind WaitKind
	Lock string
	// Holder is an id like the thread's own, or 0.
	Holder uint32
}

// WaitKind is what a Thread waits for.
type WaitKind string

// The kinds. The first two can have a holder.
const (
	ObjectMonitor WaitKind = "monitor"
	OwnedLock     WaitKind = "lock"
	Notification  WaitKind = "notification"
	Parked        WaitKind = "parked"
)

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
