package ir

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/wire"
)

// Number returns a constant of type t.
func Number(t *Type, bits uint64) *Const { return &Const{Typed: Typed{t}, Bits: t.Wrap(bits)} }

// Literal returns an integer constant of the smallest type that holds it.
func Literal(value int64) *Const { return Number(LiteralType(uint64(value), value < 0), uint64(value)) }

// Truth returns true or false.
func Truth(value bool) *Const {
	if value {
		return Number(BoolType, 1)
	}
	return Number(BoolType, 0)
}

// Text returns a string constant.
func Text(value string) *Const { return &Const{Typed: Typed{StringOf(len(value) + 1)}, Text: value} }

// CString returns a string constant up to its first NUL.
func (c *Const) CString() string {
	text, _, _ := strings.Cut(c.Text, "\x00")
	return text
}

// Negative reports whether an integer constant is below zero.
func (c *Const) Negative() bool { return c.T.Signed && int64(c.Bits) < 0 }

// As gives x the type t.
func As(t *Type, x Expr) Expr {
	if x.Type() == t {
		return x
	}
	if c, ok := x.(*Const); ok && t.IsScalar() {
		return Number(t, c.Bits)
	}
	return &Convert{Typed{t}, x}
}

// C returns a call of support code from header.
func C(t *Type, header, code string, args ...Expr) *Call {
	return &Call{Typed: Typed{t}, Header: header, Code: code, Args: args}
}

// Add returns the address base+offset.
func Add(base, offset Expr) Expr {
	if c, ok := offset.(*Const); ok && c.Bits == 0 {
		return base
	}
	return &Binary{Typed: Typed{Uint64}, Op: "+", X: base, Y: offset}
}

// Bare returns x without the note of where it was read.
func Bare(x Expr) Expr {
	if from, ok := x.(*From); ok {
		return Bare(from.X)
	}
	return x
}

// Address returns where the bytes of an array, struct or string lie, without copying them if they are not yet read.
func Address(x Expr) Expr {
	if load, ok := Bare(x).(*Load); ok {
		return load.Address
	}
	address := &AddressOf{Typed{Uint64}, x}
	if x.Type().IsBlob() {
		return Add(address, Literal(wire.BlobHeader))
	}
	return address
}

// Faults returns the counter of failed reads at span.
func Faults(span diag.Span) *Counter { return &Counter{Kind: object.ReadFault, Span: span} }

// Argument returns the word of the context that relocation locates.
func Argument(relocation object.Relocation) *Call {
	return C(Uint64, "args.h", "KT_ARG(ctx, {entry}, {0})", &Relocation{Relocation: relocation})
}

// Extend takes a value of type t from the low bytes of a word, whose other bytes may be junk.
func Extend(t *Type, word Expr) Expr {
	if t.Kind == Bool {
		word = As(Uint8, word)
	}
	return As(t, word)
}

// Cut returns the first limit bytes of a string.
func Cut(text, limit Expr) Expr {
	t := text.Type()
	n, fixed := limit.(*Const)
	if k, known := text.(*Const); known && fixed {
		return Text(k.CString()[:min(uint64(len(k.CString())), n.Bits)])
	}
	if fixed && n.Bits < uint64(t.Size) {
		t = StringOf(int(n.Bits) + 1)
	}
	call := C(t, "strings.h", fmt.Sprintf("kt_cut_string({dst}, %d, {0}, {1})", t.Words()), text, limit)
	call.Scratch = true
	return call
}

// ReadBuffer reads length bytes at an address into a buffer of type t, which marks a cut.
func ReadBuffer(t *Type, address, length Expr, span diag.Span) Expr {
	call := C(t, "strings.h", fmt.Sprintf("kt_read_buffer({dst}, %d, %d, {0}, {1}, {2})", t.Words(), t.Size), address, length, Faults(span))
	call.Scratch = true
	return call
}

// IsConstant reports whether x is a constant, or a tuple of them.
func IsConstant(x Expr) bool {
	if tuple, ok := x.(*MakeTuple); ok {
		return !slices.ContainsFunc(tuple.Elems, func(elem Expr) bool { return !IsConstant(elem) })
	}
	_, known := x.(*Const)
	return known
}
