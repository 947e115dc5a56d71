package render

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// maxWidth bounds a width or a precision.
const maxWidth = 1 << 16

// directive is some literal text, and the conversion that follows it.
type directive struct {
	literal string
	// verb is the conversion's letter or one of those below, or 0 at the end of the format.
	verb                         byte
	left, zero, sharp, decorated bool
	sign                         byte  // '+', ' ' or 0
	width, precision             int   // precision is -1 if there is none
	unusedBits                   uint8 // of 64, by the length modifier

	// A bare %d or %u of an integer needs only the word that ends at wordEnd in the record.
	wordEnd    int
	wordUnused uint8
	wordSigned bool
}

// prepare notes a shortcut to the directive's value, if there is one.
func (d *directive) prepare(member *decode.Member) {
	if t := member.Type; !d.decorated && d.base() == 10 && t.Kind == decode.Int && t.Bits == 0 && t.Size > 0 {
		d.wordEnd, d.wordUnused, d.wordSigned = member.Offset+8, uint8(64-t.Width()), t.Signed
	}
}

// bpftrace's conversions of two letters.
const (
	verbHexEscaped = iota + 1 // %rx
	verbHexSpaced             // %rh
	verbGFP                   // %gr
)

// parseFormat splits a printf format. What is no conversion stays as text.
func parseFormat(format string) []directive {
	var directives []directive
	var literal strings.Builder
	for {
		before, after, found := strings.Cut(format, "%")
		literal.WriteString(before)
		if !found {
			return append(directives, directive{literal: literal.String()})
		}
		d, rest := parseConversion(after)
		if d.verb == 0 {
			literal.WriteByte('%')
			format = strings.TrimPrefix(after, "%")
			continue
		}
		d.literal, format = literal.String(), rest
		directives = append(directives, d)
		literal.Reset()
	}
}

func parseConversion(s string) (d directive, rest string) {
	rest = strings.TrimLeft(s, "-+ #0'")
	flags := s[:len(s)-len(rest)]
	d = directive{left: strings.Contains(flags, "-"), zero: strings.Contains(flags, "0"), sharp: strings.Contains(flags, "#"), precision: -1}
	if strings.Contains(flags, "+") {
		d.sign = '+'
	} else if strings.Contains(flags, " ") {
		d.sign = ' '
	}
	d.width, rest = cutNumber(rest)
	if after, ok := strings.CutPrefix(rest, "."); ok {
		d.precision, rest = cutNumber(after)
	}
	d.decorated = len(rest) < len(s)

	s, rest = rest, strings.TrimLeft(rest, "hlLqjzt")
	switch s[:len(s)-len(rest)] {
	case "":
		d.unusedBits = 32
	case "h":
		d.unusedBits = 48
	case "hh":
		d.unusedBits = 56
	}
	switch {
	case strings.HasPrefix(rest, "rx"):
		d.verb, rest = verbHexEscaped, rest[2:]
	case strings.HasPrefix(rest, "rh"):
		d.verb, rest = verbHexSpaced, rest[2:]
	case strings.HasPrefix(rest, "gr"):
		d.verb, rest = verbGFP, rest[2:]
	case rest != "" && strings.IndexByte("diuoxXpcsrfFeEgG", rest[0]) >= 0:
		d.verb, rest = rest[0], rest[1:]
	}
	switch d.verb {
	case 'p':
		d.unusedBits = 0
	case 'i':
		d.verb = 'd'
	}
	return d, rest
}

func cutNumber(s string) (n int, rest string) {
	for ; s != "" && '0' <= s[0] && s[0] <= '9'; s = s[1:] {
		n = min(10*n+int(s[0]-'0'), maxWidth)
	}
	return n, s
}

// base returns the base of a conversion of integers, and 0 for any other.
func (d *directive) base() int {
	switch d.verb {
	case 'd', 'u':
		return 10
	case 'x', 'X', 'p':
		return 16
	case 'o':
		return 8
	}
	return 0
}

// AppendMessage appends what a record of any action but out prints.
func (p *Printer) AppendMessage(dst []byte, r *event.Record) []byte {
	action := r.Schema.Action
	if action != object.Time && action != object.Join && action != object.Print {
		return p.AppendFormatted(dst, r)
	}
	p.begin(r)
	switch fields := r.Fields(); {
	case action == object.Time:
		return appendStrftime(dst, string(r.Schema.Format), p.Clock.Time(r.Time()).In(p.zone()))
	case len(fields.Type.Members) == 0:
	case action == object.Join:
		dst = p.appendJoined(dst, fields.Member(0), string(r.Schema.Format))
	default:
		dst = p.appendPlain(dst, fields.Member(0))
	}
	return append(dst, '\n')
}

// AppendFormatted is AppendMessage for printf, and the other actions that have its format.
func (p *Printer) AppendFormatted(dst []byte, r *event.Record) []byte {
	directives, data := p.layout(r).directives, r.Data
	for i := range directives {
		d := &directives[i]
		if len(d.literal) == 1 { // the usual case, which needs no call
			dst = append(dst, d.literal[0])
		} else if d.literal != "" {
			dst = append(dst, d.literal...)
		}
		if d.wordEnd >= 8 && d.wordEnd <= len(data) {
			value := decode.Extend(le.Uint64(data[d.wordEnd-8:]), d.wordUnused, d.wordSigned)
			dst = appendNumber(dst, d.convert(value), d.verb == 'd')
		} else if d.verb != 0 && i < len(r.Schema.Plan.Root.Members) {
			p.begin(r)
			dst = p.appendDirective(dst, d, r.Fields().Member(i))
		}
	}
	return dst
}

