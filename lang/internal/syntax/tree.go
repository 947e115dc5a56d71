package syntax

import "github.com/ktrace/ktrace/bpf/diag"

// Expr is an expression. The tree is never changed once it is parsed.
type Expr interface{ Span() diag.Span }

type node struct{ span diag.Span }

func (n node) Span() diag.Span { return n.span }

type (
	// Int is an integer literal, which has no sign.
	Int struct {
		node
		Value uint64
	}
	// String is a string literal, with its escapes applied.
	String struct {
		node
		Value string
	}
	// Name is a bare identifier.
	Name struct {
		node
		Name string
	}
	// Variable is $name.
	Variable struct {
		node
		Name string
	}
	// Parameter is $1, or $# when its Number is 0.
	Parameter struct {
		node
		Number int
	}
	// Map is @name, or @name[key]. Several keys are a Tuple.
	Map struct {
		node
		Name string
		Key  Expr
	}
	// Call is name(args). Labels has the name given to each argument, or "".
	Call struct {
		node
		Name   string
		Args   []Expr
		Labels []string
	}
	// Tuple is (a, b), or the record (x = a, y = b).
	Tuple struct {
		node
		Elems  []Expr
		Labels []string
	}
	// Unary is a prefix operator other than ++ and --, or comptime.
	Unary struct {
		node
		Op string
		X  Expr
	}
	// Step is ++ or --, with "+" or "-" as its Op.
	Step struct {
		node
		Op      string
		X       Expr
		Postfix bool
	}
	// Binary is X Op Y.
	Binary struct {
		node
		Op   string
		X, Y Expr
	}
	// Member is X.Name or X->Name; a tuple's element has digits for a name.
	Member struct {
		node
		X        Expr
		Name     string
		NameSpan diag.Span
	}
	// Index is X[Index].
	Index struct {
		node
		X, Index Expr
	}
	// Cast is (Type)X.
	Cast struct {
		node
		Type *Type
		X    Expr
	}
	// If is if/else or ?:. Else may be nil, and Then is nil in a ?: b.
	If struct {
		node
		Condition, Then, Else Expr
	}
	// Block is { statements }. Result is a last expression that has no semicolon.
	Block struct {
		node
		Statements []*Statement
		Result     Expr
	}
	// TypeQuery is sizeof, offsetof or typeinfo, or typeof for a type that is a macro's argument. Path is offsetof's members.
	TypeQuery struct {
		node
		Op   string
		Type *Type
		Path []string
	}
)

// Type is a type as a script writes it.
type Type struct {
	node
	// Tag is struct, union, enum or "".
	Tag, Name string
	// Of is set for typeof(Of), and for an expression given to sizeof and its kin.
	Of Expr
	// Suffixes apply from left to right: Star, OpenLength, or an array's length.
	Suffixes []int
}

// The suffixes of a Type that are not lengths.
const (
	Star       = -1
	OpenLength = -2
)
