package lang_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/lang"
)

// intType and term are the reference for the integer rules in docs/reference/language.md, on numbers of any size.
type intType struct {
	bits   uint
	signed bool
}

var (
	int64Type  = intType{64, true}
	uint64Type = intType{64, false}
	uint8Type  = intType{8, false}
)

func (t intType) String() string {
	if t.signed {
		return fmt.Sprint("int", t.bits)
	}
	return fmt.Sprint("uint", t.bits)
}

func (t intType) wrap(n *big.Int) *big.Int {
	modulus := new(big.Int).Lsh(big.NewInt(1), t.bits)
	n = new(big.Int).Mod(n, modulus)
	if t.signed && n.Bit(int(t.bits-1)) == 1 {
		n.Sub(n, modulus)
	}
	return n
}

func join(a, b intType) intType {
	if a.signed == b.signed {
		return intType{max(a.bits, b.bits), a.signed}
	}
	if a.signed {
		a, b = b, a
	}
	return intType{min(max(2*a.bits, b.bits), 64), true}
}

// A term is an expression twice: on variables, for the kernel to work out, and on constants, for the compiler.
type term struct {
	variable, constant string
	t                  intType
	value              *big.Int
}

func compose(format string, t intType, value *big.Int, parts ...term) term {
	var variables, constants []any
	for _, part := range parts {
		variables, constants = append(variables, part.variable), append(constants, part.constant)
	}
	// The cast keeps a folded constant from becoming a literal, whose sign would adapt.
	return term{"(" + fmt.Sprintf(format, variables...) + ")", fmt.Sprintf("((%s)(%s))", t, fmt.Sprintf(format, constants...)), t, t.wrap(value)}
}

func truth(format string, holds bool, parts ...term) term {
	value := new(big.Int)
	if holds {
		value.SetInt64(1)
	}
	return compose("(uint8)("+format+")", uint8Type, value, parts...)
}

type expressions struct {
	*rand.Rand
	leaves []term
}

func (g *expressions) intType() intType { return intType{8 << g.IntN(4), g.IntN(2) == 0} }

// declare adds a variable. Its value comes from a map, so that clang cannot fold it.
func (g *expressions) declare() string {
	t := g.intType()
	edge := uint64(1) << (t.bits - 1)
	bits := []uint64{g.Uint64(), g.Uint64(), g.Uint64N(10), -g.Uint64N(10), edge, edge - 1}[g.IntN(6)]
	value, name := t.wrap(new(big.Int).SetUint64(bits)), fmt.Sprint("$v", len(g.leaves))
	g.leaves = append(g.leaves, term{name, fmt.Sprintf("((%s)%d)", t, value), t, value})
	return fmt.Sprintf("@seed = (uint64)%d; %s = (%s)@seed;\n", bits, name, t)
}

func (g *expressions) term(depth int) term {
	if depth == 0 {
		return g.leaves[g.IntN(len(g.leaves))]
	}
	x, y := g.term(depth-1), g.term(g.IntN(depth))
	switch g.IntN(16) {
	case 0:
		t := g.intType()
		return compose("("+t.String()+")%s", t, x.value, x)
	case 1:
		return compose("-%s", int64Type, new(big.Int).Neg(x.value), x)
	case 2:
		return compose("~%s", x.t, new(big.Int).Not(x.value), x)
	case 3:
		return truth("!%s", x.value.Sign() == 0, x)
	case 4:
		condition, chosen := g.term(depth-1), x
		if condition.value.Sign() == 0 {
			chosen = y
		}
		return compose("%s ? %s : %s", join(x.t, y.t), chosen.value, condition, x, y)
	case 5, 6, 7:
		return g.comparison(x, y)
	}
	return g.arithmetic(x, y)
}

func (g *expressions) comparison(x, y term) term {
	order, sameBits := x.value.Cmp(y.value), uint64Type.wrap(x.value).Cmp(uint64Type.wrap(y.value)) == 0
	a, b := x.value.Sign() != 0, y.value.Sign() != 0
	i := g.IntN(8)
	op := []string{"<", "<=", ">", ">=", "==", "!=", "&&", "||"}[i]
	return truth("%s "+op+" %s", []bool{order < 0, order <= 0, order > 0, order >= 0, sameBits, !sameBits, a && b, a || b}[i], x, y)
}

func (g *expressions) arithmetic(x, y term) term {
	op := []string{"+", "-", "*", "/", "%%", "&", "|", "^", "<<", ">>"}[g.IntN(10)]
	if y.value.Sign() == 0 && (op == "/" || op == "%%") {
		op = "+"
	}
	t, value := intType{64, x.t.signed || y.t.signed}, new(big.Int)
	switch count := uint(uint8Type.wrap(y.value).Uint64() % 64); op {
	case "<<":
		t, value = intType{64, x.t.signed}, value.Lsh(x.value, count)
	case ">>":
		t, value = intType{64, x.t.signed}, value.Rsh(x.value, count)
	case "-":
		t, value = int64Type, value.Sub(x.value, y.value)
	case "&", "|", "^":
		if t = join(x.t, y.t); x.t == uint64Type || y.t == uint64Type {
			t = uint64Type
		}
		fallthrough
	default:
		map[string]func(a, b *big.Int) *big.Int{
			"+": value.Add, "*": value.Mul, "/": value.Quo, "%%": value.Rem, "&": value.And, "|": value.Or, "^": value.Xor,
		}[op](x.value, y.value)
	}
	return compose("%s "+op+" %s", t, value, x, y)
}

func TestKernelIntegerExpressions(t *testing.T) {
	needRoot(t)
	const variables, perBlock, depth = 8, 25, 3
	blocks := 8
	if inGuest() {
		blocks = 3
	}
	g := expressions{Rand: rand.New(rand.NewPCG(*seed, 0))}
	var script strings.Builder
	var terms []term
	for range blocks {
		script.WriteString("begin {\n")
		for g.leaves = nil; len(g.leaves) < variables; {
			script.WriteString(g.declare())
		}
		for range perBlock {
			e := g.term(1 + g.IntN(depth))
			terms = append(terms, e)
			fmt.Fprintf(&script, "print((%s, %s));\n", e.variable, e.constant)
		}
		script.WriteString("}\n")
	}
	got := run(t, lang.Script{Name: "expressions", Text: script.String() + "begin { clear(@seed); exit() }"})
	if len(got) != len(terms) {
		t.Fatalf("%d lines for %d expressions", len(got), len(terms))
	}
	for i, e := range terms {
		if want := fmt.Sprintf("(%d, %[1]d)", e.value); got[i] != want {
			t.Errorf("%s gives %s (in the kernel, folded), want %s", e.constant, got[i], want)
		}
	}
}
