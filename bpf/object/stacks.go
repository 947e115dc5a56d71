package object

import (
	"github.com/ktrace/ktrace/btf/typetag"
)

// Stacks, branches and user symbols are blobs of 64-bit words. Word 0 is the
// time of capture, which is no part of a key. Word 1 is a StackInfo.
//
//	kstack    time, info, frames...
//	branches  time, info, {from, to}...
//	ustack    time, info, process, {from, to}..., frames...
//	usym      time, info, process, address
//
// Frames and branches come newest first. The process word tells apart the
// programs that have run under one pid, and the files that have had one address. A user stack that ends in EndCookie has the cookie after its frames.
// A mixed one goes on with a word for each of an interpreter's frames, and then one that has their
// number, from bit 32 on the number of the interpreter's build, and their StackEnd.
const (
	StackTimeWord    = 0
	StackInfoWord    = 1
	StackProcessWord = 2

	KernelStackHeader = 2
	UserStackHeader   = 3

	// StackBroken is a bit of a user stack's time word. It is set when the walk
	// ended at an address that is no code. That depends on junk in a register,
	// so it must stay out of the key.
	StackBroken = 1

	// StackExact is a bit of a user stack's frame that is no return address:
	// the return from a signal handler, or the code that the signal interrupted.
	StackExact = 1 << 63

	// StackGuessed is a bit of a user stack's frame that nothing vouches for.
	StackGuessed = 1 << 62

	// StackReturn is a bit of a user stack's first frame that is a return address, as a parked goroutine's is.
	StackReturn = 1 << 61

	// StackJIT is a bit of a mixed stack's frame that is no address, but a word that the runtime's package names.
	StackJIT = 1 << 60

	// StackLate is a bit of a mixed stack's last word. It says that the native walk did not know of the runtime in time.
	StackLate = 1 << 47

	// DefaultFrames is the limit of a stack for which the script gives none.
	DefaultFrames = 127

	// MaxBranches is the depth of the deepest LBR.
	MaxBranches = 32
)

// ContextRaw is the Context flag of a program that runs as a raw tracepoint,
// where the kernel's stack starts with the program's own frames.
const ContextRaw = 1 << 8

// ContextSwitch is the Context flag of a program that runs in a context switch,
// after the new thread has become current and before it has its branch records back.
const ContextSwitch = 1 << 9

// ContextAtExit is the Context flag of a return probe that is on a return instruction, which has yet to run.
const ContextAtExit = 1 << 10

// ContextCallerInLink is the Context flag of a kprobe at an entry on arm64, where only the link register has the caller.
const ContextCallerInLink = 1 << 11

// OnlyInCommand is the member of a StackUse which says that the program's
// predicate holds only in the -c command, so that no other process needs names.
const OnlyInCommand StackUse = 1 << 8

// StackInfo is word 1 of a stack.
type StackInfo uint64

// NewStackInfo returns the word of a stack that has no branches.
func NewStackInfo(pid uint32, limit int, mixed bool, end StackEnd) StackInfo {
	info := StackInfo(pid) | StackInfo(limit)<<32 | StackInfo(end)<<56
	if mixed {
		info |= 1 << 47
	}
	return info
}

// PID returns the process of a user stack or symbol, in ktrace's namespace.
func (i StackInfo) PID() uint32 { return uint32(i) }

// Limit returns the most frames that the script asked for.
func (i StackInfo) Limit() int { return int(i >> 32 & (1<<15 - 1)) }

// Mixed reports whether a user stack ends in an interpreter's frames, which may be none.
func (i StackInfo) Mixed() bool { return i>>47&1 != 0 }

// Branches returns the number of {from, to} pairs.
func (i StackInfo) Branches() int { return int(uint8(i >> 48)) }

// End returns why the walk of a user stack has ended.
func (i StackInfo) End() StackEnd { return StackEnd(i >> 56) }

// StackEnd is why a walk by unwind tables has ended.
type StackEnd uint8

// The ends.
const (
	EndUntold        StackEnd = iota // the walk was by frame pointers
	EndOutermost                     // at the start of the thread
	EndLimit                         // at the limit on frames
	EndNoRule                        // at code without a row, where the frame pointer led nowhere
	EndNotCode                       // at a return address outside executable memory
	EndUnreadable                    // at a part of the stack that could not be read
	EndCookie                        // at a file whose table was not loaded; user space has a copy of the rest
	EndNoTable                       // likewise, but without a copy
	EndBusy                          // while the process's mappings were being changed
	EndRunning                       // at once, since the task that an iterator has reached is on a CPU
	EndMoved                         // after one frame, since that task ran on before its stack was read
	EndInCopy                        // in a copy that was too short, or at a file that user space could not read
	EndNoInterpreter                 // some of an interpreter's frames could not be found or named
)

// StackWords returns the room, in words after the blob's header, that the
// support code needs to capture a value with this mark. It is more than the
// longest value, since the capture works in place.
func StackWords(mark typetag.Kind, frames int) int {
	const (
		terminator = 1
		ownFrames  = 8               // KT_OWN_FRAMES
		snapshot   = 3 * MaxBranches // as the kernel writes it
		cookie     = 1
	)
	switch mark {
	case typetag.Kstack:
		return KernelStackHeader + frames + ownFrames
	case typetag.Ustack:
		return UserStackHeader + 2*MaxBranches + max(frames, MaxBranches) + cookie + terminator
	case typetag.Branches:
		return KernelStackHeader + snapshot
	case typetag.Usym:
		return UserStackHeader + 1 + terminator
	default:
		return 0
	}
}

// ModeMixed is the Marker.Mode of a user stack with an interpreter's frames. It takes a word more for each frame, and one besides.
const ModeMixed = "mixed"

// LBRMode says what the CPU's branch records hold during a run.
type LBRMode uint64

// The LBR modes.
const (
	LBROff       LBRMode = iota
	LBRCallStack         // the open calls of user code
	LBRReplay            // the last calls and returns of user code
	LBRKernel            // the last branches of the kernel
)

// The u64 constants that turn on the LBR. The branch snapshot's length cannot be
// trusted, so the support code reads the kernel's own account of it: the last
// ones are the per-CPU addresses of members of cpu_hw_events, or 0 where it lacks them.
const (
	VarLBRMode       = "kt_lbr_mode"
	VarPerCPUOffsets = "kt_per_cpu_offsets" // the address of __per_cpu_offset
	VarLBRUsers      = "kt_lbr_users"       // lbr_users
	VarLBRFilter     = "kt_lbr_filter"      // br_sel
	VarLBRCount      = "kt_lbr_count"       // lbr_stack.nr
	VarLBREntries    = "kt_lbr_entries"     // lbr_entries
	VarLBRXsave      = "kt_lbr_xsave"       // lbr_xsave
	// VarLBRXsaveHeader is the offset of the XSAVE header in what that points at.
	VarLBRXsaveHeader = "kt_lbr_xsave_header"
)
