package probe

import (
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/internal/printfmt"
)

// The argument area is how a function's arguments lie in a record, whatever the
// CPU and the attach mechanism: the argument registers, then the stack words.
const (
	AreaRegisters  = 8
	AreaStackStart = AreaRegisters * 8
	AreaSize       = 256
)

// Signature is the types of a site's args and retval.
type Signature struct {
	// Args has one member an argument. Offsets count from the start of the
	// argument area, of a tracepoint's record, or of an iterator's context.
	Args *btf.Struct
	// Return is *btf.Void for a function that returns nothing, and nil where
	// the site is no function or its result is not in one register.
	Return btf.Type
	// Unavailable gives, for each argument that Args has to leave out, the reason.
	Unavailable map[string]string
	// User is set when the types come from a program, not from the kernel.
	User bool
	// Registers names the registers that fill the argument area, where they are not C's.
	Registers []string

	// Raw is set where the types are not known, and Args has the registers that may hold arguments.
	Raw bool
	// Operations, if there are any, fill the area from the offset Located on with what is in no argument's usual place.
	Operations location.Operations
	Located    int
	// Numbered names, in a copy of a function, the argument that each register would hold in the function itself.
	Numbered []string
	// Locals and Results, if set, describe those as Args of an area of ValuesSize bytes. Results takes the place of Return.
	Locals, Results *Signature
	// Format, if set, returns how the kernel itself shows an argument, or nil.
	Format func(name string) *printfmt.Format
	// Digest, if set, tells apart types of one name whose members differ, as two files of a program can have.
	Digest func(btf.Type) string

	order []string
}

// ValuesSize is the room for a site's locals or results.
const ValuesSize = 1024

// IsLocated reports whether Operations fill a member of Args.
func (s *Signature) IsLocated(member btf.Member) bool {
	return s.Operations != nil && int(member.Offset.Bytes()) >= s.Located
}

// Arg finds an argument by name. The signature may be nil.
func (s *Signature) Arg(name string) (btf.Member, bool) {
	if s != nil && s.Args != nil {
		for _, member := range s.Args.Members {
			if member.Name == name {
				return member, true
			}
		}
	}
	return btf.Member{}, false
}

// LeaveOut records why an argument is not in Args.
func (s *Signature) LeaveOut(name, reason string) {
	if s.Unavailable == nil {
		s.Unavailable = map[string]string{}
	}
	s.Unavailable[name], s.order = reason, append(s.order, name)
}

// Position returns where a value is among those of a function, available or not. Any other name comes last.
func (s *Signature) Position(name string) int {
	if i := slices.Index(s.order, name); i >= 0 {
		return i
	}
	return len(s.order)
}

// SyscallCategory is the category of the tracepoints that each system call has.
const SyscallCategory = "syscalls"

// SyscallNumberField is the field that every syscall tracepoint starts with. A
// script can read it, but it is no argument of the call.
const SyscallNumberField = "__syscall_nr"

// The kernel's record of a system call's exit ends at SyscallExitSize. ktrace adds the call's arguments, from the registers that the task has saved.
const (
	SyscallExitSize   = 24
	SyscallRecordSize = SyscallExitSize + 6*8
)

// MaxConsumed is how many of a call's Consumed arguments are kept from its entry to its return.
const MaxConsumed = 2

// Consumed returns the arguments of a kernel function that point to what a callee takes over, and may free: packets and requests for I/O.
func (s *Signature) Consumed() (members []btf.Member) {
	if s == nil || s.Args == nil || s.User {
		return nil
	}
	for _, member := range s.Args.Members {
		if pointer, ok := btf.As[*btf.Pointer](member.Type); ok {
			if target, ok := btf.As[*btf.Struct](pointer.Target); ok && (target.Name == "sk_buff" || target.Name == "bio" || target.Name == "request") {
				members = append(members, member)
			}
		}
	}
	return members
}
