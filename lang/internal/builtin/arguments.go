package builtin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/lang/internal/ir"
)

func integer(c Call, i int) ir.Expr {
	e := c.Arg(i)
	if kind := e.Type().Kind; kind != ir.Int && kind != ir.Bool {
		c.Fail(i, "", "expected an integer, found %s", e.Type())
	}
	return e
}

func address(c Call, i int) ir.Expr {
	e := c.Arg(i)
	if kind := e.Type().Kind; kind != ir.Int && kind != ir.Pointer {
		c.Fail(i, "", "expected a pointer or an address, found %s", e.Type())
	}
	return e
}

// constant returns an argument that must be an integer constant from least to most.
func constant(c Call, i int, least, most int64) int64 {
	k, known := integer(c, i).(*ir.Const)
	if !known {
		c.Fail(i, "", "this must be a constant")
	}
	if value := int64(k.Bits); value < least || value > most || value < 0 && !k.Negative() {
		c.Fail(i, "", "this must be from %d to %d", least, most)
	}
	return int64(k.Bits)
}

func literal(c Call, i int) string {
	e, isParameter := c.Parameter(i)
	if !isParameter {
		e = c.Arg(i)
	}
	k, known := e.(*ir.Const)
	if !known || k.T.Kind != ir.String {
		c.Fail(i, "", "this must be a string literal")
	}
	return k.CString()
}

// choice returns an argument that must be one of some bare words.
func choice(c Call, i int, words ...string) string {
	if !slices.Contains(words, c.Word(i)) {
		c.Fail(i, "", "expected one of: %s", strings.Join(words, ", "))
	}
	return c.Word(i)
}

// isBytes reports whether a type is an array of bytes, as which a char array also counts.
func isBytes(t *ir.Type) bool {
	return t.Kind == ir.String || t.Kind == ir.Array && t.Elem.Kind == ir.Int && t.Elem.Size == 1
}

// text returns an argument as a string, reading it if it is a pointer or an array of bytes.
func text(c Call, i int) ir.Expr {
	if e, isParameter := c.Parameter(i); isParameter {
		return e
	}
	switch e := c.AsText(c.InPlace(i)); {
	case e.Type().Kind == ir.String:
		return e
	case isBytes(e.Type()) || e.Type().Kind == ir.Pointer:
		return readString(c, e, nil)
	default:
		c.Fail(i, "read one with str()", "expected a string, found %s", e.Type())
		return nil
	}
}

// codef returns a call of support code; see ir.Call for the placeholders.
func codef(t *ir.Type, header string, args []ir.Expr, format string, values ...any) *ir.Call {
	call := ir.C(t, header, fmt.Sprintf(format, values...), args...)
	call.Scratch = true
	return call
}

func list(args ...ir.Expr) []ir.Expr { return args }

// helper is the lowering of a builtin that is a piece of C and no more.
func helper(t *ir.Type, header, code string) func(Call) ir.Expr {
	return func(Call) ir.Expr { return ir.C(t, header, code) }
}

func sigs(signatures ...string) []string { return signatures }
