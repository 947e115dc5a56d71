package object

// A hole is a 64-bit load of HoleMagic<<32 | number, which the runtime fills
// anew each time it loads the program. So one program serves every mechanism,
// CPU and kernel, and the verifier drops the branches that do not apply.
const HoleMagic = 0x6b74726f

// Holes below FirstHole belong to the support code, and mean the same in every program.
const (
	// HoleContext holds the Context flags.
	HoleContext = 1
	FirstHole   = 64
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

// HoleKind says what a hole locates.
type HoleKind string

// The hole kinds.
const (
	HoleArg       HoleKind = "arg"        // argument register Index
	HoleStackArg  HoleKind = "stack_arg"  // word Index of the arguments on the stack
	HoleMember    HoleKind = "member"     // word Index of the argument or iterator field Name
	HoleReturn    HoleKind = "return"     // the return value
	HoleRegister  HoleKind = "register"   // the register Name
	HoleField     HoleKind = "field"      // the tracepoint field Name, as the load that follows
	HoleFieldData HoleKind = "field_data" // the bytes of the tracepoint field Name
	HoleUSDTForm  HoleKind = "usdt_form"  // how to read operand Index
	HoleUSDTValue HoleKind = "usdt_value" // the constant or displacement of operand Index
	// HoleTypedMember is the argument Name of a trampoline, as the load that follows, so that the verifier knows its type.
	HoleTypedMember HoleKind = "typed_member"
	// HoleUserSymbol is how far the symbol Name lies from the probed instruction.
	HoleUserSymbol HoleKind = "user_symbol"
	// HoleValue is the offset of the local variable or the result Name, in the area that the site's steps fill.
	HoleValue HoleKind = "value"
	// HoleGoroutineID is the offset of a goroutine's id.
	HoleGoroutineID HoleKind = "goroutine_id"
)

// Hole is one value that depends on the site.
type Hole struct {
	Kind  HoleKind `json:"kind"`
	Name  string   `json:"name,omitempty"`
	Index int      `json:"index,omitempty"`
}
