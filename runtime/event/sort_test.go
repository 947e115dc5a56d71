package event

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/internal/capture"
)

func TestRowsAreSortedByValueAndThenKey(t *testing.T) {
	const textSize = 24
	s64 := &btf.Int{Name: "s64", Size: 8, Encoding: btf.Signed}
	text := &btf.Array{Index: s64, Type: &btf.Int{Name: "char", Size: 1}, Nelems: textSize}
	key, keyErr := capture.PlanOf(&btf.Struct{Size: textSize + 8, Members: []btf.Member{{Name: "s", Type: text}, {Name: "n", Type: s64, Offset: 8 * textSize}}})
	value, valueErr := capture.PlanOf(s64)
	if keyErr != nil || valueErr != nil {
		t.Fatal(keyErr, valueErr)
	}
	number := func(data []byte) int64 { return int64(binary.LittleEndian.Uint64(data)) }
	order := func(a, b Entry) int {
		return cmp.Or(cmp.Compare(number(a.Value), number(b.Value)),
			bytes.Compare(a.Key[:textSize], b.Key[:textSize]), cmp.Compare(number(a.Key[textSize:]), number(b.Key[textSize:])))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, 1, 2, 255, 256, 3000} {
		for _, spread := range []int64{1, 3, 1 << 62} {
			m := &Map{Schema: &MapSchema{Key: key, Value: value}}
			draw := func(dst []byte) []byte {
				return binary.LittleEndian.AppendUint64(dst, uint64(random.Int64N(spread)-spread/2))
			}
			for range size {
				name := make([]byte, textSize)
				copy(name, []byte("/a/common/\xffprefix/x")[:random.IntN(20)])
				name[0] += byte(random.IntN(2)) * name[0]
				m.Entries = append(m.Entries, Entry{Key: draw(name), Value: draw(nil)})
			}
			want := slices.SortedFunc(slices.Values(m.Entries), order)
			if slices.CompareFunc(m.Rows(nil), want, order) != 0 {
				t.Errorf("%d entries with a spread of %d are out of order", size, spread)
			}
		}
	}
}

// Stacks are spelled again for each word, and share long stretches.
func TestStacksAreSortedByValueAndThenFrames(t *testing.T) {
	const maxFrames = 12
	u8 := &btf.Int{Name: "u8", Size: 1}
	room := &btf.Array{Index: u8, Type: u8, Nelems: wire.BlobHeader + 8 + 8*maxFrames}
	key, err := capture.PlanOf(&btf.Typedef{Name: typetag.Tag{Kind: typetag.Ustack}.String(), Type: room})
	if err != nil {
		t.Fatal(err)
	}
	s := &MapSchema{Key: key}
	s.Aggregate = object.Count
	random := rand.New(rand.NewPCG(3, 4))
	for _, size := range []int{0, 1, 2, 3, 255, 256, 3000} {
		for _, rarity := range []int{1, 4, 100} {
			entries := make([]Entry, size)
			for i := range entries {
				frames := 1 + random.IntN(maxFrames)
				blob := binary.LittleEndian.AppendUint64(nil, uint64(8+8*frames)|wire.BlobWhole<<32)
				blob = binary.LittleEndian.AppendUint64(blob, random.Uint64()) // the time
				for range frames {
					frame := uint64(0x401000)
					if random.IntN(rarity) == 0 {
						frame += random.Uint64N(3) << (8 * random.IntN(8))
					}
					blob = binary.LittleEndian.AppendUint64(blob, frame)
				}
				entries[i] = Entry{Key: blob, Value: binary.LittleEndian.AppendUint64(nil, random.Uint64N(2))}
			}
			order := func(a, b Entry) int {
				return cmp.Or(cmp.Compare(a.Word(0), b.Word(0)), bytes.Compare(a.Key[wire.BlobHeader+8:], b.Key[wire.BlobHeader+8:]))
			}
			if slices.CompareFunc(pick(entries, s.sort(entries)), slices.SortedFunc(slices.Values(entries), order), order) != 0 {
				t.Errorf("%d stacks, with one frame in %d changed, are out of order", size, rarity)
			}
		}
	}
}
