package printfmt

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/big"
	"math/bits"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

var le = binary.LittleEndian

// Value is a field in its record.
type Value struct {
	Record []byte
	At     int
	// Bytes is the field's content, which for a dynamic one is elsewhere.
	Bytes []byte
}

// A writer puts together one field's text.
type writer struct {
	Value
	text []byte
	// told has the bits of the field that the text accounts for.
	told uint64
	// unnamed is set if a name has been looked up in vain.
	unnamed bool
}

// Append appends a field's text, or nothing if the format has none for this value. Unless
// whole is set, the value cannot be told from the text: it leaves bits out, or is in another unit.
func (f *Format) Append(dst []byte, v Value) (text []byte, whole bool) {
	w := writer{Value: v, text: dst}
	for i := range f.Parts {
		part, start := &f.Parts[i], len(w.text)
		if start > len(dst) {
			w.text = append(w.text, part.Before...)
		}
		joined := len(w.text)
		if w.part(part, f); len(w.text) == joined {
			w.text = w.text[:start]
		}
	}
	if w.unnamed && len(f.Parts) == 1 {
		return dst, false
	}
	var word [8]byte
	copy(word[:], v.Bytes)
	return w.text, le.Uint64(word[:])&^w.told == 0
}

func (w *writer) part(p *Part, f *Format) {
	switch p.Verb[0] {
	case 's':
		w.write(p.Value)
		return
	case 'p':
		if write := pointerVerbs[p.Verb]; write != nil {
			w.text, w.told = write(w.text, w.Bytes), ^uint64(0)
		}
		return
	}
	n, isAlone := w.evaluate(p.Value), len(f.Parts) == 1
	// One number that is not the field's own must not pass for it.
	if mask, _, ok := p.Value.extraction(); ok && (!isAlone || f.Plain || p.Verb == "c") {
		w.told |= mask
	}
	zeros := p.Zeros
	if isAlone {
		zeros = 0
	}
	switch p.Verb {
	case "c":
		if letter := byte(n.bits); letter > ' ' {
			w.text = append(w.text, letter)
		}
	case "x", "X":
		if n.bits != 0 && zeros == 0 {
			w.text = append(w.text, "0x"...)
		}
		w.text = fmt.Appendf(w.text, "%0*x", zeros, n.bits)
	case "o":
		w.text = fmt.Appendf(w.text, "%#o", n.bits)
	case "d", "i":
		w.text = fmt.Appendf(w.text, "%0*d", zeros, int64(n.bits))
	default:
		w.text = fmt.Appendf(w.text, "%0*d", zeros, n.bits)
	}
	w.text = append(w.text, p.Unit...)
}

func (w *writer) evaluate(e *Expr) number { return e.evaluate(w.Record, w.At) }

// write appends an expression that gives text.
func (w *writer) write(e *Expr) {
	switch e.Op {
	case opString:
		w.text = append(w.text, strings.TrimSpace(e.Text)...)
	case opChoose:
		w.choose(e)
	case opSymbolic:
		value := w.lookedUp(e)
		if i := slices.IndexFunc(e.Names, func(name Name) bool { return name.Value == value.bits }); i >= 0 {
			w.text = append(w.text, strings.TrimSpace(e.Names[i].Text)...)
		} else {
			w.text, w.unnamed = strconv.AppendUint(append(w.text, "0x"...), value.bits, 16), true
		}
	case opFlags:
		w.flags(e)
	case opHex:
		data := w.Bytes
		if len(e.Args) > 1 {
			data = data[:min(w.evaluate(e.Args[1]).bits, uint64(len(data)))]
		}
		if w.told = ^uint64(0); len(data) > 0 {
			w.text = hex.AppendEncode(append(w.text, "hex:"...), data)
		}
	case opBitmask:
		reversed := slices.Clone(w.Bytes)
		slices.Reverse(reversed)
		w.text, w.told = new(big.Int).SetBytes(reversed).Append(append(w.text, "0x"...), 16), ^uint64(0)
	}
}

