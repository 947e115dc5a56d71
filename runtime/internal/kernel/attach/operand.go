package attach

import (
	"fmt"
	"math/bits"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/location"
)

func (f filler) operand(hole object.Hole) (filling, error) {
	if hole.Index >= len(f.site.Operands) {
		return filling{}, fmt.Errorf("the script reads arg%d, and it has %d arguments", hole.Index, len(f.site.Operands))
	}
	o, err := f.probes.options.Finder.Programs().Operand(f.site.Site, hole.Index)
	if err != nil {
		return filling{}, fmt.Errorf("arg%d cannot be read: %s", hole.Index, err.Error())
	}
	if hole.Kind == object.HoleUSDTValue {
		return constant(uint64(o.Value)), nil
	}
	return constant(operandForm(o, probe.Host())), nil
}

// operandForm encodes an operand for kt_usdt_arg.
func operandForm(o location.Operand, arch *probe.Arch) (form uint64) {
	for bit, set := range []bool{o.Base != "", o.Index != "", o.Memory, o.Signed, o.SecondLowestByte} {
		if set {
			form |= 1 << bit
		}
	}
	for i, name := range []string{o.Base, o.Index} {
		if offset, ok := arch.Register(name); ok {
			form |= uint64(offset/8) << (8 + 8*i)
		}
	}
	return form | uint64(bits.TrailingZeros64(max(o.Scale, 1)))<<24 | uint64(o.Size)<<32
}
