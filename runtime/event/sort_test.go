package event

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"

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
