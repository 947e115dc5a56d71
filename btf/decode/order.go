package decode

import "encoding/binary"

func isScalar(t *Type) bool {
	switch t.Kind {
	case Int, Bool, Enum, Pointer, Function, Ksym, Time, Cgroup, Username, Named:
		return t.Size <= 8
	}
	return false
}

// AppendOrder appends bytes that sort as values of one type do: numbers by size,
// strings by their bytes, and the rest part by part.
func AppendOrder(dst []byte, v Value) []byte {
	switch t := v.Type; {
	case isScalar(t) && t.Signed:
		return binary.BigEndian.AppendUint64(dst, v.Uint()^1<<63)
	case isScalar(t):
		return binary.BigEndian.AppendUint64(dst, v.Uint())
	case t.Kind == Struct || t.Kind == Tuple:
		for i := range t.Members {
			dst = AppendOrder(dst, v.Member(i))
		}
		return dst
	case t.Kind == Array:
		n, _ := v.Len()
		for i := range n {
			dst = AppendOrder(dst, v.Index(i))
		}
		return dst
	}
	content := v.Bytes()
	if kind := v.Type.Kind; kind == Stack || kind == Usym || kind == Branches {
		content.Data = content.Data[min(8, len(content.Data)):] // the time of capture
	}
	if dst = append(append(dst, content.Data...), 0, byte(content.State)); content.State == Whole {
		return dst
	}
	return binary.BigEndian.AppendUint64(dst, content.Address+uint64(content.Digest))
}
