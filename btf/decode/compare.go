package decode

import (
	"bytes"
	"cmp"
	"encoding/binary"
)

func isScalar(t *Type) bool {
	switch t.Kind {
	case Int, Bool, Enum, Pointer, Function, Ksym, Time, Cgroup, Username:
		return t.Size <= 8
	}
	return false
}

// Rank returns a number that orders values of one type as Compare does, as far as 64 bits can.
func Rank(v Value) uint64 {
	switch t := v.Type; {
	case isScalar(t) && t.Signed:
		return v.Uint() ^ 1<<63
	case isScalar(t):
		return v.Uint()
	case len(t.Members) > 0:
		return Rank(v.Member(0))
	case t.Kind == String:
		var start [8]byte
		copy(start[:], v.Bytes().Data)
		return binary.BigEndian.Uint64(start[:])
	}
	return 0
}

// Compare orders two values of one type: numbers by size, strings by their bytes, and the rest part by part.
func Compare(a, b Value) int {
	switch t := a.Type; {
	case isScalar(t):
		return cmp.Compare(Rank(a), Rank(b))
	case t.Kind == Struct || t.Kind == Tuple:
		for i := range t.Members {
			if order := Compare(a.Member(i), b.Member(i)); order != 0 {
				return order
			}
		}
		return 0
	case t.Kind == Array:
		n, _ := a.Len()
		for i := range n {
			if order := Compare(a.Index(i), b.Index(i)); order != 0 {
				return order
			}
		}
		return 0
	}
	x, y := a.Bytes(), b.Bytes()
	if kind := a.Type.Kind; kind == Stack || kind == Usym || kind == Branches {
		// The first word is the time of capture.
		x.Data, y.Data = x.Data[min(8, len(x.Data)):], y.Data[min(8, len(y.Data)):]
	}
	return cmp.Or(bytes.Compare(x.Data, y.Data), cmp.Compare(x.Digest, y.Digest), cmp.Compare(x.Address, y.Address))
}
