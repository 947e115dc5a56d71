package decode

import (
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/printfmt"
)

// Names that differ between kernels come from the running one: from a tracepoint's print fmt, or from an enum in BTF. A plan keeps them whole.

// HasFormat reports whether Value.AppendFormatted can have a text for this type.
func (t *Type) HasFormat() bool { return t.format != nil || t.bits != nil }

// AppendFormatted appends a value as the kernel names it, or nothing. Unless whole is set, its number cannot be told from that.
func (v Value) AppendFormatted(dst []byte) (text []byte, whole bool) {
	t := v.Type
	enumerator, isEnumerator := v.EnumName()
	if t.format == nil {
		if isEnumerator || t.bits == nil || v.Uint() == 0 {
			return dst, false
		}
		text, _ = (&Style{base: 16, flags: t.bits}).AppendBits(dst, Extend(v.Uint(), uint8(64-t.Width()), false))
		return text, true
	}
	data := v.raw()
	switch {
	case t.storage == captured:
		data = v.captured(v.chunk()).Data
	case isScalar(t):
		data = data[:min(len(data), t.Width()/8)]
	}
	text, whole = t.format.Append(dst, printfmt.Value{Record: v.record()[:v.end], At: int(v.off), Bytes: data})
	if isEnumerator && strings.HasSuffix(enumerator, string(text[len(dst):])) { // that name is the one to search the source for
		return dst, false
	}
	return text, whole || !isScalar(t)
}

// flagsOf returns an enum's names if it is a set of flags.
func flagsOf(enumerators map[uint64]string) (flags []flag) {
	const fewest = 4 // 0, 1, 2 and 4 may well be choices
	for _, value := range slices.Sorted(maps.Keys(enumerators)) {
		if bits.OnesCount64(value) > 1 {
			return nil
		}
		if value != 0 {
			flags = append(flags, flag{value, enumerators[value]})
		}
	}
	if len(flags) < fewest {
		return nil
	}
	return flags
}

func formatOf(signature *probe.Signature, name string) *printfmt.Format {
	if signature.Format == nil {
		return nil
	}
	return signature.Format(name)
}

// withFormat leaves a value that has a style as it is, if the format only picks a base.
func withFormat(bound btf.Type, format *printfmt.Format) btf.Type {
	inner := bound
	if typedef, noted := bound.(*btf.Typedef); noted && strings.HasPrefix(typedef.Name, "@"+string(noteCode)) {
		inner = typedef.Type
	}
	verb, style := parseNote(inner.TypeName())
	_, isInteger := btf.As[*btf.Int](bound)
	if format.Plain && (!isInteger || verb == noteSwapped || verb == noteStyle && style != styleWord) {
		return bound
	}
	return note(bound, noteFormat, format.Encode())
}

// integer binds one for out.
func (b *Binder) integer(t *btf.Int, typedefs []string, from origin) btf.Type {
	var bound btf.Type = t
	if isBigEndian(typedefs) && t.Size <= 8 {
		bound = note(bound, noteSwapped)
	}
	if format := b.enumFormat(t, typedefs, from); format != nil {
		return note(bound, noteFormat, format.Encode())
	}
	if style := styleOf(t, typedefs, from); style != "" {
		return note(bound, noteStyle, style)
	}
	return bound
}

// enumFormat returns the format of an integer whose bits an enum of the kernel names, or nil.
func (b *Binder) enumFormat(t *btf.Int, typedefs []string, from origin) *printfmt.Format {
	const operationBits = 0xff
	var choices, flags []printfmt.Name
	var mask uint64
	switch isFlags := from.member == "flags"; {
	case !from.kernel || b.kernel == nil:
	case slices.Contains(typedefs, "blk_opf_t") || hasWord("bi_opf cmd_flags", from.member) && hasWord("bio request", from.owner):
		mask, choices = operationBits, slices.Concat(b.enumerators("req_op"), b.enumerators("req_opf"))
		flags = bitNumbers(b.enumerators("req_flag_bits"), "__")
	case slices.Contains(typedefs, "vm_fault_t"):
		flags = b.enumerators("vm_fault_reason")
	case isFlags && hasWord("handle_mm_fault __handle_mm_fault hugetlb_fault", from.owner), from.member == "fault_flags" && from.owner == "fixup_user_fault":
		flags = b.enumerators("fault_flag")
	case isFlags && hasWord("folio page", from.owner), from.member == "f" && from.owner == "folio":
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

// formatted returns the names of a part's flags, in lower case and without a prefix.
func (p parts) formatted(name, prefix string) (names []string) {
	part, found := p.get(name)
	if !found {
		return nil
	}
	text, _ := part.AppendFormatted(nil)
	for word := range strings.SplitSeq(string(text), "|") {
		if word, isName := strings.CutPrefix(word, prefix); isName && isPlain(word) {
			names = append(names, strings.ToLower(word))
		}
	}
	return names
}
