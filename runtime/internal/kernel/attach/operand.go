package attach

import (
	"fmt"
	"math/bits"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/location"
)

func (f patcher) operand(relocation object.Relocation) (patch, error) {
	if relocation.Index >= len(f.site.Operands) {
		return patch{}, fmt.Errorf("the script reads arg%d, and it has %d arguments", relocation.Index, len(f.site.Operands))
	}
	o, err := f.probes.options.Finder.Programs().Operand(f.site.Site, relocation.Index)
	if err != nil {
		return patch{}, fmt.Errorf("arg%d cannot be read: %s", relocation.Index, err.Error())
	}
	if relocation.Kind == object.RelocationUSDTValue {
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
