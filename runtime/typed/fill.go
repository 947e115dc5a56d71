package typed

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// A field's tag names the member that fills it. MeaningTag stands for what a
// well-known struct means, such as the path of a file.
const (
	Tag        = "ktrace"
	MeaningTag = "@text"
)

// Label returns the name in a tag of part i of a struct or tuple.
func Label(t *decode.Type, i int) string {
	if t.Kind == decode.Tuple {
		return strconv.Itoa(i)
	}
	return t.Members[i].Name
}

// filler copies values into Go values.
type filler struct {
	scope event.Scope
	// maps holds the snapshots of the record that are still to be used.
	maps []*event.Map
	path []string
	gaps []Gap
	// inC counts the C structs around the current value. Their members come and go with the kernel.
	inC     int
	pairing map[pair][]pairedField
}

type pair struct {
	goType reflect.Type
	t      *decode.Type
}

// pairedField is a tagged field, with the index of its member or -1.
type pairedField struct {
	label         string
	field, member int
}

func newFiller() *filler { return &filler{pairing: map[pair][]pairedField{}} }

func (f *filler) gap(reason Reason, address uint64) {
	f.gaps = append(f.gaps, Gap{Field: strings.Join(f.path, "."), Reason: reason, Address: address})
}

// content returns what was read, and notes what was not.
func (f *filler) content(b decode.Bytes) []byte {
	switch b.State {
	case decode.Cut, decode.Omitted:
		f.gap(Cut, 0)
	case decode.Fault:
		f.gap(Unreadable, b.Address)
	case decode.ErrPtr:
		f.gap(ErrorPointer, b.Address)
	}
	return b.Data
}

// mismatch deals with a value that is not what the Go type was made for.
func (f *filler) mismatch(dst reflect.Value) error {
	if f.inC > 0 {
		f.gap(Absent, 0)
		return nil
	}
	return fmt.Errorf("this kernel has no %s of the type that was generated for it (%s): run ktrace gen on this kernel", strings.Join(f.path, "."), dst.Type())
}

func (f *filler) fill(dst reflect.Value, v decode.Value) error {
	t, leaf := v.Type, LeafType(v.Type)
	switch {
	case t.Kind == decode.Void && dst.Kind() == reflect.Interface:
	case !v.Present():
		f.gap(Cut, 0)
	case t.Kind == decode.Pointer && leaf == nil:
		return f.fillTarget(dst, v)
	case dst.Kind() == reflect.Interface:
		return f.fillAny(dst, v)
	case leaf == dst.Type():
		return f.setLeaf(dst, v)
	case t.Kind == decode.Array && dst.Kind() == reflect.Slice:
		n, whole := v.Len()
		if !whole {
			f.gap(Cut, 0)
		}
		dst.Set(reflect.MakeSlice(dst.Type(), n, n))
		for i := range n {
			if err := f.fillPart(dst.Index(i), strconv.Itoa(i), v.Index(i)); err != nil {
				return err
			}
		}
	case (t.Kind == decode.Struct || t.Kind == decode.Tuple) && dst.Kind() == reflect.Struct:
		return f.fillStruct(dst, v)
	default:
		return f.mismatch(dst)
	}
	return nil
}

// fillPart fills a part of the current value. One without a type is missing.
func (f *filler) fillPart(dst reflect.Value, label string, v decode.Value) error {
	f.path = append(f.path, label)
	defer func() { f.path = f.path[:len(f.path)-1] }()
	if v.Type == nil {
		return f.mismatch(dst)
	}
	return f.fill(dst, v)
}

func (f *filler) fillTarget(dst reflect.Value, pointer decode.Value) error {
	target, state := pointer.Follow()
	if state != decode.Whole && state != decode.Cut {
		f.content(pointer.Bytes())
		return nil
	}
	switch {
	case pointer.Type.Implicit, dst.Kind() == reflect.Interface:
	case dst.Kind() == reflect.Pointer:
		dst.Set(reflect.New(dst.Type().Elem()))
		dst = dst.Elem()
	default:
		return f.mismatch(dst)
	}
	return f.fill(dst, target)
}

func (f *filler) fillStruct(dst reflect.Value, v decode.Value) error {
	if v.Type.Name != "" {
		f.inC++
		defer func() { f.inC-- }()
	}
	for _, paired := range f.pairedFields(dst.Type(), v.Type) {
		var member decode.Value
		if paired.member >= 0 {
			member = v.Member(paired.member)
		} else if paired.label == MeaningTag {
			if meaning, known := v.Meaning(nil); known {
				dst.Field(paired.field).SetString(string(f.content(meaning.Bytes)))
			}
			continue
		}
		if err := f.fillPart(dst.Field(paired.field), paired.label, member); err != nil {
			return err
		}
	}
	return nil
}

func (f *filler) pairedFields(goType reflect.Type, t *decode.Type) []pairedField {
	fields, done := f.pairing[pair{goType, t}]
	if done {
		return fields
	}
	members := map[string]int{}
	for i := range t.Members {
		members[Label(t, i)] = i + 1
	}
	for i := range goType.NumField() {
		if label, tagged := goType.Field(i).Tag.Lookup(Tag); tagged {
			fields = append(fields, pairedField{label, i, members[label] - 1})
		}
	}
	f.pairing[pair{goType, t}] = fields
	return fields
}

// fillAny serves a field whose type differs from probe to probe, such as the
// args of a wildcard. A struct becomes a map[string]any, and a list an []any.
func (f *filler) fillAny(dst reflect.Value, v decode.Value) (err error) {
	if goType := LeafType(v.Type); goType != nil || v.Type.Kind == decode.Array {
		if goType == nil {
			goType = reflect.TypeFor[[]any]()
		}
		value := reflect.New(goType).Elem()
		err = f.fill(value, v)
		dst.Set(value)
		return err
	}
	parts, members := make([]any, len(v.Type.Members)), map[string]any{}
	for i := range parts {
		if err := f.fillPart(reflect.ValueOf(&parts[i]).Elem(), Label(v.Type, i), v.Member(i)); err != nil {
			return err
		}
		members[Label(v.Type, i)] = parts[i]
	}
	if v.Type.Kind == decode.Tuple {
		dst.Set(reflect.ValueOf(parts))
		return nil
	}
	if meaning, known := v.Meaning(nil); known {
		members[MeaningTag] = string(f.content(meaning.Bytes))
	}
	dst.Set(reflect.ValueOf(members))
	return nil
}
