package ir

import (
	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
)

// Script is a whole checked script.
type Script struct {
	// Manifest has everything but what the C generator decides: layouts, relocations and counters.
	Manifest *object.Manifest
	Config   object.Config
	Programs []*Program
	Maps     []*Map
	// Kernel tells which names the kernel has types for.
	Kernel object.Types
}

// Program is a block, checked for one kind of probe and one set of argument types.
type Program struct {
	Block     int
	Kind      probe.Kind
	Needs     []object.Need
	Registers bool
	EntryArgs bool
	// Arguments is set if it reads any, and Values if it reads local variables or results that the site's steps gather.
	Arguments, Values bool
	// PairsCalls is set if it is only of use at a call that has a return.
	PairsCalls bool
	Stacks     object.StackUse
	// AnyTask is set if the program runs whatever process is being followed.
	AnyTask bool
	// Pinned is set for an iterator that outlives ktrace, and so prints through the kernel.
	Pinned bool
	// Loops is set if it has any, and NestedLoops if one is inside another.
	Loops, NestedLoops bool
	Vars               int
	// Prologue, if set, is a call without arguments that comes before all else, even for a task that is not traced.
	Prologue *Call
	// Early runs before the predicate, which is part of Body.
	Early []*Assign
	Body  Expr
}

// Var is a scratch variable.
type Var struct {
	Name string
	Type *Type
}

// Map is a map, and what the script does with it.
type Map struct {
	Name string
	Span diag.Span
	// Key is nil if the map has no keys.
	Key, Value *Type
	// KeyTexts holds the source text of each part of the key.
	KeyTexts []string
	// Entries is the declared size, or 0.
	Entries int
	LRU     bool

	Assigned bool // by = or an operator that is not + or -
	Added    bool
	Read     bool // in the kernel
	Walked   bool
	Cleared  bool
}

// Expr is a typed expression. A statement is one of type Void or Never.
type Expr interface{ Type() *Type }

// Typed gives an expression its type.
type Typed struct{ T *Type }

// Type returns the expression's type.
func (t Typed) Type() *Type { return t.T }

type statement struct{}

func (statement) Type() *Type { return VoidType }

// Values.
type (
	// Const is a scalar's Bits, or a string's Text.
	Const struct {
		Typed
		Bits uint64
		Text string
	}
	// Get reads a variable.
	Get struct{ Var *Var }
	// Saved is X's value now, kept from later assignments.
	Saved struct{ X Expr }
	// Convert gives X another type: it cuts a scalar, and widens anything else.
	Convert struct {
		Typed
		X Expr
	}
	// Unary is -, ~ or !.
	Unary struct {
		Typed
		Op string
		X  Expr
	}
	// Binary is an operator on scalars, or == on anything else. Each operand has its own sign.
	Binary struct {
		Typed
		Op   string
		X, Y Expr
		Span diag.Span
	}
	// MakeTuple builds a tuple or record from Elems, in their order.
	MakeTuple struct {
		Typed
		Elems []Expr
	}
	// MakeWords builds an array or struct from its 64-bit words.
	MakeWords struct {
		Typed
		Words []Expr
	}
	// Field is an element of a tuple or record.
	Field struct {
		Typed
		X     Expr
		Index int
	}
	// Load reads kernel or user memory.
	Load struct {
		Typed
		Address Expr
		Span    diag.Span
		// Bits and BitOffset give a bitfield. With Relocated, Address is its struct's and CO-RE does the rest.
		Bits, BitOffset int
		Relocated       *Root
		// Length, if set, is the bytes that a string has at the address.
		Length Expr
	}
	// Offset is the offset of a kernel type's member, by CO-RE.
	Offset struct{ Member *Root }
	// AddressOf is where a value that the program holds lies in kernel memory.
	AddressOf struct {
		Typed
		X Expr
	}
	// From is X, and the member that it was read from.
	From struct {
		X             Expr
		Owner, Member string
	}
	// Call is a piece of C. In Code, {0} and so on stand for Args, as scalars or
	// pointers; {dst} for a pointer to a result that is no scalar; {entry} for a
	// function's kept arguments; {values} for its locals or results. ctx is the probe's context.
	Call struct {
		Typed
		Code   string
		Args   []Expr
		Header string
		// Scratch is set where the code indexes its values, which the verifier does not allow on the stack.
		Scratch bool
		// Gives is what the result is known to be.
		Gives Fact
		// Symbol, if set, gives the same name as a ksym or a usym, for a map or a variable that holds those.
		Symbol func() Expr
	}
)

