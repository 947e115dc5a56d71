package decode

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Style shows an integer by the names that C code gives its values and bits.
type Style struct {
	// Key differs between the styles of one plan, which makes it a cheap hash.
	Key uint32
	// Brief, if set, takes its place in the brief view. It has names that programs which read the full view do not expect.
	Brief *Style

	// guess, if set, has names that go in brackets after the number.
	guess *Style
	// describe, if set, returns the text of a value, or "".
	describe func(int64) string
	// choices name the value under mask, or all of it if mask is 0.
	mask    uint64
	choices map[int64]string
	// flags are tried in order, so that a combination comes before its parts.
	flags []flag
	// base is that of the bits that are left over.
	base    int
	errno   bool
	signal  bool // the masked value is a signal
	network bool // the value is a port or an IPv4 address, in the byte order of the network
	// addressFrom, if not 0, is where values stop being counts and start being addresses.
	addressFrom uint64
}

type flag struct {
	bits uint64
	name string
}

// Append appends the text of an integer value. Named is false if it is only a number.
func (s *Style) Append(dst []byte, v Value) (text []byte, named bool) {
	if s.guess != nil {
		return s.appendGuess(dst, v)
	}
	if s.describe != nil {
		if text := s.describe(v.Int()); text != "" {
			return append(dst, text...), true
		}
	}
	if s.errno && (v.Type.Signed || v.Type.Size == 8) {
		if name := errnoName(-v.Int()); name != "" {
			return append(append(dst, '-'), name...), true
		}
	}
	if raw := v.raw(); s.network && len(raw) == 2 {
		return strconv.AppendUint(dst, uint64(binary.BigEndian.Uint16(raw)), 10), false
	} else if s.network && len(raw) == 4 {
		return netip.AddrFrom4([4]byte(raw)).AppendTo(dst), false
	}
	if s.base != 10 {
		return s.AppendBits(dst, Extend(v.Uint(), uint8(64-v.Type.Width()), false))
	}
	if s.addressFrom != 0 && v.Uint() >= s.addressFrom {
		return strconv.AppendUint(append(dst, "0x"...), v.Uint(), 16), false
	}
	value := v.Int()
	if v.Type.Size == 8 && value>>32 == 0 {
		value = int64(int32(value)) // an int in a system call's register
	}
	if name := s.choice(value); name != "" {
		return append(dst, name...), true
	}
	if v.Type.Signed {
		return strconv.AppendInt(dst, v.Int(), 10), false
	}
	return strconv.AppendUint(dst, v.Uint(), 10), false
}

func guessOf(s *Style) *Style {
	if s == nil {
		return nil
	}
	return &Style{base: s.base, guess: s}
}

func (s *Style) appendGuess(dst []byte, v Value) (text []byte, named bool) {
	name, named := s.guess.Append(dst, v)
	if !named {
		return name, false
	}
	bare, isErrno := strings.CutPrefix(string(name[len(dst):]), "-")
	if isErrno && s.base == 10 { // even if the type is unsigned
		dst = strconv.AppendInt(dst, v.Int(), 10)
	} else {
		dst, _ = (&Style{base: s.base}).Append(dst, v)
	}
	return append(append(append(dst, " ("...), bare...), ')'), true
}

func (s *Style) choice(value int64) string {
	if s.signal && value > 0 && value < 32 {
		return unix.SignalName(syscall.Signal(value))
	}
	return s.choices[value]
}

// AppendBits appends a set of flags, joined by "|".
func (s *Style) AppendBits(dst []byte, rest uint64) (text []byte, named bool) {
	add := func(name string) {
		if named {
			dst = append(dst, '|')
		}
		dst, named = append(dst, name...), true
	}
	if s.mask != 0 || rest == 0 {
		if name := s.choice(int64(rest & s.mask)); name != "" {
			add(name)
			rest &^= s.mask
		}
	}
	for _, f := range s.flags {
		if rest&f.bits == f.bits {
			add(f.name)
			rest &^= f.bits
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
	case s.base == 8:
		dst = append(dst, '0')
	default:
		dst = append(dst, "0x"...)
	}
	return strconv.AppendUint(dst, rest, s.base), named
}

// AppendErrPtr appends an address for which IsErrPtr holds, as C would write it.
func AppendErrPtr(dst []byte, address uint64) []byte {
	dst = append(dst, "ERR_PTR(-"...)
	if name := errnoName(-int64(address)); name != "" {
		return append(append(dst, name...), ')')
	}
	return append(strconv.AppendInt(dst, -int64(address), 10), ')')
}

// kernelErrnos holds the codes that never reach user space, and those that the kernel spells differently.
var kernelErrnos = map[int64]string{
	11: "EAGAIN", 35: "EDEADLK", 95: "EOPNOTSUPP",
	512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 515: "ENOIOCTLCMD", 516: "ERESTART_RESTARTBLOCK",
	517: "EPROBE_DEFER", 518: "EOPENSTALE", 519: "ENOPARAM", 521: "EBADHANDLE", 522: "ENOTSYNC", 523: "EBADCOOKIE",
	524: "ENOTSUPP", 525: "ETOOSMALL", 526: "ESERVERFAULT", 527: "EBADTYPE", 528: "EJUKEBOX", 529: "EIOCBQUEUED",
	530: "ERECALLCONFLICT", 531: "ENOGRACE",
}

func errnoName(code int64) string {
	if code <= 0 || code > maxErrno {
		return ""
	}
	if name, ok := kernelErrnos[code]; ok {
		return name
	}
	return unix.ErrnoName(syscall.Errno(code))
}
