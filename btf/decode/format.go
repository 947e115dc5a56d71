package decode

import (
	"maps"
	"math/bits"
	"slices"
	"strings"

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
		text, _ = (&Style{Base: 16, Flags: t.bits}).AppendBits(dst, Extend(v.Uint(), uint8(64-t.Width()), false))
		return text, true
	}
	data := v.Raw()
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
func flagsOf(enumerators map[uint64]string) (flags []Flag) {
	const fewest = 4 // 0, 1, 2 and 4 may well be choices
	for _, value := range slices.Sorted(maps.Keys(enumerators)) {
		if bits.OnesCount64(value) > 1 {
			return nil
		}
		if value != 0 {
			flags = append(flags, Flag{value, enumerators[value]})
		}
	}
	if len(flags) < fewest {
		return nil
	}
	return flags
}
