package event

import (
	"math/bits"

	"github.com/ktrace/ktrace/bpf/object"
)

// Quantiles is the value of the aggregate of that name.
type Quantiles struct {
	Count uint64
	// A quantile is the least value that so many of all do not exceed, to within 1.6%. It is -1 for any below zero.
	P50, P90, P99, P999 int64
	// Max is an int64 if the schema is Signed.
	Max uint64
}

// Quantiles works them out from an entry's buckets.
func (s *MapSchema) Quantiles(e Entry) Quantiles {
	count, _ := s.Number(e)
	buckets := s.BucketWords()
	q := Quantiles{Count: count, Max: result(object.Max, s.Signed, e.Word(buckets+1), e.Word(buckets+2))}
	index, below := 0, e.Word(0)
	next := func(thousandths uint64) int64 {
		high, low := bits.Mul64(count, thousandths)
		rank, rest := bits.Div64(high, low, 1000)
		for below < rank+min(rest, 1) && index < buckets-1 {
			index++
			below += e.Word(index)
		}
		if index == 0 {
			return -int64(min(count, 1))
		}
		// A probe may have counted a value, and not yet raised the maximum.
		b := s.Bucket(index)
		return int64(max(min(b.Low+(b.High-b.Low+1)/2, q.Max), b.Low))
	}
	q.P50, q.P90, q.P99, q.P999 = next(500), next(900), next(990), next(999)
	return q
}
