package ir

import (
	"cmp"
	"math/bits"

	"github.com/ktrace/ktrace/bpf/diag"
)

// IsComparison reports whether op compares.
func IsComparison(op string) bool {
	switch op {
	case "==", "!=", "<", "<=", ">", ">=":
		return true
	}
	return false
}

// ResultType returns the type of an operator on integers. Arithmetic has 64 bits,
// and a difference is signed; the bitwise operators keep their operands' width.
func ResultType(op string, x, y *Type) *Type {
	joined := JoinIntegers(x, y)
	switch op {
	case "-":
		return Int64
	case "<<", ">>":
		return &Type{Kind: Int, Size: 8, Signed: x.Signed && (!x.Flexible || op == ">>"), Flexible: x.Flexible && op == ">>"}
	case "&", "|", "^":
		if x.Size == 8 && !x.Signed || y.Size == 8 && !y.Signed {
			return Uint64
		}
		return joined
	case "+", "*", "/", "%":
		return Integer(8, joined.Signed)
	}
	return BoolType
}

// Operate returns x op y for integers, worked out now if both are constants.
// The caller has ruled out a constant divisor of zero.
func Operate(op string, x, y Expr, span diag.Span) Expr {
	t := ResultType(op, x.Type(), y.Type())
	a, aKnown := x.(*Const)
	b, bKnown := y.(*Const)
	if !aKnown || !bKnown {
		return &Binary{Typed{t}, op, x, y, span}
	}
	if IsComparison(op) {
		return Truth(Holds(op, compare(op, a, b)))
	}
	value := t.Wrap(fold(op, a, b))
	if !isLiteral(a) || !isLiteral(b) {
		return Number(t, value)
	}
	// Literals stay literals, and those that outgrow int64 become uint64.
	grew := op != "-" && !a.Negative() && !b.Negative() || op == "-" && !a.T.Signed && a.Bits >= b.Bits && !b.Negative()
	return Number(LiteralType(value, t.Signed && int64(value) < 0 && !grew), value)
}

func isLiteral(c *Const) bool {
	natural := LiteralType(c.Bits, c.Negative())
	return c.T.C == nil && Same(natural, c.T) && natural.Flexible == c.T.Flexible
}

// Holds reports whether a comparison is true of two values whose order is given as by cmp.Compare.
func Holds(op string, order int) bool {
	return map[string]bool{"==": order == 0, "!=": order != 0, "<": order < 0, "<=": order <= 0, ">": order > 0, ">=": order >= 0}[op]
}

// compare orders by value, but takes -1 as equal to a uint64 of all ones, as C does.
func compare(op string, a, b *Const) int {
	if a.Negative() == b.Negative() || op == "==" || op == "!=" {
		return cmp.Compare(a.Bits, b.Bits)
	}
	if a.Negative() {
		return -1
	}
	return 1
}

func magnitude(c *Const) uint64 { return negateIf(c.Negative(), c.Bits) }

func negateIf(negate bool, value uint64) uint64 {
	if negate {
		return -value
	}
	return value
}

func fold(op string, a, b *Const) uint64 {
	x, y := a.Bits, b.Bits
	switch op {
	case "/", "%":
		quotient, remainder := bits.Div64(0, magnitude(a), magnitude(b))
		if op == "/" {
			return negateIf(a.Negative() != b.Negative(), quotient)
		}
		return negateIf(a.Negative(), remainder)
	case ">>":
		if a.T.Signed {
			return uint64(int64(x) >> (y & 63))
		}
		return x >> (y & 63)
	}
	return map[string]uint64{"+": x + y, "-": x - y, "*": x * y, "&": x & y, "|": x | y, "^": x ^ y, "<<": x << (y & 63)}[op]
}
