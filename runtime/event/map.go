package event

import (
	"encoding/binary"
	"math/bits"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
)

// Map is a snapshot of one of the script's maps.
type Map struct {
	Schema *MapSchema
	// Time is the boot time at which it was asked for.
	Time uint64
	// Generation is the one that was read: 0 until the map is first cleared or zeroed.
	Generation uint32
	// Top and Div are print's arguments, or 0.
	Top, Div uint64
	// Final is set on the maps that are printed because the run is over.
	Final bool
	// Window is set on those that are printed and cleared at the end of an interval, even if they are empty.
	Window bool
	// Entries are as the kernel has them: in any order, and a key may be there
	// once for each CPU. Rows puts that right.
	Entries []Entry
}

// Entry holds the bytes of the members "key" and "value"; see object.Map. A key may lack the unused room at its end.
type Entry struct {
	Key, Value []byte
}

// Word returns word i of an aggregate's value.
func (e Entry) Word(i int) uint64 {
	if len(e.Value) < 8*i+8 {
		return 0
	}
	return binary.LittleEndian.Uint64(e.Value[8*i:])
}

const signBit = 1 << 63

// Number returns the one number that stands for an entry: an integer's value,
// an aggregate's result (the average, for stats) or the samples in a histogram.
// It is an int64 if IsSigned says so. Other values have none.
func (s *MapSchema) Number(e Entry) (n uint64, ok bool) {
	switch s.Aggregate {
	case object.Plain:
		if t := s.Value.Root; t.Kind != decode.Int || t.Size > 8 {
			return 0, false
		}
		return s.Value.Value(e.Value).Uint(), true
	case object.Hist, object.LHist, object.Quantiles:
		for i := range s.BucketWords() {
			n += e.Word(i)
		}
		return n, true
	case object.TSeries:
		return 0, false
	}
	return result(s.Aggregate, s.Signed, e.Word(0), e.Word(1)), true
}

// IsSigned reports whether Number gives an int64.
func (s *MapSchema) IsSigned() bool {
	switch s.Aggregate {
	case object.Plain:
		return s.Value.Root.Signed
	case object.Count, object.Hist, object.LHist, object.Quantiles:
		return false
	}
	return s.Signed
}

// result works out an aggregate from its two words.
func result(aggregate object.Aggregate, signed bool, count, word uint64) uint64 {
	switch aggregate {
	case object.Count:
		return count
	case object.Avg, object.Stats:
		return Divide(word, count, signed)
	case object.Min, object.Max:
		if count == 0 {
			return 0
		}
		if aggregate == object.Min {
			word = ^word
		}
		if signed {
			word ^= signBit
		}
	}
	return word
}

// Divide divides n, which is an int64 if signed. A divisor of 0 leaves n as it is.
func Divide(n, by uint64, signed bool) uint64 {
	switch {
	case by == 0:
		return n
	case signed && int64(n) < 0:
		return -(-n / by)
	}
	return n / by
}

// Bucket is one bar of a histogram.
type Bucket struct {
	// Low and High are the least and the greatest value in it. They are int64s in an lhist.
	Low, High uint64
	// Below is set on the bucket that has no Low, and Above on the one that has no High.
	Below, Above bool
	Count        uint64
}

// Buckets appends a histogram's buckets, from the first that has a count to the last.
func (s *MapSchema) Buckets(dst []Bucket, e Entry) []Bucket {
	first, last := 0, min(s.BucketWords(), len(e.Value)/8)-1
	for first <= last && e.Word(first) == 0 {
		first++
	}
	for first <= last && e.Word(last) == 0 {
		last--
	}
	for i := first; i <= last; i++ {
		bucket := s.Bucket(i)
		bucket.Count = e.Word(i)
		dst = append(dst, bucket)
	}
	return dst
}

// Bucket returns the bounds of a histogram's bucket, by its word in the value.
func (s *MapSchema) Bucket(i int) Bucket {
	if s.Aggregate == object.LHist {
		low := s.Min + int64(i-1)*s.Step
		if i == 0 {
			return Bucket{Below: true, High: uint64(s.Min - 1)}
		}
		return Bucket{Low: uint64(low), High: uint64(low + s.Step - 1), Above: i == s.BucketWords()-1}
	}
	if i == 0 {
		return Bucket{Below: true, High: ^uint64(0)}
	}
	index := uint64(i - 1)
	if bits.Len64(index) <= s.Bits+1 {
		return Bucket{Low: index, High: index}
	}
	shift := index>>s.Bits - 1
	low := (1<<s.Bits | index&(1<<s.Bits-1)) << shift
	return Bucket{Low: low, High: low + 1<<shift - 1}
}

// Point is one interval of a time series.
type Point struct {
	// Start is in boot time.
	Start uint64
	// Value is an int64 if the schema is Signed. It means nothing if Empty.
	Value uint64
	Empty bool
}

// Points returns a time series from its oldest interval with a value to its newest.
func (s *MapSchema) Points(e Entry) []Point {
	slots := min(s.Intervals, len(e.Value)/24)
	var newest uint64
	for i := range slots {
		if e.Word(3*i+1) > 0 {
			newest = max(newest, e.Word(3*i))
		}
	}
	points := make([]Point, slots)
	for i := range points {
		points[i] = Point{Start: (newest - uint64(slots-1-i)) * uint64(s.Interval), Empty: true}
	}
	for i := range slots {
		if age, count := newest-e.Word(3*i), e.Word(3*i+1); count > 0 && age < uint64(slots) {
			point := &points[slots-1-int(age)]
			point.Value, point.Empty = result(s.Inner, s.Signed, count, e.Word(3*i+2)), false
		}
	}
	for len(points) > 0 && points[0].Empty {
		points = points[1:]
	}
	return points
}
