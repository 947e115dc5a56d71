package syntax

import "cmp"

// evaluate works out the condition of an #if, where an unknown name is 0.
func evaluate(e Expr) int64 {
	switch e := e.(type) {
	case *Int:
		return int64(e.Value)
	case *Name:
		return 0
	case *If:
		if evaluate(e.Condition) != 0 {
			return evaluate(cmp.Or(e.Then, e.Condition))
		}
		if e.Else != nil {
			return evaluate(e.Else)
		}
	case *Unary:
		switch x := evaluate(e.X); e.Op {
		case "-":
			return -x
		case "+":
			return x
		case "~":
			return ^x
		case "!":
			return truth(x == 0)
		}
	case *Binary:
		return evaluateBinary(e)
	}
	fail(e.Span(), "", "#if takes only integers and macros")
	return 0
}

func truth(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func evaluateBinary(e *Binary) int64 {
	x := evaluate(e.X)
	if e.Op == "&&" && x == 0 || e.Op == "||" && x != 0 {
		return truth(x != 0)
	}
	y := evaluate(e.Y)
	switch e.Op {
	case "&&", "||":
		return truth(y != 0)
	case "/", "%":
		if y == 0 {
			fail(e.Span(), "", "division by zero")
		}
		return map[string]int64{"/": x / y, "%": x % y}[e.Op]
	}
	return map[string]int64{
		"+": x + y, "-": x - y, "*": x * y, "&": x & y, "|": x | y, "^": x ^ y, "<<": x << (y & 63), ">>": x >> (y & 63),
		"==": truth(x == y), "!=": truth(x != y), "<": truth(x < y), "<=": truth(x <= y), ">": truth(x > y), ">=": truth(x >= y),
	}[e.Op]
}
