package capture

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/printfmt"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

func formatOf(signature *probe.Signature, name string) *printfmt.Format {
	if signature.Format == nil {
		return nil
	}
	return signature.Format(name)
}

// withFormat leaves a value that has a style as it is, if the format only picks a base.
func withFormat(bound btf.Type, format *printfmt.Format) btf.Type {
	inner := bound
	if typedef, noted := bound.(*btf.Typedef); noted && strings.HasPrefix(typedef.Name, "@"+string(typetag.AsCode)) {
		inner = typedef.Type
	}
	verb, style := typetag.ParseBound(inner.TypeName())
	_, isInteger := btf.As[*btf.Int](bound)
	if format.Plain && (!isInteger || verb == typetag.AsSwapped || verb == typetag.AsStyle && style != linux.StyleWord) {
		return bound
	}
	return typetag.Apply(bound, typetag.AsFormat, format.Encode())
}

// integer binds one for out.
func (b *Binder) integer(t *btf.Int, typedefs []string, from linux.Source) btf.Type {
	var bound btf.Type = t
	if isBigEndian(typedefs) && t.Size <= 8 {
		bound = typetag.Apply(bound, typetag.AsSwapped)
	}
	if format := b.enumFormat(t, typedefs, from); format != nil {
		return typetag.Apply(bound, typetag.AsFormat, format.Encode())
	}
	if style := linux.StyleOf(t, typedefs, from); style != "" {
		return typetag.Apply(bound, typetag.AsStyle, style)
	}
	return bound
}

// enumFormat returns the format of an integer whose bits an enum of the kernel names, or nil.
func (b *Binder) enumFormat(t *btf.Int, typedefs []string, from linux.Source) *printfmt.Format {
	const operationBits = 0xff
	var choices, flags []printfmt.Name
	var mask uint64
	switch isFlags := from.Member == "flags"; {
	case !from.Kernel || b.kernel == nil:
	case slices.Contains(typedefs, "blk_opf_t") || words.Has("bi_opf cmd_flags", from.Member) && words.Has("bio request", from.Owner):
		mask, choices = operationBits, slices.Concat(b.enumerators("req_op"), b.enumerators("req_opf"))
		flags = bitNumbers(b.enumerators("req_flag_bits"), "__")
	case slices.Contains(typedefs, "vm_fault_t"):
		flags = b.enumerators("vm_fault_reason")
	case isFlags && words.Has("handle_mm_fault __handle_mm_fault hugetlb_fault", from.Owner), from.Member == "fault_flags" && from.Owner == "fixup_user_fault":
		flags = b.enumerators("fault_flag")
	case isFlags && words.Has("folio page", from.Owner), from.Member == "f" && from.Owner == "folio":
		flags = bitNumbers(b.enumerators("pageflags"), "")
	}
	if flags = slices.DeleteFunc(flags, func(n printfmt.Name) bool { return bits.OnesCount64(n.Value) != 1 }); len(flags) == 0 {
		return nil
	}
	return printfmt.Flags(int(t.Size), mask, choices, flags)
}

func (b *Binder) enumerators(name string) (names []printfmt.Name) {
	found, _ := b.kernel.Type("enum", name) // a kernel that lacks it has no names
	if enum, isEnum := found.(*btf.Enum); isEnum {
		for _, value := range enum.Values {
			names = append(names, printfmt.Name{Value: value.Value, Text: value.Name})
		}
	}
	return names
}

// bitNumbers turns the numbers of bits into flags. The list ends with their count, after which come only aliases.
func bitNumbers(numbers []printfmt.Name, prefix string) (flags []printfmt.Name) {
	for _, n := range numbers {
		if strings.Contains(n.Text, "_NR_") {
			break
		}
		flags = append(flags, printfmt.Name{Value: 1 << n.Value, Text: strings.TrimPrefix(n.Text, prefix)})
	}
	return flags
}

func isBigEndian(typedefs []string) bool {
	return slices.ContainsFunc(typedefs, ctypes.IsBigEndian)
}
