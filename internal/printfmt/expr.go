package printfmt

import "slices"

// Integer is an integer type of C.
type Integer struct {
	Size   int  `json:"size"`
	Signed bool `json:"signed,omitempty"`
}

// Expr is an expression of C. Its Op is one of those below, or an operator with one or two Args.
type Expr struct {
	Op   string  `json:"op"`
	Args []*Expr `json:"args,omitempty"`
	// Type is that of a number, a field or a cast.
	Type   Integer `json:"type,omitzero"`
	Number uint64  `json:"number,omitempty"`
	// Offset counts from the field that is shown.
	Offset int `json:"offset,omitempty"`
	// Text is a string, or what goes between flags.
	Text  string `json:"text,omitempty"`
	Names []Name `json:"names,omitempty"`

	field, unit string
}

const (
	opNumber   = "number"
	opString   = "string"
	opField    = "field"
	opBytes    = "bytes" // those of the field that is shown
	opCast     = "cast"
	opChoose   = "?"
	opSymbolic = "symbolic"
	opFlags    = "flags"
	opHex      = "hex" // of bytes, and perhaps how many
	opBitmask  = "bitmask"
)

// maxDepth bounds the nesting of an expression. The kernel's macros reach about 20.
const maxDepth = 200

func (e *Expr) contains(is func(*Expr) bool) bool {
	return e != nil && (is(e) || slices.ContainsFunc(e.Args, func(arg *Expr) bool { return arg.contains(is) }))
}

// owner returns the field that an expression shows: the one whose names it looks up, or else the only one that it reads.
func (e *Expr) owner() string {
	fields := func(e *Expr) (names []string) {
		e.contains(func(e *Expr) bool {
			if e.field != "" && !slices.Contains(names, e.field) {
				names = append(names, e.field)
			}
			return false
		})
		return names
	}
	var shown []string
	e.contains(func(e *Expr) bool {
		if slices.Contains([]string{opSymbolic, opFlags, opHex}, e.Op) {
			shown = append(shown, fields(e.Args[0])...)
		}
		return false
	})
	if shown = slices.Compact(shown); len(shown) == 0 {
		shown = fields(e)
	}
	if len(shown) != 1 {
		return ""
	}
	return shown[0]
}

func (e *Expr) rebase(offset int) {
	e.contains(func(e *Expr) bool {
		if e.Op == opField {
			e.Offset -= offset
		}
		return false
	})
}

func (e *Expr) isText() bool {
	switch e.Op {
	case opString:
		return true
	case opSymbolic, opFlags:
		return e.Args[0].isNumber()
	case opHex, opBitmask:
		return e.Args[0].Op == opBytes && (len(e.Args) == 1 || e.Args[1].isNumber())
	case opChoose:
		return e.Args[0].isNumber() && e.Args[1].isText() && e.Args[2].isText()
	}
	return false
}

func (e *Expr) isNumber() bool {
	return !e.contains(func(e *Expr) bool {
		return slices.Contains([]string{opString, opBytes, opSymbolic, opFlags, opHex, opBitmask}, e.Op)
	})
}

func (e *Expr) isSound(depth int) bool {
	if e == nil || depth > maxDepth {
		return false
	}
	least, most := 1, 2
	switch e.Op {
	case opNumber, opString, opField, opBytes:
		least, most = 0, 0
	case opChoose:
		least, most = 3, 3
	}
	sized := e.Op != opField && e.Op != opCast && e.Op != opNumber || slices.Contains([]int{1, 2, 4, 8}, e.Type.Size)
	return sized && least <= len(e.Args) && len(e.Args) <= most && !slices.ContainsFunc(e.Args, func(arg *Expr) bool { return !arg.isSound(depth + 1) })
}

