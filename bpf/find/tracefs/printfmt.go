package tracefs

import (
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/printfmt"
)

// formatsOf reads a tracepoint's print fmt, with this kernel's constants and types.
func (tf *FS) formatsOf(call string, fields []field) map[string]*printfmt.Format {
	names := printfmt.Names{Fields: map[string]printfmt.Field{}, Enumerator: tf.kernel.SoleEnumerator, Typedef: tf.integerTypedef}
	var tick unix.Timespec
	_ = unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &tick) // without it, jiffies stay jiffies
	names.Jiffy = time.Duration(tick.Nano())
	for _, f := range fields {
		isArray := f.array || strings.Contains(f.typeName, "_loc ") || !slices.Contains([]uint32{1, 2, 4, 8}, f.size)
		names.Fields[f.name] = printfmt.Field{Offset: int(f.offset), Size: int(f.size), Signed: f.signed, IsArray: isArray}
	}
	return printfmt.Parse(call, names)
}

func (tf *FS) integerTypedef(name string) (printfmt.Integer, bool) {
	integer, ok := btf.As[*btf.Int](tf.kernel.CoreTypedef(name))
	if !ok || integer.Size > 8 {
		return printfmt.Integer{}, false
	}
	return printfmt.Integer{Size: int(integer.Size), Signed: integer.Encoding == btf.Signed}, true
}
