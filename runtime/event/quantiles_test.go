package event

import (
	"encoding/binary"
	"math"
	"slices"
	"sort"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
)

func TestQuantilesKeepTheirBound(t *testing.T) {
	s := &MapSchema{Map: object.Map{Aggregation: object.Aggregation{Aggregate: object.Quantiles, Bits: object.QuantileBits}}}
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Uint64Max(math.MaxInt64), 1, 300).Draw(t, "values")
		slices.Sort(values)
		e := Entry{Value: make([]byte, 8*s.Words())}
		put := func(i int, word uint64) { binary.LittleEndian.PutUint64(e.Value[8*i:], word) }
		for _, value := range values {
			i := 1 + sort.Search(s.BucketWords()-1, func(i int) bool { return s.Bucket(i+1).High >= value })
			put(i, e.Word(i)+1)
		}
		put(s.Words()-2, uint64(len(values)))
		put(s.Words()-1, slices.Max(values))
		q := s.Quantiles(e)
		for thousandths, got := range map[int]int64{500: q.P50, 900: q.P90, 990: q.P99, 999: q.P999, 1000: int64(q.Max)} {
			want := float64(values[(len(values)*thousandths+999)/1000-1])
			if math.Abs(float64(got)-want) > want*0.016 {
				t.Fatalf("%d thousandths: got %d, want %.0f", thousandths, got, want)
			}
		}
	})
}
