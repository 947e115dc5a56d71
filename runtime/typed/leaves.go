package typed

import (
	"bytes"
	"net"
	"net/netip"
	"reflect"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// Enum is a value of a C enum. Its Name is empty if no enumerator has the value.
type Enum struct {
	Name  string
	Value int64
}

// LeafType returns the Go type of a value that has no parts to fill, and nil for any other.
func LeafType(t *decode.Type) reflect.Type {
	switch t.Kind {
	case decode.Int:
		return integerType(t)
	case decode.Bool:
		return reflect.TypeFor[bool]()
	case decode.Float:
		return reflect.TypeFor[float64]()
	case decode.Enum:
		return reflect.TypeFor[Enum]()
	case decode.Pointer:
		if t.Elem != nil {
			return nil
		}
		return reflect.TypeFor[uint64]()
	case decode.Time, decode.Cgroup, decode.Username, decode.Named:
		return reflect.TypeFor[uint64]()
	case decode.String:
		return reflect.TypeFor[string]()
	case decode.Buffer:
		return reflect.TypeFor[[]byte]()
	case decode.Argv:
		return reflect.TypeFor[[]string]()
	case decode.Stack:
		return reflect.TypeFor[event.Stack]()
	case decode.Branches:
		return reflect.TypeFor[[]event.Branch]()
	case decode.Function, decode.Ksym, decode.Usym:
		return reflect.TypeFor[event.Frame]()
	case decode.Inet:
		return reflect.TypeFor[netip.Addr]()
	case decode.MAC:
		return reflect.TypeFor[net.HardwareAddr]()
	case decode.Map:
		return reflect.TypeFor[[]Entry[any, any]]()
	}
	return nil
}

func integerType(t *decode.Type) reflect.Type {
	var signed, unsigned reflect.Type
	switch t.Size {
	case 1:
		signed, unsigned = reflect.TypeFor[int8](), reflect.TypeFor[uint8]()
	case 2:
		signed, unsigned = reflect.TypeFor[int16](), reflect.TypeFor[uint16]()
	case 4:
		signed, unsigned = reflect.TypeFor[int32](), reflect.TypeFor[uint32]()
	case 16:
		return reflect.TypeFor[[]byte]()
	default:
		signed, unsigned = reflect.TypeFor[int64](), reflect.TypeFor[uint64]()
	}
	if t.Signed {
		return signed
	}
	return unsigned
}

// setLeaf sets dst, which has the value's LeafType.
func (f *filler) setLeaf(dst reflect.Value, v decode.Value) (err error) {
	switch dst := dst.Addr().Interface().(type) {
	case *bool:
		*dst = v.Uint() != 0
	case *float64:
		*dst = v.Float()
	case *Enum:
		dst.Value = v.Int()
		dst.Name, _ = v.EnumName()
	case *string:
		*dst = string(f.content(v.Bytes()))
	case *[]byte:
		*dst = bytes.Clone(f.content(v.Bytes()))
	case *[]string:
		f.content(v.Bytes())
		for element := range v.Strings() {
			if text := f.content(element); element.State != decode.Omitted {
				*dst = append(*dst, string(text))
			}
		}
	case *event.Stack:
		*dst = *f.scope.Stack(v)
	case *[]event.Branch:
		*dst = f.scope.Branches(v)
	case *event.Frame:
		*dst = f.scope.Symbol(v)
	case *netip.Addr:
		*dst = v.Addr()
	case *net.HardwareAddr:
		*dst = bytes.Clone(v.Bytes().Data)
	case *[]Entry[any, any]:
		if len(f.maps) > 0 {
			*dst, err = entries[any, any](f.maps[0], f.scope.Names)
			f.maps = f.maps[1:]
		}
	default:
		setInteger(reflect.ValueOf(dst).Elem(), v.Uint())
	}
	return err
}

func setInteger(dst reflect.Value, bits uint64) {
	if dst.CanInt() {
		dst.SetInt(int64(bits))
	} else {
		dst.SetUint(bits)
	}
}
