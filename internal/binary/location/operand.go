package location

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An Operand is where a USDT argument is: Base + Index*Scale + Symbol + Value, or the memory there.
type Operand struct {
	Size             int
	Signed, Memory   bool
	Base, Index      string
	Scale            uint64
	Symbol           string
	Value            int64
	SecondLowestByte bool
}

// Location is for an operand whose Symbol has been added to its Value.
func (o Operand) Location() Location {
	ops := Number(uint64(o.Value))
	if o.Base != "" {
		ops = Of(o.Base).Plus(o.Value)
	}
	if o.Index != "" {
		ops = ops.Then(Of(o.Index).With(Multiply, max(o.Scale, 1))...).Then(Operation{Op: Add})
	}
	if o.SecondLowestByte {
		ops = ops.With(ShiftRight, 8)
	}
	return Location{Pieces: []Piece{{Size: o.Size, Operations: ops, InMemory: o.Memory}}}
}

var errOperand = errors.New("ktrace does not know this form")

// ParseOperand reads an operand of a USDT note, such as -4@-20(%rbp) or 8@[sp,16].
func ParseOperand(cpu CPU, text string) (o Operand, err error) {
	o.Size = 8
	if size, rest, sized := strings.Cut(text, "@"); sized {
		size, o.Signed = strings.CutPrefix(size, "-")
		if o.Size, _ = strconv.Atoi(strings.TrimSuffix(size, "f")); !slices.Contains([]int{1, 2, 4, 8}, o.Size) {
			return o, errOperand
		}
		text = rest
	}
	if cpu.IP == "pc" {
		err = o.parseARM64(text)
	} else {
		err = o.parseAMD64(text)
	}
	for _, name := range []string{o.Base, o.Index} {
		if err == nil && name != "" && name != cpu.IP && !slices.Contains(cpu.Registers, name) {
			err = fmt.Errorf("a probe cannot read the register %s", name)
		}
	}
	return o, err
}

func (o *Operand) parseAMD64(text string) error {
	if number, immediate := strings.CutPrefix(text, "$"); immediate {
		return o.parseSum(number)
	}
	if strings.HasPrefix(text, "%") {
		o.Base, o.SecondLowestByte = wholeRegister(text), slices.Contains([]string{"%ah", "%bh", "%ch", "%dh"}, text)
		return nil
	}
	o.Memory = true
	displacement, inside, bracketed := strings.Cut(text, "(")
	if bracketed {
		parts := append(strings.Split(strings.TrimSuffix(inside, ")"), ","), "", "")
		o.Base, o.Index = wholeRegister(parts[0]), wholeRegister(parts[1])
		if o.Scale = map[string]uint64{"": 1, "1": 1, "2": 2, "4": 4, "8": 8}[parts[2]]; o.Scale == 0 {
			return errOperand
		}
	}
	if displacement == "" && bracketed {
		return nil
	}
	return o.parseSum(displacement)
}

// wholeRegister names the 64-bit register that %eax, %r8d or %sil is part of.
func wholeRegister(name string) string {
	name = strings.TrimPrefix(name, "%")
	if len(name) >= 2 && name[0] == 'r' && name[1] >= '0' && name[1] <= '9' {
		return strings.TrimRight(name, "dwbl")
	}
	for _, whole := range []string{"ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip"} {
		parts := []string{"r" + whole, "e" + whole, whole + "l"}
		if whole[1] == 'x' {
			parts = append(parts, whole[:1]+"l", whole[:1]+"h")
		}
		if slices.Contains(parts, name) {
			return whole
		}
	}
	return name
}

// parseSum reads numbers and at most one symbol, as in -8 or 4+counter.
func (o *Operand) parseSum(text string) error {
	for term := range strings.SplitSeq(strings.TrimPrefix(strings.ReplaceAll(text, "-", "+-"), "+"), "+") {
		if signed, err := strconv.ParseInt(term, 0, 64); err == nil {
			o.Value += signed
		} else if unsigned, err := strconv.ParseUint(term, 0, 64); err == nil {
			o.Value += int64(unsigned)
		} else if term != "" && o.Symbol == "" && !strings.ContainsAny(term, "-%:@()[], ") {
			o.Symbol = term
		} else {
			return errOperand
		}
	}
	return nil
}

func (o *Operand) parseARM64(text string) error {
	text, o.Memory = strings.CutPrefix(text, "[")
	for i, part := range strings.Split(strings.TrimSuffix(text, "]"), ",") {
		part = strings.TrimPrefix(strings.TrimSpace(part), "#")
		number, err := strconv.ParseInt(part, 0, 64)
		shift, shifted := strings.CutPrefix(part, "lsl")
		switch {
		case part == "":
			return errOperand
		case err == nil:
			o.Value += number
		case part == "xzr" || part == "wzr":
		case i == 0 && part[0] == 'w':
			o.Base = "x" + part[1:]
		case i == 0:
			o.Base = part
		case i == 1:
			o.Index = part
		case shifted:
			if o.Scale = map[string]uint64{"1": 2, "2": 4, "3": 8}[strings.Trim(shift, " #")]; o.Scale == 0 {
				return errOperand
			}
		default:
			return errOperand
		}
	}
	return nil
}
