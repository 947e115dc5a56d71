// Package object describes the one thing that passes from the compiler to the
// runtime: a BPF ELF file with a manifest in a section of its own.
//
// Other programs need Load, Object and the Manifest; the names and layouts serve lang and trace.
package object

import (
	"slices"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
)

// Version is the version of the manifest, of every layout in this package, and of the support code that the runtime relies on.
// An object runs only with its own.
const Version = 2

// Section is the ELF section that holds the manifest, as JSON.
const Section = ".ktrace"

// Manifest is what the runtime needs to know beside the programs and their BTF.
type Manifest struct {
	Version int `json:"version"`
	// Sources holds the script first, then what it imports.
	Sources diag.Sources `json:"sources"`
	// Config holds the variables that the script's config block sets.
	Config      map[string]string `json:"config,omitempty"`
	Blocks      []Block           `json:"blocks"`
	Records     []Record          `json:"records,omitempty"`
	Maps        []Map             `json:"maps,omitempty"`
	Counters    []Counter         `json:"counters,omitempty"`
	Options     []Option          `json:"options,omitempty"`
	Bindings    []Binding         `json:"bindings,omitempty"`
	Assumptions []Assumption      `json:"assumptions,omitempty"`
	// Texts holds the strings that markers refer to by number.
	Texts []string `json:"texts,omitempty"`
	// Types is raw BTF for the C types that markers refer to by number.
	Types []byte `json:"types,omitempty"`
	// Unsafe names the builtins in the script that need --unsafe.
	Unsafe []string `json:"unsafe,omitempty"`
	// Watchable is set if the aggregates are Windowed, and the histograms have totals.
	Watchable bool `json:"watchable,omitempty"`
	// Containers is set if the script names containers or pods.
	Containers bool `json:"containers,omitempty"`
}

// Block is one action and its probes, in source order.
type Block struct {
	Probes []Probe `json:"probes"`
	// Programs holds the action compiled once for each kind of probe and each
	// set of argument types. A site runs the first that fits it.
	Programs []Program `json:"programs"`
}

// Probe is a pattern as the script wrote it. It may hold $1 or ${option}, whose
// value may list several names with commas between them.
type Probe struct {
	Pattern string    `json:"pattern"`
	Span    diag.Span `json:"span"`
}

// Program describes one BPF program of the ELF file. Its section says nothing:
// the runtime sets its type to suit the mechanism that it picks.
type Program struct {
	Number int        `json:"number"`
	Name   string     `json:"name"`
	Kind   probe.Kind `json:"kind"`
	// Needs is what the program takes for granted of a site's signature.
	Needs []Need `json:"needs,omitempty"`
	// Relocations[i] is the relocation numbered FirstRelocation+i.
	Relocations []Relocation `json:"relocations,omitempty"`
	// Registers is set when it uses the real registers as a whole, and not by relocations.
	Registers bool `json:"registers,omitempty"`
	// EntryArgs is set on a return probe that reads the arguments.
	EntryArgs bool `json:"entry_args,omitempty"`
	// Locates is set on a user probe that reads arguments, locals or results, which may take operations to find.
	Locates bool `json:"locates,omitempty"`
	// PairsCalls is set on a user probe that is left off inlined calls, since they have no return.
	PairsCalls bool `json:"pairs_calls,omitempty"`
	// Records lists the records that the program can send.
	Records []int `json:"records,omitempty"`
	// Loops is set when one firing can send any number of records.
	Loops bool `json:"loops,omitempty"`
	// Stacks is what the program captures that needs symbols or branch records.
	Stacks StackUse `json:"stacks,omitempty"`
}

// StackUse is a set of the kinds of address that a program captures.
type StackUse int

// The members of a StackUse.
const (
	UsesKernelAddresses StackUse = 1 << iota // kstack, ksym or branches
	UsesUserAddresses                        // ustack or usym
	UsesUserStack
	UsesBranches
	UsesInterpreters // ustack(mixed)
)

// Action says what user space does with a record.
type Action string

// The actions. PrintMap, ClearMap and ZeroMap travel on the control rings, and
// their one field is a Map.
const (
	Out           Action = "out"
	Printf        Action = "printf"
	Print         Action = "print"
	Warnf         Action = "warnf"
	Errorf        Action = "errorf"
	Time          Action = "time"
	Join          Action = "join" // its field is a Argv, and Format is the separator
	Cat           Action = "cat"
	System        Action = "system"
	Packet        Action = "packet" // its fields are some of its bytes and its length, and Format is the path of a pcap file
	Unwatch       Action = "unwatch"
	Speculate     Action = "speculate"
	Commit        Action = "commit"
	CommitOnError Action = "commit_on_error"
	Discard       Action = "discard"
	Snapshot      Action = "snapshot"
	PrintMap      Action = "print_map" // the fields after the map are top and div, as uint64
	ClearMap      Action = "clear_map"
	ZeroMap       Action = "zero_map"
)

// IsOutput reports whether its records make ktrace write.
func (a Action) IsOutput() bool {
	return slices.Contains([]Action{Out, Printf, Print, Warnf, Errorf, Time, Join, Cat, System, Packet}, a)
}

// IsControl reports whether its records travel on the control rings.
func (a Action) IsControl() bool { return a == PrintMap || a == ClearMap || a == ZeroMap }

