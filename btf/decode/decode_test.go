package decode

import (
	"encoding/binary"
	"math/big"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
)

var intType = &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}

type noCatalog struct{}

func (noCatalog) Style(string) *Style            { return nil }
func (noCatalog) Printer(string, *Type) *Printer { return nil }

func TestBitfields(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "data")
		offset, width := rapid.UintRange(0, 64).Draw(t, "offset"), rapid.UintRange(1, 64).Draw(t, "width")
		integer := &btf.Int{Size: 8, Encoding: rapid.SampledFrom([]btf.IntEncoding{btf.Signed, btf.Unsigned}).Draw(t, "sign")}
		plan, err := NewPlanner(noCatalog{}).Plan(&btf.Struct{Size: 16, Members: []btf.Member{{Name: "x", Type: integer, Offset: btf.Bits(offset), BitfieldSize: btf.Bits(width)}}})
		if err != nil {
			t.Fatal(err)
		}
		got := plan.Value(data).Member(0).Uint()

		slices.Reverse(data)
		all := new(big.Int).SetBytes(data)
		var want uint64
		for i := range uint(64) {
			if i < width || integer.Encoding == btf.Signed {
				want |= uint64(all.Bit(int(offset+min(i, width-1)))) << i
			}
		}
		if got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}

func TestTypesThatWouldNeverEndAreRefused(t *testing.T) {
	itself := &btf.Struct{Size: 8}
	itself.Members = []btf.Member{{Name: "a", Type: itself}}
	var doubling btf.Type = intType
	for range 60 {
		doubling = &btf.Union{Size: 4, Members: []btf.Member{{Name: "a", Type: doubling}, {Name: "b", Type: doubling}}}
	}
	followed := &btf.Pointer{Target: intType}
	twoWays := &btf.Union{Size: 8, Members: []btf.Member{{Name: "a", Type: followed}, {Name: "b", Type: followed}}}
	for name, bound := range map[string]btf.Type{"itself": itself, "doubling": doubling, "two ways": twoWays} {
		data, err := (&Plan{bound: bound}).Marshal()
		if err != nil {
			t.Fatal(name, err)
		}
		if _, err := Unmarshal(data, noCatalog{}); err == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}

func TestMendingMovesLaterPointers(t *testing.T) {
	text := typetag.ApplyNumbers(&btf.Pointer{Target: &btf.Void{}}, typetag.AsString, 64)
	holder := &btf.Struct{Name: "holder", Size: 8, Members: []btf.Member{{Name: "text", Type: text}}}
	plan, err := NewPlanner(noCatalog{}).Plan(&btf.Struct{Size: wire.HeaderSize + 16, Members: []btf.Member{
		{Name: "cold", Type: text, Offset: 8 * wire.HeaderSize},
		{Name: "holder", Type: &btf.Pointer{Target: holder}, Offset: 8*wire.HeaderSize + 64},
	}})
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.SliceOfN(rapid.ByteRange(1, 255), 0, 80).Draw(t, "file")
		record := le.AppendUint64(le.AppendUint64(make([]byte, wire.HeaderSize), 0x1000), 0x2000)
		first := len(record)
		add := func(from int, code wire.OpCode, mark uint8, data []byte) (start int) {
			record = append(le.AppendUint64(record, makeHeader(int32(from), len(data), code, mark)), data...)
			return len(record) - len(data)
		}
		origin, _ := binary.Append(nil, le, Origin{Address: 0x1000, Size: 64})
		add(wire.HeaderSize, wire.OpString, chunkFault, origin)
		add(add(wire.HeaderSize+8, wire.OpRead, chunkWhole, le.AppendUint64(nil, 0x3000)), wire.OpString, chunkWhole, []byte("resident"))
		record = le.AppendUint16(le.AppendUint16(le.AppendUint32(record, trailerMagic), uint16(first)), 1)

		if unread := Mend(record, func(*Origin, int) []byte { return nil }); !slices.Equal(unread, record) || Faults(unread) != 1 {
			t.Fatal("a file that cannot be read changes the record")
		}
		mended := Mend(record, func(_ *Origin, size int) []byte { return append(slices.Clone(file), 0)[:min(size, len(file)+1)] })
		cold := plan.Value(mended).Member(0).Bytes()
		if string(cold.Data) != string(file[:min(len(file), 63)]) || (cold.State == Cut) != (len(file) > 63) || Faults(mended) != 0 {
			t.Fatalf("got %+v", cold)
		}
		if target, _ := plan.Value(mended).Member(1).Follow(); string(target.Member(0).Bytes().Data) != "resident" {
			t.Fatal("the string behind the next pointer is lost")
		}
	})
}

func TestWordIsUint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		integer := &btf.Int{Size: 1 << rapid.IntRange(0, 3).Draw(t, "size"), Encoding: rapid.SampledFrom([]btf.IntEncoding{btf.Unsigned, btf.Signed}).Draw(t, "sign")}
		offset := rapid.IntRange(0, 8).Draw(t, "offset")
		plan, err := NewPlanner(noCatalog{}).Plan(&btf.Struct{Size: 16, Members: []btf.Member{{Name: "n", Type: integer, Offset: btf.Bits(8 * offset)}}})
		if err != nil {
			t.Fatal(err)
		}
		v := plan.Value(rapid.SliceOfN(rapid.Byte(), 24, 24).Draw(t, "bytes"))
		v.end = rapid.Int32Range(0, 24).Draw(t, "end")
		if n, ok := v.Word(&v.Type.Members[0]); ok != v.Member(0).Present() || ok && n != v.Member(0).Uint() {
			t.Fatalf("got %d, %v; the member is %d, %v", n, ok, v.Member(0).Uint(), v.Member(0).Present())
		}
	})
}