func isNumber(t *decode.Type) bool {
	switch t.Kind {
	case decode.Int, decode.Bool, decode.Enum, decode.Pointer, decode.Function:
		return !t.Implicit
	}
	return false
}

var gfp = linux.StyleNamed(linux.StyleGFP)

func (p *Printer) appendDirective(dst []byte, d *directive, v decode.Value) []byte {
	if v.Type.Implicit && v.Type.Kind == decode.Pointer {
		if target, state := v.Follow(); state == decode.Whole {
			v = target
		}
	}
	number, start := isNumber(v.Type), len(dst)
	switch {
	case number && d.base() != 0:
		return d.appendInteger(dst, v.Uint())
	case number && d.verb == 'c':
		dst = p.appendCharacter(dst, byte(v.Uint()))
	case number && d.verb == verbGFP:
		dst, _ = gfp.AppendBits(dst, uint64(uint32(v.Uint())))
	case (number || v.Type.Kind == decode.Float) && strings.IndexByte("fFeEgG", d.verb) >= 0:
		dst = d.appendFloat(dst, v)
	case (d.verb == 'r' || d.verb == verbHexEscaped || d.verb == verbHexSpaced) && (v.Type.Kind == decode.Buffer || v.Type.Kind == decode.String):
		dst = p.appendBuffer(dst, v, d.verb)
	case v.Type.Kind == decode.String && d.precision >= 0:
		content := v.Bytes()
		if len(content.Data) >= d.precision {
			content.Data, content.State = content.Data[:d.precision], decode.Whole
		}
		dst = p.appendString(dst, v.Type, content)
	default:
		dst = p.appendPlain(dst, v)
		if d.precision >= 0 && d.verb == 's' {
			dst = dst[:min(len(dst), start+d.precision)]
		}
	}
	return d.pad(dst, start)
}

func (p *Printer) appendCharacter(dst []byte, c byte) []byte {
	if c == '\n' {
		return append(dst, c)
	}
	return appendTraced(p, dst, []byte{c})
}

// pad widens the text from start on with spaces.
func (d *directive) pad(dst []byte, start int) []byte {
	if d.left {
		return appendRepeated(dst, ' ', d.width-(len(dst)-start))
	}
	return insertRepeated(dst, start, ' ', d.width-(len(dst)-start))
}

func appendRepeated(dst []byte, b byte, n int) []byte {
	for range n {
		dst = append(dst, b)
	}
	return dst
}

func insertRepeated(dst []byte, at int, b byte, n int) []byte {
	if n <= 0 {
		return dst
	}
	dst = slices.Grow(dst, n)[:len(dst)+n]
	copy(dst[at+n:], dst[at:])
	for i := range n {
		dst[at+i] = b
	}
	return dst
}

// convert casts a value, as C does, to the type that the conversion and its length modifier name.
func (d *directive) convert(value uint64) uint64 {
	return decode.Extend(value, d.unusedBits, d.verb == 'd')
}

func (d *directive) appendInteger(dst []byte, value uint64) []byte {
	start, magnitude := len(dst), d.convert(value)
	switch {
	case d.verb == 'd' && int64(magnitude) < 0:
		dst, magnitude = append(dst, '-'), -magnitude
	case d.verb == 'd' && d.sign != 0:
		dst = append(dst, d.sign)
	case d.verb == 'p':
		dst = append(dst, "0x"...)
	case d.sharp && magnitude != 0 && d.base() == 16:
		dst = append(dst, '0', d.verb)
	}
	digits := len(dst)
	if magnitude != 0 || d.precision != 0 {
		dst = strconv.AppendUint(dst, magnitude, d.base())
	}
	if d.verb == 'X' {
		upper(dst[digits:])
	}
	zeros := d.precision - (len(dst) - digits)
	if d.zero && !d.left && d.precision < 0 {
		zeros = d.width - (len(dst) - start)
	}
	if d.sharp && d.verb == 'o' && !bytes.HasPrefix(dst[digits:], []byte("0")) {
		zeros = max(zeros, 1)
	}
	return d.pad(insertRepeated(dst, digits, '0', zeros), start)
}

func upper(text []byte) {
	for i, c := range text {
		if 'a' <= c && c <= 'z' {
			text[i] = c - 'a' + 'A'
		}
	}
}

func (d *directive) appendFloat(dst []byte, v decode.Value) []byte {
	value, precision, verb := float64(v.Uint()), d.precision, d.verb
	if v.Type.Kind == decode.Float {
		value = v.Float()
	} else if v.Type.Signed {
		value = float64(v.Int())
	}
	if precision < 0 {
		precision = 6
	}
	if verb == 'F' {
		verb = 'f'
	}
	if d.sign != 0 && value >= 0 {
		dst = append(dst, d.sign)
	}
	return strconv.AppendFloat(dst, value, verb, precision, 64)
}
