package render

import (
	"unicode"
	"unicode/utf8"
)

// Escaping is a way to make traced text safe for where it is going.
type Escaping uint8

// The escapings.
const (
	// Terminal spells out all that a terminal would act on, and newlines. Tabs pass.
	Terminal Escaping = iota
	// Unicode makes valid UTF-8 from which the bytes can be recovered, for JSON:
	// any other byte becomes \xNN, and so does a backslash that would look like one.
	Unicode
	// Verbatim changes nothing.
	Verbatim
)

type text interface{ ~string | ~[]byte }

const hexDigits = "0123456789abcdef"

func appendHexByte(dst []byte, b byte) []byte {
	return append(dst, '\\', 'x', hexDigits[b>>4], hexDigits[b&15])
}

// ordinary holds the bytes that no escaping changes.
var ordinary = func() (table [256]bool) {
	for b := ' '; b <= '~'; b++ {
		table[b] = b != '\\' && b != '"'
	}
	return table
}()

// ordinaryPrefix returns how many of the first bytes are ordinary.
func ordinaryPrefix[T text](s T) int {
	const ones, signs = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; i+8 <= len(s); i += 8 {
		w := s[i : i+8]
		word := uint64(w[0]) | uint64(w[1])<<8 | uint64(w[2])<<16 | uint64(w[3])<<24 | uint64(w[4])<<32 | uint64(w[5])<<40 | uint64(w[6])<<48 | uint64(w[7])<<56
		// A byte that is too high, too low, a quote or a backslash sets its top bit.
		if (word|(word+ones)|(word-' '*ones)|(word^'"'*ones-ones)|(word^'\\'*ones-ones))&signs != 0 {
			break
		}
	}
	for i < len(s) && ordinary[s[i]] {
		i++
	}
	return i
}

// firstRune returns utf8.RuneError and 1 for a byte that starts no character.
func firstRune[T text](s T) (r rune, size int) {
	var start [utf8.UTFMax]byte
	return utf8.DecodeRune(start[:copy(start[:], s)])
}

// isActive reports whether a character does something other than show itself:
// a control, a line separator, or one that reorders the text around it.
func isActive(r rune) bool {
	return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' || unicode.Is(unicode.Bidi_Control, r)
}

// AppendEscaped appends traced text so that it cannot drive a terminal or start a line.
func AppendEscaped[T text](dst []byte, s T) []byte { return appendForTerminal(dst, s, false) }

// Printable is AppendEscaped for a string.
func Printable(s string) string {
	if ordinaryPrefix(s) == len(s) {
		return s
	}
	return string(AppendEscaped(nil, s))
}

// appendQuoted appends text as a C string, from which every byte can be recovered.
func appendQuoted[T text](dst []byte, s T) []byte {
	return append(appendForTerminal(append(dst, '"'), s, true), '"')
}

func appendForTerminal[T text](dst []byte, s T, quoted bool) []byte {
	for {
		n := ordinaryPrefix(s)
		if dst, s = append(dst, s[:n]...), s[n:]; len(s) == 0 {
			return dst
		}
		r, size := firstRune(s)
		switch {
		case quoted && (r == '"' || r == '\\'):
			dst = append(dst, '\\', byte(r))
		case r == '\t' && !quoted:
			dst = append(dst, '\t')
		case r == '\t':
			dst = append(dst, `\t`...)
		case r == '\n':
			dst = append(dst, `\n`...)
		case r == '\r':
			dst = append(dst, `\r`...)
		case r == utf8.RuneError && size == 1 || isActive(r):
			for i := range size {
				dst = appendHexByte(dst, s[i])
			}
		default:
			dst = append(dst, s[:size]...)
		}
		s = s[size:]
	}
}

// looksEscaped reports whether s starts with \xNN.
func looksEscaped[T text](s T) bool {
	isHex := func(b byte) bool { return '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'f' }
	return len(s) >= 4 && s[0] == '\\' && s[1] == 'x' && isHex(s[2]) && isHex(s[3])
}

func appendUnicode[T text](dst []byte, s T) []byte {
	for {
		n := ordinaryPrefix(s)
		if dst, s = append(dst, s[:n]...), s[n:]; len(s) == 0 {
			return dst
		}
		r, size := firstRune(s)
		if r == utf8.RuneError && size == 1 || looksEscaped(s) {
			dst = appendHexByte(dst, s[0])
		} else {
			dst = append(dst, s[:size]...)
		}
		s = s[size:]
	}
}

// AppendJSONString appends traced text as a JSON string; see Unicode.
func AppendJSONString[T text](dst []byte, s T) []byte {
	return append(appendJSONContent(append(dst, '"'), s, true), '"')
}

// AppendJSONText appends as a JSON string text whose traced parts have been through Unicode.
func AppendJSONText[T text](dst []byte, s T) []byte {
	return append(appendJSONContent(append(dst, '"'), s, false), '"')
}

func appendJSONContent[T text](dst []byte, s T, traced bool) []byte {
	for {
		n := ordinaryPrefix(s)
		if dst, s = append(dst, s[:n]...), s[n:]; len(s) == 0 {
			return dst
		}
		r, size := firstRune(s)
		switch {
		case r == utf8.RuneError && size == 1 || traced && looksEscaped(s):
			dst = appendHexByte(append(dst, '\\'), s[0])
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case r == '\t':
			dst = append(dst, `\t`...)
		case r == '\r':
			dst = append(dst, `\r`...)
		case isActive(r):
			dst = appendJSONRune(dst, r)
		default:
			dst = append(dst, s[:size]...)
		}
		s = s[size:]
	}
}

func appendJSONRune(dst []byte, r rune) []byte {
	return append(dst, '\\', 'u', hexDigits[r>>12&15], hexDigits[r>>8&15], hexDigits[r>>4&15], hexDigits[r&15])
}

// AppendInertJSON appends a line from package json, which leaves as they are some characters that a terminal acts on.
func AppendInertJSON(dst, line []byte) []byte {
	for _, r := range string(line) {
		if isActive(r) {
			dst = appendJSONRune(dst, r)
		} else {
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst
}

// appendTraced appends traced text in the printer's escaping.
func appendTraced[T text](p *Printer, dst []byte, s T) []byte {
	if p.Escaping == Verbatim || ordinaryPrefix(s) == len(s) {
		return append(dst, s...)
	}
	if p.Escaping == Unicode {
		return appendUnicode(dst, s)
	}
	p.lossy = true
	for _, literal := range p.wording.Literals {
		if string(literal) == string(s) {
			return append(dst, s...)
		}
	}
	return AppendEscaped(dst, s)
}

// AppendLines is AppendEscaped for text whose newlines are its own.
func AppendLines[T text](dst []byte, s T) []byte {
	start := 0
	for i := range len(s) {
		if s[i] == '\n' {
			dst, start = append(AppendEscaped(dst, s[start:i]), '\n'), i+1
		}
	}
	return AppendEscaped(dst, s[start:])
}