// extraction reports whether an expression only picks some bits of the field that is shown, and which, and how far it shifts them down.
func (e *Expr) extraction() (mask uint64, shift int, ok bool) {
	switch {
	case e.Op == opField:
		return ^uint64(0), 0, e.Offset == 0
	case e.Op == opCast:
		mask, shift, ok = e.Args[0].extraction()
		return mask & (^uint64(0) >> (64 - 8*e.Type.Size) << shift), shift, ok
	case len(e.Args) != 2:
	case e.Op == "&" && e.Args[1].Op == opNumber:
		mask, shift, ok = e.Args[0].extraction()
		return mask & (e.Args[1].Number << shift), shift, ok
	case e.Op == "&" && e.Args[0].Op == opNumber:
		return (&Expr{Op: "&", Args: []*Expr{e.Args[1], e.Args[0]}}).extraction()
	case e.Op == ">>" && e.Args[1].Op == opNumber && e.Args[1].Number < 64:
		mask, shift, ok = e.Args[0].extraction()
		shift += int(e.Args[1].Number)
		return mask >> shift << shift, shift, ok
	}
	return 0, 0, false
}

// A number is a value of C, widened by its sign.
type number struct {
	bits uint64
	Integer
}

var cInt = Integer{4, true}

func (t Integer) of(bits uint64) number {
	unused := 64 - 8*t.Size
	if bits <<= unused; t.Signed {
		return number{uint64(int64(bits) >> unused), t}
	}
	return number{bits >> unused, t}
}

func truth(holds bool) number {
	if holds {
		return cInt.of(1)
	}
	return cInt.of(0)
}

func (n number) promoted() number {
	if n.Size < cInt.Size {
		return cInt.of(n.bits)
	}
	return n
}

// evaluate takes the fields from a record, in which the one that is shown is at an offset.
func (e *Expr) evaluate(record []byte, at int) number {
	switch e.Op {
	case opNumber:
		return e.Type.of(e.Number)
	case opField:
		var word [8]byte
		if at += e.Offset; at >= 0 && at < len(record) {
			copy(word[:], record[at:])
		}
		return e.Type.of(le.Uint64(word[:]))
	}
	if len(e.Args) == 0 {
		return cInt.of(0)
	}
	x := e.Args[0].evaluate(record, at)
	switch {
	case e.Op == opCast:
		return e.Type.of(x.bits)
	case e.Op == opChoose && x.bits != 0:
		return e.Args[1].evaluate(record, at)
	case e.Op == opChoose:
		return e.Args[2].evaluate(record, at)
	case len(e.Args) == 2:
		return operate(e.Op, x.promoted(), e.Args[1].evaluate(record, at).promoted())
	case e.Op == "-":
		return x.promoted().of(-x.bits)
	case e.Op == "~":
		return x.promoted().of(^x.bits)
	case e.Op == "!":
		return truth(x.bits == 0)
	}
	return x.promoted()
}

func operate(op string, x, y number) number {
	switch op {
	case "<<":
		return x.of(x.bits << y.bits)
	case ">>":
		if x.Signed {
			return x.of(uint64(int64(x.bits) >> y.bits))
		}
		return x.of(x.bits >> y.bits)
	case "&&":
		return truth(x.bits != 0 && y.bits != 0)
	case "||":
		return truth(x.bits != 0 || y.bits != 0)
	}
	t := x.Integer
	if y.Size > x.Size || y.Size == x.Size && !y.Signed {
		t = y.Integer
	}
	a, b := t.of(x.bits).bits, t.of(y.bits).bits
	less := a < b
	if t.Signed {
		less = int64(a) < int64(b)
	}
	switch op {
	case "+":
		return t.of(a + b)
	case "-":
		return t.of(a - b)
	case "*":
		return t.of(a * b)
	case "/", "%":
		return t.of(divide(op == "%", a, b, t.Signed))
	case "&":
		return t.of(a & b)
	case "|":
		return t.of(a | b)
	case "^":
		return t.of(a ^ b)
	case "==", "!=":
		return truth((a == b) == (op == "=="))
	case "<", ">=":
		return truth(less == (op == "<"))
	}
	return truth((less || a == b) == (op == "<="))
}

func divide(remainder bool, a, b uint64, signed bool) uint64 {
	if b == 0 {
		return 0
	}
	quotient := a / b
	if signed {
		quotient = uint64(int64(a) / int64(b))
	}
	if remainder {
		return a - quotient*b
	}
	return quotient
}