func (w *writer) lookedUp(e *Expr) number {
	if mask, _, ok := e.Args[0].extraction(); ok {
		w.told |= mask
	}
	// An error is looked up by its negation.
	if arg := e.Args[0]; arg.Op == "-" && len(arg.Args) == 1 && arg.Args[0].Op == opField {
		w.told = ^uint64(0)
	}
	return w.evaluate(e.Args[0])
}

func (w *writer) choose(e *Expr) {
	condition := e.Args[0]
	if w.evaluate(condition).bits == 0 {
		w.write(e.Args[2])
		return
	}
	if condition.Op == "==" && len(condition.Args) == 2 && condition.Args[1].Op == opNumber {
		mask, _, _ := condition.Args[0].extraction()
		w.told |= mask
	} else if mask, _, ok := condition.extraction(); ok && bits.OnesCount64(mask) == 1 {
		w.told |= mask
	} else if ok {
		w.told |= mask & 1 // as a truth value
	}
	w.write(e.Args[1])
}

func (w *writer) flags(e *Expr) {
	value, start := w.lookedUp(e), len(w.text)
	rest := value.bits
	separate := func() {
		if len(w.text) > start {
			w.text = append(w.text, e.Text...)
		}
	}
	for _, flag := range e.Names {
		if rest != 0 && rest&flag.Value == flag.Value {
			separate()
			w.text, rest = append(w.text, flag.Text...), rest&^flag.Value
		}
	}
	if rest = (Integer{Size: value.Size}).of(rest).bits; rest != 0 {
		separate()
		w.text = strconv.AppendUint(append(w.text, "0x"...), rest, 16)
	}
}

// pointerVerbs are those of lib/vsprintf.c that show the bytes pointed to. Each appends nothing if there are too few.
var pointerVerbs = map[string]func(dst, data []byte) []byte{
	"pI4": address(4), "pi4": address(4), "pI6": address(16), "pI6c": address(16), "pi6": address(16),
	"pIS": AppendInetAddress, "pISc": AppendInetAddress, "pISp": AppendInetAddress, "pISpc": AppendInetAddress, "pISpsc": AppendInetAddress,
	"pM": func(dst, data []byte) []byte {
		return append(dst, net.HardwareAddr(data[:min(len(data), 6)]).String()...)
	},
	"pU": uuid, "pUb": uuid, "pUB": uuid,
	"pUl": guid, "pUL": guid,
}

func address(size int) func(dst, data []byte) []byte {
	return func(dst, data []byte) []byte {
		ip, _ := netip.AddrFromSlice(data[:min(len(data), size)]) // an invalid one has no text
		return ip.AppendTo(dst)
	}
}

// AppendInetAddress appends a sockaddr_in or sockaddr_in6, and nothing for any other.
func AppendInetAddress(dst, data []byte) []byte {
	const inet, inet6 = 2, 10
	var ip netip.Addr
	switch {
	case len(data) >= 8 && le.Uint16(data) == inet:
		ip = netip.AddrFrom4([4]byte(data[4:]))
	case len(data) >= 24 && le.Uint16(data) == inet6:
		ip = netip.AddrFrom16([16]byte(data[8:]))
	default:
		return dst
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(data[2:])).AppendTo(dst)
}

func uuid(dst, data []byte) []byte {
	if len(data) < 16 {
		return dst
	}
	return fmt.Appendf(dst, "%x-%x-%x-%x-%x", data[:4], data[4:6], data[6:8], data[8:10], data[10:16])
}

// guid has its first three numbers little-endian.
func guid(dst, data []byte) []byte {
	if len(data) < 16 {
		return dst
	}
	data = slices.Clone(data[:16])
	for _, part := range [][]byte{data[:4], data[4:6], data[6:8]} {
		slices.Reverse(part)
	}
	return uuid(dst, data)
}
