package attach

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// An operand is where a USDT argument is: base + index*scale + symbol + value, or the memory there.
type operand struct {
	size             int
	signed, memory   bool
	base, index      string
	scale            uint64
	symbol           string
	value            int64
	secondLowestByte bool
}

func (f filler) operand(hole object.Hole) (filling, error) {
	if hole.Index >= len(f.site.Operands) {
		return filling{}, fmt.Errorf("the script reads arg%d, and it has %d arguments", hole.Index, len(f.site.Operands))
	}
	text, arch := f.site.Operands[hole.Index], probe.Host()
	o, err := parseOperand(arch, text)
	if err != nil {
		return filling{}, fmt.Errorf("arg%d is at %q: %w", hole.Index, text, err)
	}
	if o.symbol != "" {
		symbol, err := f.probes.options.Finder.UserSymbol(f.site.Site, o.symbol)
		if err != nil {
			return filling{}, fmt.Errorf("arg%d is at %q: %s", hole.Index, text, err.Error())
		}
		if o.value += int64(symbol.Address); o.base == arch.InstructionPointer {
			o.value -= int64(f.site.Address)
		}
	}
	if hole.Kind == object.HoleUSDTValue {
		return constant(uint64(o.value)), nil
	}
	return constant(o.form(arch)), nil
}

// form encodes the operand for kt_usdt_arg.
func (o operand) form(arch *probe.Arch) (form uint64) {
	for bit, set := range []bool{o.base != "", o.index != "", o.memory, o.signed, o.secondLowestByte} {
		if set {
			form |= 1 << bit
		}
	}
	for i, name := range []string{o.base, o.index} {
		if offset, ok := arch.Register(name); ok {
			form |= uint64(offset/8) << (8 + 8*i)
		}
	}
	return form | uint64(bits.TrailingZeros64(max(o.scale, 1)))<<24 | uint64(o.size)<<32
}

var errOperand = errors.New("ktrace does not know this form")

// parseOperand reads an operand of a USDT note, such as -4@-20(%rbp) or 8@[sp,16].
func parseOperand(arch *probe.Arch, text string) (o operand, err error) {
	o.size = 8
	if size, rest, sized := strings.Cut(text, "@"); sized {
		size, o.signed = strings.CutPrefix(size, "-")
		if o.size, _ = strconv.Atoi(strings.TrimSuffix(size, "f")); !slices.Contains([]int{1, 2, 4, 8}, o.size) {
			return o, errOperand
		}
		text = rest
	}
	if arch == probe.ARM64 {
		err = o.parseARM64(text)
	} else {
		err = o.parseAMD64(text)
	}
	for _, name := range []string{o.base, o.index} {
		if _, known := arch.Register(name); err == nil && name != "" && !known {
			err = fmt.Errorf("a probe cannot read the register %s", name)
		}
	}
	return o, err
}

func (o *operand) parseAMD64(text string) error {
	if number, immediate := strings.CutPrefix(text, "$"); immediate {
		return o.parseSum(number)
	}
	if strings.HasPrefix(text, "%") {
		o.base, o.secondLowestByte = wholeRegister(text), slices.Contains([]string{"%ah", "%bh", "%ch", "%dh"}, text)
		return nil
	}
	o.memory = true
	displacement, inside, bracketed := strings.Cut(text, "(")
	if bracketed {
		parts := append(strings.Split(strings.TrimSuffix(inside, ")"), ","), "", "")
		o.base, o.index = wholeRegister(parts[0]), wholeRegister(parts[1])
		if o.scale = map[string]uint64{"": 1, "1": 1, "2": 2, "4": 4, "8": 8}[parts[2]]; o.scale == 0 {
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
func (o *operand) parseSum(text string) error {
	for term := range strings.SplitSeq(strings.TrimPrefix(strings.ReplaceAll(text, "-", "+-"), "+"), "+") {
		if signed, err := strconv.ParseInt(term, 0, 64); err == nil {
			o.value += signed
		} else if unsigned, err := strconv.ParseUint(term, 0, 64); err == nil {
			o.value += int64(unsigned)
		} else if term != "" && o.symbol == "" && !strings.ContainsAny(term, "-%:@()[], ") {
			o.symbol = term
		} else {
			return errOperand
		}
	}
	return nil
}

func (o *operand) parseARM64(text string) error {
	text, o.memory = strings.CutPrefix(text, "[")
	for i, part := range strings.Split(strings.TrimSuffix(text, "]"), ",") {
		part = strings.TrimPrefix(strings.TrimSpace(part), "#")
		number, err := strconv.ParseInt(part, 0, 64)
		shift, shifted := strings.CutPrefix(part, "lsl")
		switch {
		case part == "":
			return errOperand
		case err == nil:
			o.value += number
		case part == "xzr" || part == "wzr":
		case i == 0 && part[0] == 'w':
			o.base = "x" + part[1:]
		case i == 0:
			o.base = part
		case i == 1:
			o.index = part
		case shifted:
			if o.scale = map[string]uint64{"1": 2, "2": 4, "3": 8}[strings.Trim(shift, " #")]; o.scale == 0 {
				return errOperand
			}
		default:
			return errOperand
		}
	}
	return nil
}
