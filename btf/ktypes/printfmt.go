package ktypes

import (
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/printfmt"
)

// formatsOf reads a tracepoint's print fmt, with this kernel's constants and types.
func (k *Kernel) formatsOf(call string, fields []field) map[string]*printfmt.Format {
	names := printfmt.Names{Fields: map[string]printfmt.Field{}, Enumerator: k.soleEnumerator, Typedef: k.integerTypedef}
	var tick unix.Timespec
	_ = unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &tick) // without it, jiffies stay jiffies
	names.Jiffy = time.Duration(tick.Nano())
	for _, f := range fields {
		isArray := f.array || strings.Contains(f.typeName, "_loc ") || !slices.Contains([]uint32{1, 2, 4, 8}, f.size)
		names.Fields[f.name] = printfmt.Field{Offset: int(f.offset), Size: int(f.size), Signed: f.signed, IsArray: isArray}
	}
	return printfmt.Parse(call, names)
}

func (k *Kernel) integerTypedef(name string) (printfmt.Integer, bool) {
	raw, ids := k.lookup(Core, 1<<kindTypedef, name)
	if len(ids) == 0 {
		return printfmt.Integer{}, false
	}
	integer, ok := btf.As[*btf.Int](k.decoder.decode(raw, ids[0]))
	if !ok || integer.Size > 8 {
		return printfmt.Integer{}, false
	}
	return printfmt.Integer{Size: int(integer.Size), Signed: integer.Encoding == btf.Signed}, true
}

// soleEnumerator is Enumerator, but it finds none where two enums give one name different values.
func (k *Kernel) soleEnumerator(name string) (value int64, found bool) {
	for raw := range k.each {
		for _, other := range raw.constants()[name] {
			if found && other != value {
				return 0, false
			}
			value, found = other, true
		}
		if found && raw.base == nil {
			break
		}
	}
	return value, found
}

func (r *rawBTF) readConstants() map[string][]int64 {
	constants := map[string][]int64{}
	for _, t := range r.all(enumKinds) {
		for i := range t.items() {
			item := t.item(i)
			value := int64(item.word(1))
			if t.kind() == kindEnum64 {
				value |= int64(item.word(2)) << 32
			} else if t.flag() || value >= 1<<32-maxErrno { // BTF before Linux 6.0 has no signs
				value = int64(int32(value))
			}
			name := r.text(item.nameOffset())
			constants[name] = append(constants[name], value)
		}
	}
	return constants
}

const maxErrno = 4095
