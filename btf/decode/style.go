package decode

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"
)

// Style shows an integer by the names that C code gives its values and bits.
type Style struct {
	// Key differs between the styles of one plan, which makes it a cheap hash.
	Key uint32
	// Brief, if set, takes its place in the brief view. It has names that programs which read the full view do not expect.
	Brief *Style

	// Guess, if set, has names that go in brackets after the number.
	Guess *Style
	// Describe, if set, returns the text of a value, or "".
	Describe func(int64) string
	// Choices name the value under Mask, or all of it if Mask is 0.
	Mask    uint64
	Choices map[int64]string
	// Flags are tried in order, so that a combination comes before its parts.
	Flags []Flag
	// Base is that of the bits that are left over.
	Base    int
	Network bool // the value is a port or an IPv4 address, in the byte order of the network
	// AddressFrom, if not 0, is where values stop being counts and start being addresses.
	AddressFrom uint64
}

// A Flag names some bits.
type Flag struct {
	Bits uint64
	Name string
}

// Append appends the text of an integer value. Named is false if it is only a number.
func (s *Style) Append(dst []byte, v Value) (text []byte, named bool) {
	if s.Guess != nil {
		return s.appendGuess(dst, v)
	}
	if s.Describe != nil {
		if text := s.Describe(v.Int()); text != "" {
			return append(dst, text...), true
		}
	}
	if raw := v.Raw(); s.Network && len(raw) == 2 {
		return strconv.AppendUint(dst, uint64(binary.BigEndian.Uint16(raw)), 10), false
	} else if s.Network && len(raw) == 4 {
		return netip.AddrFrom4([4]byte(raw)).AppendTo(dst), false
	}
	if s.Base != 10 {
		return s.AppendBits(dst, Extend(v.Uint(), uint8(64-v.Type.Width()), false))
	}
	if s.AddressFrom != 0 && v.Uint() >= s.AddressFrom {
		return strconv.AppendUint(append(dst, "0x"...), v.Uint(), 16), false
	}
	value := v.Int()
	if v.Type.Size == 8 && value>>32 == 0 {
		value = int64(int32(value)) // an int in a system call's register
	}
	if name := s.Choices[value]; name != "" {
		return append(dst, name...), true
	}
	if v.Type.Signed {
		return strconv.AppendInt(dst, v.Int(), 10), false
	}
	return strconv.AppendUint(dst, v.Uint(), 10), false
}

func (s *Style) appendGuess(dst []byte, v Value) (text []byte, named bool) {
	name, named := s.Guess.Append(dst, v)
	if !named {
		return name, false
	}
	bare, isErrno := strings.CutPrefix(string(name[len(dst):]), "-")
	if isErrno && s.Base == 10 { // even if the type is unsigned
		dst = strconv.AppendInt(dst, v.Int(), 10)
	} else {
		dst, _ = (&Style{Base: s.Base}).Append(dst, v)
	}
	return append(append(append(dst, " ("...), bare...), ')'), true
}

// AppendBits appends a set of flags, joined by "|".
func (s *Style) AppendBits(dst []byte, rest uint64) (text []byte, named bool) {
	add := func(name string) {
		if named {
			dst = append(dst, '|')
		}
		dst, named = append(dst, name...), true
	}
	if s.Mask != 0 || rest == 0 {
		if name := s.Choices[int64(rest&s.Mask)]; name != "" {
			add(name)
			rest &^= s.Mask
		}
	}
	for _, f := range s.Flags {
		if rest&f.Bits == f.Bits {
			add(f.Name)
			rest &^= f.Bits
		}
	}
	switch {
	case rest == 0 && named:
		return dst, true
	case named:
		dst = append(dst, '|')
	}
	switch {
	case rest == 0:
	case s.Base == 8:
		dst = append(dst, '0')
	default:
		dst = append(dst, "0x"...)
	}
	return strconv.AppendUint(dst, rest, s.Base), named
}