// Record describes the records whose header holds its index.
type Record struct {
	Action Action    `json:"action"`
	Span   diag.Span `json:"span"`
	// Type names the struct in the object's BTF: a Header, then one member a field.
	Type   string  `json:"type"`
	Format string  `json:"format,omitempty"`
	Fields []Field `json:"fields,omitempty"`
	// Capture is 0, or numbers from 1 the records that run a capture plan.
	Capture int `json:"capture,omitempty"`
	// Call is set if the header is followed by the member CallMember.
	Call bool `json:"call,omitempty"`
}

// CallMember is two words that say which call of a function a record belongs to.
const CallMember = "call"

// Field labels one value of a record.
type Field struct {
	// Name is the name given in out(), or the value's source text.
	Name string `json:"name,omitempty"`
	// Owner and Member say where the value was read, which gives flags their
	// meaning: a struct's name, or "args", and the member's name.
	Owner  string `json:"owner,omitempty"`
	Member string `json:"member,omitempty"`
}

// CounterKind is a way in which a result can fall short.
type CounterKind string

// The counter kinds.
const (
	RingFull       CounterKind = "ring_full"
	OwnOutput      CounterKind = "own_output"    // a record that ktrace's own output has caused
	DepthUnknown   CounterKind = "depth_unknown" // len of a stack that user space has yet to finish
	ControlFull    CounterKind = "control_full"
	NoScratch      CounterKind = "no_scratch" // too many probes were under way on one CPU
	NoEntryArgs    CounterKind = "no_entry_args"
	MapFull        CounterKind = "map_full"
	MapBusy        CounterKind = "map_busy" // no memory at hand, a held lock, or a digest collision
	ReadFault      CounterKind = "read_fault"
	DivisionByZero CounterKind = "division_by_zero"
	IndexRange     CounterKind = "index_range"
	LoopCut        CounterKind = "loop_cut"
	WalkCut        CounterKind = "walk_cut"        // a link of a kernel container did not point back
	HelperFailed   CounterKind = "helper_failed"   // Subject names the builtin
	MissingKey     CounterKind = "missing_key"     // a delete() whose result nobody reads found no key
	NoChild        CounterKind = "no_child"        // cpid was read with no -c command
	ReturnTooDeep  CounterKind = "return_too_deep" // the kernel had 64 uretprobes under way in the thread
	MapContended   CounterKind = "map_contended"   // a key's lock could not be had
	Overflow       CounterKind = "overflow"        // of the total of a sum, avg or stats
	NumberCut      CounterKind = "number_cut"      // %d was given more than 32 bits
)

// Counter describes one element of VarCounters.
type Counter struct {
	Kind CounterKind `json:"kind"`
	// Span is nil for a counter that serves the whole script.
	Span *diag.Span `json:"span,omitempty"`
	// Subject is the map or builtin concerned, if any.
	Subject string `json:"subject,omitempty"`
}

// ValueType is the type of an option or a binding.
type ValueType string

// The value types. Bool, Int and Uint fill a u64, and String an inline string.
const (
	Bool   ValueType = "bool"
	Int    ValueType = "int"
	Uint   ValueType = "uint"
	String ValueType = "string"
)

// Option is a named parameter that the script declares with getopt.
type Option struct {
	Name    string    `json:"name"`
	Type    ValueType `json:"type"`
	Default string    `json:"default"`
	Help    string    `json:"help,omitempty"`
}

// BindingKind says where the value of a load-time constant comes from.
type BindingKind string

// The binding kinds, and what Name holds for each.
const (
	BindOption        BindingKind = "option"         // the option
	BindParameter     BindingKind = "parameter"      // its number; "#" gives their count
	BindEnumerator    BindingKind = "enumerator"     // the kernel's enumerator
	BindMacro         BindingKind = "macro"          // one of the kernel's that differ between machines
	BindKernelSymbol  BindingKind = "kernel_symbol"  // the symbol, for its address
	BindCgroup        BindingKind = "cgroup"         // the path, for its id
	BindAddressStart  BindingKind = "address_start"  // an option, for the first 8 bytes of the IPv6 form of its address
	BindAddressEnd    BindingKind = "address_end"    // likewise, for the last 8
	BindSyscallEvents BindingKind = "syscall_events" // nothing: a string with a 1 at the number of each call that has tracepoints
	BindSyscallNumber BindingKind = "syscall_number" // a system call
	BindSavedWord     BindingKind = "saved_word"     // SavedNumber or an argument's index: its offset among a thread's saved registers
	BindSyscallNames  BindingKind = "syscall_names"  // nothing: an array of inline strings, by number; see SyscallNumbers
)

// Binding is a constant that the runtime sets before it loads the programs.
type Binding struct {
	Variable string      `json:"variable"`
	Kind     BindingKind `json:"kind"`
	Name     string      `json:"name,omitempty"`
	Type     ValueType   `json:"type"`
	Span     diag.Span   `json:"span"`
}

// SavedNumber is the name of the BindSavedWord for a system call's number.
const SavedNumber = "number"

// SyscallNumbers is where the names of 32-bit programs' calls start in the array of BindSyscallNames.
const SyscallNumbers = 600
