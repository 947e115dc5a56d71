package render

import (
	"math/bits"
	"strconv"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// The columns of bpftrace's charts.
const (
	labelWidth = 16
	countWidth = 8
	barWidth   = 52
)

// scale returns part/whole of the width of a bar. The part is no more than the whole.
func scale(part, whole uint64) int {
	if whole == 0 {
		return 0
	}
	high, low := bits.Mul64(part, barWidth)
	width, _ := bits.Div64(high, low, whole)
	return int(width)
}

// histogram returns a row's buckets with their counts divided, until it is next called.
func (p *Printer) histogram(m *event.Map, row event.Entry) []event.Bucket {
	p.buckets = m.Schema.Buckets(p.buckets[:0], row)
	for i := range p.buckets {
		p.buckets[i].Count = event.Divide(p.buckets[i].Count, m.Div, false)
	}
	return p.buckets
}

func (p *Printer) appendHistogram(dst []byte, m *event.Map, row event.Entry) []byte {
	s, buckets := m.Schema, p.histogram(m, row)
	var most uint64
	for _, bucket := range buckets {
		most = max(most, bucket.Count)
	}
	for _, bucket := range buckets {
		start := len(dst)
		dst = appendBucketLabel(dst, s, bucket)
		dst = appendRepeated(dst, ' ', labelWidth-(len(dst)-start))
		start = len(dst)
		dst = strconv.AppendUint(dst, bucket.Count, 10)
		dst = insertRepeated(dst, start, ' ', countWidth-(len(dst)-start))
		bar := scale(bucket.Count, most)
		dst = appendRepeated(append(dst, " |"...), '@', bar)
		dst = append(appendRepeated(dst, ' ', barWidth-bar), "|\n"...)
	}
	return dst
}

func appendBucketLabel(dst []byte, s *event.MapSchema, bucket event.Bucket) []byte {
	switch {
	case bucket.Below && s.Aggregate == object.Hist:
		return append(dst, "(..., 0)"...)
	case bucket.Below:
		return append(appendBound(append(dst, "(..., "...), s, bucket.High+1), ')')
	case bucket.Above:
		return append(appendBound(append(dst, '['), s, bucket.Low), ", ...)"...)
	case bucket.Low == bucket.High && s.Aggregate == object.Hist:
		return append(strconv.AppendUint(append(dst, '['), bucket.Low, 10), ']')
	}
	dst = append(appendBound(append(dst, '['), s, bucket.Low), ", "...)
	if s.Aggregate == object.Hist && bucket.High+1 == 0 {
		return append(dst, "16E)"...)
	}
	return append(appendBound(dst, s, bucket.High+1), ')')
}

// appendBound appends the edge of a bucket, in the greatest unit of which the bucket's width is a multiple.
func appendBound(dst []byte, s *event.MapSchema, bound uint64) []byte {
	const units = " KMGTPE"
	unit := max(bits.Len64(bound)-1-s.Bits, 0) / 10
	if s.Aggregate == object.LHist {
		if unit = min(bits.TrailingZeros64(bound|uint64(s.Step))/10, 2); bound == 0 {
			unit = 0
		}
		dst = strconv.AppendInt(dst, int64(bound)>>(10*unit), 10)
	} else {
		dst = strconv.AppendUint(dst, bound>>(10*unit), 10)
	}
	if unit > 0 {
		dst = append(dst, units[unit])
	}
	return dst
}

func (p *Printer) appendHistogramJSON(dst []byte, m *event.Map, row event.Entry) []byte {
	dst = append(dst, '[')
	for i, bucket := range p.histogram(m, row) {
		signed := m.Schema.Aggregate == object.LHist || bucket.Below
		dst = append(appendAfterFirst(dst, i, ", "), '{')
		if !bucket.Below {
			dst = append(appendNumber(append(dst, `"min": `...), bucket.Low, signed), ", "...)
		}
		if !bucket.Above {
			dst = append(appendNumber(append(dst, `"max": `...), bucket.High, signed), ", "...)
		}
		dst = append(strconv.AppendUint(append(dst, `"count": `...), bucket.Count, 10), '}')
	}
	return append(dst, ']')
}

// seriesClock returns the heading and the time layout that suit an interval.
func seriesClock(interval int64) (heading, layout string) {
	switch {
	case interval%1e9 == 0:
		return "hh:mm:ss", "15:04:05"
	case interval%1e6 == 0:
		return "hh:mm:ss.ms", "15:04:05.000"
	case interval%1e3 == 0:
		return "hh:mm:ss.us", "15:04:05.000000"
	}
	return "hh:mm:ss.ns", "15:04:05.000000000"
}

func (p *Printer) appendSeries(dst []byte, s *event.MapSchema, points []event.Point) []byte {
	if len(points) == 0 {
		return append(dst, "<no data>\n"...)
	}
	// With zero added, signed values are in the order of unsigned ones.
	var zero uint64
	if s.Signed {
		zero = 1 << 63
	}
	least, most := ^uint64(0), uint64(0)
	for _, point := range points {
		if !point.Empty {
			least, most = min(least, point.Value+zero), max(most, point.Value+zero)
		}
	}
	if least == most {
		least, most = max(least, 1)-1, max(most+1, most)
	}
	heading, layout := seriesClock(s.Interval)
	margin := len(layout) + 1
	appendScale := func(dst []byte) []byte {
		start := len(dst)
		dst = appendNumber(appendRepeated(dst, ' ', margin), least-zero, s.Signed)
		dst = appendRepeated(dst, ' ', margin+barWidth-(len(dst)-start))
		return append(appendNumber(dst, most-zero, s.Signed), '\n')
	}

	dst = appendRepeated(append(appendScale(dst), heading...), ' ', margin-len(heading))
	dst = append(appendRepeated(append(dst, '|'), '_', barWidth-1), "|\n"...)
	for _, point := range points {
		dst = append(p.Clock.Time(point.Start).In(p.zone()).AppendFormat(dst, layout), ' ')
		graph := len(dst)
		dst = append(appendRepeated(append(dst, '|'), ' ', barWidth-1), "| "...)
		if least < zero && zero < most {
			dst[graph+scale(zero-least, most-least)] = '.'
		}
		if point.Empty {
			dst = append(dst, "-\n"...)
			continue
		}
		dst[graph+scale(point.Value+zero-least, most-least)] = '*'
		dst = append(appendNumber(dst, point.Value, s.Signed), '\n')
	}
	dst = append(appendRepeated(append(appendRepeated(dst, ' ', margin), 'v'), '_', barWidth-1), "v\n"...)
	return appendScale(dst)
}
