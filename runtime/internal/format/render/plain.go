package render

import (
	"bytes"
	"math/big"
	"slices"
	"strconv"
	"time"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

const (
	// cutMark follows a value of which out shows only the start.
	cutMark = ".."
	// omittedMark stands for a value that the record had no room for.
	omittedMark = "<cut>"
	// quietMode is the Mode of a string that the script cut on purpose.
	quietMode = "quiet"
)

// appendPlain appends a value as bpftrace's print shows it.
func (p *Printer) appendPlain(dst []byte, v decode.Value) []byte {
	if !v.Present() {
		return append(dst, omittedMark...)
	}
	switch t := v.Type; t.Kind {
	case decode.Int:
		return appendInteger(dst, v)
	case decode.String:
		if text, whole := v.Text(); whole {
			return appendTraced(p, dst, text)
		}
		return p.appendString(dst, t, v.Bytes())
	case decode.Buffer:
		return p.appendBuffer(dst, v, 'r')
	case decode.Argv:
		return p.appendJoined(dst, v, " ")
	case decode.Bool:
		return strconv.AppendBool(dst, v.Uint() != 0)
	case decode.Enum:
		if name, ok := v.EnumName(); ok {
			return appendTraced(p, dst, name)
		}
		return appendInteger(dst, v)
	case decode.Pointer, decode.Function:
		if !t.Implicit {
			return appendHex(dst, v.Uint())
		}
		if target, state := v.Follow(); isRead(state) {
			return p.appendPlain(dst, target)
		}
		return appendUnread(dst, v.Bytes())
	case decode.Array, decode.Tuple, decode.Struct:
		return p.appendPlainParts(dst, v)
	}
	return p.appendNamed(dst, v)
}

func (p *Printer) appendPlainParts(dst []byte, v decode.Value) []byte {
	if content, has := v.Content(); has && content.Kind == decode.TextContent {
		return p.appendString(dst, v.Type, content.Bytes)
	} else if has || v.Type.Name == "time.Time" && v.Type.HasMeaning() {
		p.lossy = true
		return append(dst, p.briefText(v)...)
	}
	if v.Type.Kind == decode.Array {
		n, whole := v.Len()
		dst = append(dst, '[')
		for i := range n {
			dst = p.appendPlain(appendAfterFirst(dst, i, ","), v.Index(i))
		}
		if !whole {
			dst = append(appendAfterFirst(dst, n, ","), omittedMark...)
		}
		return append(dst, ']')
	}
	opening, closing := "{ ", " }"
	if v.Type.Kind == decode.Tuple {
		opening, closing = "(", ")"
	}
	dst = append(dst, opening...)
	for i, member := range v.Type.Members {
		dst = appendAfterFirst(dst, i, ", ")
		if v.Type.Kind == decode.Struct {
			dst = append(appendTraced(p, append(dst, '.'), member.Name), " = "...)
		}
		dst = p.appendPlain(dst, v.Member(i))
	}
	return append(dst, closing...)
}

// appendNamed appends the kinds of value that read the same everywhere, and are strings in JSON.
func (p *Printer) appendNamed(dst []byte, v decode.Value) []byte {
	p.lossy = true
	switch t := v.Type; t.Kind {
	case decode.Stack:
		return p.appendStack(dst, v)
	case decode.Branches:
		return p.appendBranches(append(dst, '\n'), v, frameIndent)
	case decode.Ksym, decode.Usym:
		frame := p.scope.Symbol(v)
		if frame.Symbol == "" {
			return appendHex(dst, frame.Address)
		}
		return appendTraced(p, dst, frame.Symbol)
	case decode.Float:
		return strconv.AppendFloat(dst, v.Float(), 'g', -1, min(max(8*t.Size, 32), 64)&^31)
	case decode.Inet:
		return v.Addr().AppendTo(dst)
	case decode.MAC:
		start := len(dst)
		for i, b := range v.Bytes().Data[:min(t.Size, 6)] {
			dst = append(appendAfterFirst(dst, i, ":"), hexDigits[b>>4], hexDigits[b&15])
		}
		upper(dst[start:])
		return dst
	case decode.Time:
		return appendStrftime(dst, t.Text, p.moment(v))
	case decode.Cgroup, decode.Username, decode.Named:
		if name := p.Names.Name(t.Tag, v.Uint(), t.Text); name != "" || t.Kind != decode.Username {
			return appendTraced(p, dst, name)
		}
	case decode.Void:
		if t.Text == "" {
			return append(dst, "void"...)
		}
		return append(appendTraced(p, append(dst, '<'), t.Text), '>')
	}
	return appendInteger(dst, v)
}

func (p *Printer) moment(v decode.Value) time.Time {
	nsecs := v.Uint()
	if v.Type.Mode == "tai" {
		nsecs -= uint64(p.Clock.TAI)
	}
	return p.Clock.Time(nsecs).In(p.zone())
}

func appendAfterFirst(dst []byte, index int, separator string) []byte {
	if index == 0 {
		return dst
	}
	return append(dst, separator...)
}

func appendInteger(dst []byte, v decode.Value) []byte {
	if v.Type.Size <= 8 || v.Type.Bits > 0 {
		return appendNumber(dst, v.Uint(), v.Type.Signed)
	}
	digits := bytes.Clone(v.Bytes().Data)
	slices.Reverse(digits)
	n := new(big.Int).SetBytes(digits)
	if bits := 8 * len(digits); v.Type.Signed && n.BitLen() == bits {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(bits)))
	}
	return append(dst, n.String()...)
}

