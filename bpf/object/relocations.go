package object

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/probe"
)

// A relocation is a 64-bit load of RelocationMagic<<32 | number, which the runtime fills
// anew each time it loads the program. So one program serves every mechanism,
// CPU and kernel, and the verifier drops the branches that do not apply.
const RelocationMagic = 0x6b74726f

// Relocations below FirstRelocation belong to the support code, and mean the same in every program.
const (
	// RelocationContext holds the Context flags.
	RelocationContext = 1
	FirstRelocation   = 64
)

// Context flags tell the support code how the program was attached.
const (
	ContextUserEntry  = 1 << iota // a uprobe on a function's first instruction
	ContextUserCode               // any uprobe, uretprobe or USDT site
	ContextReturn                 // any return probe
	ContextTrampoline             // fentry or fexit
	ContextSample                 // a perf event
	ContextHardware               // a perf event on the CPU's own counters
)

// ContextMirrored is the Context flag of a program that ktrace runs itself, and that reads the traced process's memory; see mirror.h.
const ContextMirrored = 1 << 15

// RelocationKind says what a relocation locates.
type RelocationKind string

// The relocation kinds.
const (
	RelocationArg       RelocationKind = "arg"        // argument register Index
	RelocationStackArg  RelocationKind = "stack_arg"  // word Index of the arguments on the stack
	RelocationMember    RelocationKind = "member"     // word Index of the argument or iterator field Name
	RelocationReturn    RelocationKind = "return"     // the return value
	RelocationRegister  RelocationKind = "register"   // the register Name
	RelocationField     RelocationKind = "field"      // the tracepoint field Name, as the load that follows
	RelocationFieldData RelocationKind = "field_data" // the bytes of the tracepoint field Name
	RelocationUSDTForm  RelocationKind = "usdt_form"  // how to read operand Index
	RelocationUSDTValue RelocationKind = "usdt_value" // the constant or displacement of operand Index
	// RelocationTypedMember is the argument Name of a trampoline, as the load that follows, so that the verifier knows its type.
	RelocationTypedMember RelocationKind = "typed_member"
	// RelocationUserSymbol is how far the symbol Name lies from the probed instruction.
	RelocationUserSymbol RelocationKind = "user_symbol"
	// RelocationValue is the offset of the local variable or the result Name, in the area that the site's operations fill.
	RelocationValue RelocationKind = "value"
	// RelocationGoroutineID is the offset of a goroutine's id.
	RelocationGoroutineID RelocationKind = "goroutine_id"
	// RelocationFile is the identity of the file whose global variables the program reads. Name is a find.Global's Build.
	RelocationFile RelocationKind = "file"
)

// Relocation is one value that depends on the site.
type Relocation struct {
	Kind  RelocationKind `json:"kind"`
	Name  string         `json:"name,omitempty"`
	Index int            `json:"index,omitempty"`
	// Text, unless it is 0, says that an argument points to a string of which the script reads up to that many bytes.
	Text int `json:"text,omitempty"`
}

// Mirrors reports whether ktrace runs the program itself, and has to give it the memory of the traced process.
func (p *Program) Mirrors() bool {
	return p.Kind.Traits().Shape == probe.None && slices.ContainsFunc(p.Relocations, func(r Relocation) bool { return r.Kind == RelocationFile })
}
