package hotspot

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A stream has numbers in HotSpot's UNSIGNED5. Past its end they are 0.
type stream struct {
	data string
	// excluded is 1 where no byte of a number is 0.
	excluded uint8
}

func (s *stream) byte() (b uint8) {
	if s.data != "" {
		b, s.data = s.data[0], s.data[1:]
	}
	return b
}

func (s *stream) unsigned() (sum uint32) {
	const continues, maxBytes = 192, 5
	for i := 0; i < maxBytes && s.data != ""; i++ {
		b := s.byte()
		if sum += uint32(b-s.excluded) << (6 * i); b < continues {
			break
		}
	}
	return sum
}

func (s *stream) signed() int {
	n := s.unsigned()
	return int(int32(n>>1) ^ -int32(n&1))
}

// lineOf returns the line of a bytecode, or 0. The table has steps of both, in one byte where they are small, and is in no order.
func lineOf(table stream, bytecode int) (best int) {
	const end, long = 0, 0xff
	var at, line, bestAt int
	for step := table.byte(); step != end; step = table.byte() {
		if step == long {
			at += table.signed()
			line += table.signed()
		} else {
			at, line = at+int(step>>3), line+int(step&7)
		}
		if at == bytecode {
			return max(line, 0)
		}
		if at < bytecode && at >= bestAt {
			bestAt, best = at, line
		}
	}
	return max(best, 0)
}

// modifiedUTF8 joins the halves in which a class file has a character past U+FFFF.
func modifiedUTF8(text string) string {
	const half = 3
	surrogate := func(s string) rune { return 0xd000 | rune(s[1]&0x3f)<<6 | rune(s[2]&0x3f) }
	for i := strings.IndexByte(text, 0xed); i >= 0 && i+2*half <= len(text); i++ {
		if text[i] != 0xed || text[i+half] != 0xed {
			continue
		}
		if r := utf16.DecodeRune(surrogate(text[i:]), surrogate(text[i+half:])); r != utf8.RuneError {
			text = text[:i] + string(r) + text[i+2*half:]
		}
	}
	return text
}