func isRead(state decode.State) bool { return state == decode.Whole || state == decode.Cut }

// appendUnread says why a value has no content.
func appendUnread(dst []byte, content decode.Bytes) []byte {
	switch {
	case content.State == decode.Null:
		return append(dst, "NULL"...)
	case content.State == decode.ErrPtr:
		return linux.AppendErrPtr(dst, content.Address)
	case content.State == decode.Fault:
		return append(appendHex(append(dst, "<fault "...), content.Address), '>')
	case content.Address != 0:
		return append(appendHex(append(dst, "<cut "...), content.Address), '>')
	}
	return append(dst, omittedMark...)
}

func (p *Printer) appendString(dst []byte, t *decode.Type, content decode.Bytes) []byte {
	return p.appendEnding(appendTraced(p, dst, content.Data), t, content)
}

// appendEnding follows the text of a string or a buffer with what is wrong with it, if anything is.
func (p *Printer) appendEnding(dst []byte, t *decode.Type, content decode.Bytes) []byte {
	if content.State == decode.Whole {
		return dst
	}
	p.lossy = true
	switch {
	case content.State != decode.Cut:
		return appendUnread(dst, content)
	case t.Mode == quietMode:
		return dst
	}
	return append(dst, p.wording.Trailer...)
}

func (p *Printer) appendBuffer(dst []byte, v decode.Value, verb byte) []byte {
	content := v.Bytes()
	for i, b := range content.Data {
		switch {
		case verb == verbHexSpaced:
			dst = append(appendAfterFirst(dst, i, " "), hexDigits[b>>4], hexDigits[b&15])
		case verb == verbHexEscaped || b < ' ' || b > '~' || p.Escaping == Unicode && looksEscaped(content.Data[i:]):
			dst = appendHexByte(dst, b)
		default:
			dst = append(dst, b)
			p.lossy = p.lossy || b == '\\'
		}
	}
	return p.appendEnding(dst, v.Type, content)
}

func (p *Printer) appendJoined(dst []byte, v decode.Value, separator string) []byte {
	if content := v.Bytes(); !isRead(content.State) {
		return appendUnread(dst, content)
	}
	n := 0
	for element := range v.Strings() {
		if element.State == decode.Omitted {
			return append(dst, p.wording.Trailer...)
		}
		dst = p.appendString(appendAfterFirst(dst, n, separator), v.Type, element)
		n++
	}
	return dst
}