// Operands that only a Call takes.
type (
	// Relocation is a relocation's number.
	Relocation struct {
		word
		object.Relocation
	}
	// Counter is a counter's number.
	Counter struct {
		word
		Kind    object.CounterKind
		Span    diag.Span
		Subject string
	}
	// Names is a pointer to a table that the runtime fills with a string for each site.
	Names struct {
		word
		Map     string
		Element *Type
	}
	// Work is a pointer to scratch memory of a C type.
	Work struct {
		word
		C string
	}
)

type word struct{}

func (word) Type() *Type { return Uint64 }

// Constants that are not in the script.
type (
	// Bound is set at load. With Index it is a table of Length strings, and gives "" past its end.
	Bound struct {
		Typed
		Binding object.Binding
		Index   Expr
		Length  int
	}
	// Lookup is Texts[Index], or "" if there is no such element.
	Lookup struct {
		Typed
		Texts []string
		Index Expr
	}
)

// Maps. Key is nil for a map without keys.
type (
	// MapGet gives zeros for a missing key.
	MapGet struct {
		Typed
		Map *Map
		Key Expr
	}
	// MapSet stores Value, or adds it to an aggregate if it is a Sample.
	MapSet struct {
		statement
		Map        *Map
		Key, Value Expr
	}
	// MapUpdate applies + & | or ^ atomically, and gives the value before.
	MapUpdate struct {
		Typed
		Map        *Map
		Op         string
		Key, Value Expr
	}
	// Sample is what count() and its kin give.
	Sample struct {
		Typed
		X Expr
	}
	// MapHas tells whether there is a key, and removes it if Delete is set.
	MapHas struct {
		Map    *Map
		Key    Expr
		Delete bool
	}
	// MapLen counts the keys.
	MapLen struct{ Map *Map }
	// MapGeneration stands for a whole map in a record. Advance starts the next generation.
	MapGeneration struct {
		Map     *Map
		Advance bool
	}
)

// Control.
type (
	// Block runs Statements, then gives Result if that is not nil. Vars start as zeros.
	Block struct {
		Typed
		Vars       []*Var
		Statements []Expr
		Result     Expr
	}
	// At is a statement, and where the script has it.
	At struct {
		X    Expr
		Span diag.Span
	}
	// Assign sets a variable.
	Assign struct {
		statement
		Var   *Var
		Value Expr
	}
	// If gives Then or Else, which is nil only if the type is Void.
	If struct {
		Typed
		Condition, Then, Else Expr
	}
	// Loop runs Body with Var set to each (key, value) of Map, or to each number
	// in [From, To), or, with neither, until it breaks.
	Loop struct {
		statement
		Var      *Var
		Map      *Map
		From, To Expr
		Body     Expr
		Span     diag.Span
	}
	// Jump is break, continue or return.
	Jump struct{ Keyword string }
	// Emit sends a record. Record has its action, format and labels.
	Emit struct {
		statement
		Record object.Record
		Values []Expr
	}
)

// Arguments is args, or locals, before anything has been asked of it. It does not reach the C generator.
type Arguments struct {
	word
	Span   diag.Span
	Locals bool
}

// Type returns the variable's type.
func (e *Get) Type() *Type { return e.Var.Type }

// Type returns X's type.
func (e *Saved) Type() *Type { return e.X.Type() }

// Type returns X's type.
func (e *From) Type() *Type { return e.X.Type() }

// Type returns X's type.
func (e *At) Type() *Type { return e.X.Type() }

// Type returns Uint64.
func (*Offset) Type() *Type { return Uint64 }

// Type returns BoolType.
func (*MapHas) Type() *Type { return BoolType }

// Type returns Int64.
func (*MapLen) Type() *Type { return Int64 }

// Type returns the marker of a map.
func (*MapGeneration) Type() *Type { return &Type{Kind: Marked, Mark: typetag.Map} }

// Type returns NeverType.
func (*Jump) Type() *Type { return NeverType }
