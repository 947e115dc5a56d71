package output

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// anyType draws bound BTF as a damaged recording could hold it: any note on any type.
func anyType(t *rapid.T, depth int) btf.Type {
	size := rapid.SampledFrom([]uint32{1, 2, 4, 8, 8, 8, 16}).Draw(t, "size")
	choice := rapid.IntRange(0, 9).Draw(t, "choice")
	if depth == 0 {
		choice %= 4
	}
	switch choice {
	case 0:
		return &btf.Int{Name: rapid.SampledFrom([]string{"char", "int"}).Draw(t, "name"), Size: size, Encoding: btf.IntEncoding(rapid.SampledFrom([]int{0, 1, 4}).Draw(t, "encoding"))}
	case 1:
		return &btf.Enum{Size: min(size, 8), Values: []btf.EnumValue{{Name: "\x1b", Value: 0}}}
	case 2:
		return &btf.Float{Size: size}
	case 3:
		note := rapid.SampledFrom([]string{"@string 8", "@argv 8", "@counted 8 -8 9", "@at"}).Draw(t, "note")
		return &btf.Typedef{Name: note, Type: &btf.Pointer{Target: &btf.Void{}}}
	case 4:
		note := rapid.SampledFrom([]string{"@size 8", "@at", "@args", "@dataloc", "@counted 8 8 4"}).Draw(t, "note")
		return &btf.Typedef{Name: note, Type: &btf.Pointer{Target: anyType(t, depth-1)}}
	case 5:
		return &btf.Array{Index: &btf.Int{Size: 4}, Type: anyType(t, depth-1), Nelems: rapid.SampledFrom([]uint32{0, 1, 3, 1 << 31}).Draw(t, "length")}
	case 6:
		marks := strings.Fields("string tail_string buffer argv ustack usym ksym inet macaddr time cgroup username map branches")
		return &btf.Typedef{Name: "@mark kt_" + rapid.SampledFrom(marks).Draw(t, "mark") + "_0_t %H", Type: anyType(t, depth-1)}
	case 7:
		return &btf.Typedef{Name: rapid.SampledFrom([]string{"@size 0", "@size 3", "@size 40"}).Draw(t, "note"), Type: anyType(t, depth-1)}
	}
	note := rapid.SampledFrom([]string{"@tuple", "@known task", "@known sockaddr", "@known path", "@known dentry", "@known filename"}).Draw(t, "note")
	return &btf.Typedef{Name: note, Type: anyStruct(t, depth-1)}
}

func anyStruct(t *rapid.T, depth int) btf.Type {
	s := &btf.Struct{Size: 200}
	for i := range rapid.IntRange(1, 3).Draw(t, "members") {
		s.Members = append(s.Members, btf.Member{
			Name: rapid.SampledFrom([]string{"", "comm", "pid", "mnt", "dentry", "name", "args", "\n"}).Draw(t, "name"),
			Type: anyType(t, depth), Offset: btf.Bits(320*i + rapid.SampledFrom([]int{0, 0, 3}).Draw(t, "shift")),
			BitfieldSize: rapid.SampledFrom([]btf.Bits{0, 0, 0, 5, 200}).Draw(t, "bits"),
		})
	}
	return s
}

// anyRecord draws a record whose chunks are well enough made to be found.
func anyRecord(t *rapid.T) []byte {
	word := rapid.SampledFrom([]uint64{0, 1, 2, 8, 10, 48, 1 << 32, 2<<32 | 3, 0x1b1b1b1b1b1b1b1b, 1 << 63, 1<<64 - 2})
	data := words(rapid.SliceOfN(word, 5, 16).Draw(t, "fixed")...)
	first := uint64(len(data))
	for range rapid.IntRange(0, 8).Draw(t, "chunks") {
		content := words(rapid.SliceOfN(word, 0, 12).Draw(t, "content")...)
		from, codeAndMark := 40*rapid.Uint64Range(0, 3).Draw(t, "from"), rapid.Uint64Range(2, 9).Draw(t, "code")|rapid.Uint64Range(0, 3).Draw(t, "mark")<<8
		data = append(append(data, words(from|uint64(len(content))<<16|codeAndMark<<32)...), content...)
	}
	return append(data, words(0x6b746361|first<<32)...)
}

func TestAnyTypesAndBytesPrintSafely(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		builder, err := btf.NewBuilder([]btf.Type{&btf.Typedef{Name: "plan", Type: anyStruct(r, 3)}}, nil)
		must(t, err)
		types, err := builder.Marshal(nil, nil)
		must(t, err)
		plan, err := decode.Unmarshal(types, linux.Catalog{})
		if err != nil {
			return
		}
		plan.Ops()
		data := anyRecord(r)
		events := []event.Event{&event.Map{
			Schema:  &event.MapSchema{Map: object.Map{Name: "@m", Keyed: true, Additive: true}, Key: plan, Value: plan},
			Entries: []event.Entry{{Key: data, Value: data}, {Key: data, Value: data[:9]}, {Key: data[:9]}},
		}}
		for _, action := range []object.Action{object.Out, object.Print, object.Printf, object.Join} {
			events = append(events, &event.Record{Schema: &event.Schema{Action: action, Format: "%.3s %d %r", Plan: plan}, Data: data})
		}
		for _, e := range events {
			event.Resolve(e, pagedNames{})
		}
		for _, width := range []int{0, 40} {
			if text := printed(t, "text", Options{Width: width}, events...); strings.Contains(text, "\x1b") {
				r.Fatalf("an escape gets through: %q", text)
			}
		}
		for line := range strings.Lines(printed(t, "json", Options{}, events...)) {
			if !json.Valid([]byte(line)) {
				r.Fatalf("not JSON: %s", line)
			}
		}
	})
}

func FuzzSchema(f *testing.F) {
	record := recordOf(f, object.Out, "", signed(1), tuple(str("a"), stackOf("", 1)))
	schema, err := record.Schema.MarshalBinary()
	must(f, err)
	f.Add(schema, record.Data)
	f.Fuzz(func(t *testing.T, schema, data []byte) {
		record := &event.Record{Schema: new(event.Schema), Data: data}
		if record.Schema.UnmarshalBinary(schema) == nil && len(data) >= wire.HeaderSize {
			printed(t, "text", Options{Width: 40}, record)
			printed(t, "json", Options{}, record)
		}
	})
}
