package object

import "github.com/ktrace/ktrace/bpf/diag"

// Aggregate is how a map's values are updated.
type Aggregate string

// The aggregates. Every value but a Plain one is an array of u64.
const (
	// Plain values have the type that the script gave them, and integers among them are 8 bytes wide.
	Plain Aggregate = ""
	// Count is {count}.
	Count Aggregate = "count"
	// Sum, Avg and Stats are {count, total}.
	Sum   Aggregate = "sum"
	Avg   Aggregate = "avg"
	Stats Aggregate = "stats"
	// Max is {count, rank} and Min is {count, ^rank}, so that both only rise
	// from zero. A rank is the value, with its top bit flipped if it is Signed.
	Max Aggregate = "max"
	Min Aggregate = "min"
	// Hist has one count a bucket: negative values, then each value below
	// 2<<Bits, then 1<<Bits buckets for each further power of two.
	Hist Aggregate = "hist"
	// LHist has one count a bucket: below Min, (Max-Min)/Step steps, then the rest.
	LHist Aggregate = "lhist"
	// TSeries is Intervals triples {epoch, count, value}. The epoch is boot time
	// divided by Interval, and the value is as for the aggregate Inner (the last
	// one, if that is Plain).
	TSeries Aggregate = "tseries"
	// Quantiles is a Hist that has a total, and then a Max.
	Quantiles Aggregate = "quantiles"
)

// Map describes one of the script's maps.
//
// The BPF map's key is a struct with some of these members:
//
//	generation  u32; see Cleared
//	cpu         u32; see Sharded
//	key         the script's key, if it is short
//	digest      u64; stands for a long key, which is then kept in the value
//
// Its value is a struct with the member "value" and, beside a digest, "key".
type Map struct {
	// Name is the script's name for the map, with its @.
	Name string `json:"name"`
	// Symbol is the BPF map's name in the ELF file.
	Symbol string    `json:"symbol"`
	Span   diag.Span `json:"span"`
	Keyed  bool      `json:"keyed,omitempty"`
	// Declared is set when the script chose the map's type and size.
	Declared bool `json:"declared,omitempty"`
	// Walked is set when a probe visits every key, which costs time for each empty bucket.
	Walked bool `json:"walked,omitempty"`
	// Cleared is set when the script calls clear or zero on the map. Each call
	// adds one to the map's element of VarGenerations, which takes effect at
	// once: only keys of the current generation exist for the script. User
	// space removes the older ones after it has printed them.
	Cleared bool `json:"cleared,omitempty"`
	// Sharded is set on an aggregate without keys that has one entry a CPU.
	// Unless it is Cleared it is an array, in which unused entries are all zeros.
	Sharded bool `json:"sharded,omitempty"`
	// Additive is set on a Plain map that is only added to, so that the values
	// of keys that turn out to be one can be summed.
	Additive bool `json:"additive,omitempty"`
	// Windowed is set on an aggregate that user space may clear too. It is Cleared as well.
	Windowed bool `json:"windowed,omitempty"`
	// Scratch is set on a Plain map that the probes read and delete from, and so keep for themselves.
	Scratch bool `json:"scratch,omitempty"`
	// Shrinks is set if the probes delete keys, or the map forgets them.
	Shrinks bool `json:"shrinks,omitempty"`
	// KeyTexts holds the source text of each part of the key, where it is first used, with newlines between.
	KeyTexts string `json:"key_texts,omitempty"`

	Aggregation
}

// Aggregation is an aggregate with its parameters.
type Aggregation struct {
	Aggregate Aggregate `json:"aggregate,omitempty"`
	Signed    bool      `json:"signed,omitempty"`
	Bits      int       `json:"bits,omitempty"`
	Min       int64     `json:"min,omitempty"`
	Max       int64     `json:"max,omitempty"`
	Step      int64     `json:"step,omitempty"`
	Interval  int64     `json:"interval,omitempty"`
	Intervals int       `json:"intervals,omitempty"`
	Inner     Aggregate `json:"inner,omitempty"`
	// HasTotal is set on a histogram whose buckets are followed by the sum of its values.
	HasTotal bool `json:"has_total,omitempty"`
}

// Words returns the length of an aggregate's value in u64s, or 0 for Plain.
func (a Aggregation) Words() int {
	switch a.Aggregate {
	case Plain:
		return 0
	case Count:
		return 1
	case Hist, LHist:
		if a.HasTotal {
			return a.BucketWords() + 1
		}
		return a.BucketWords()
	case Quantiles:
		return a.BucketWords() + 3
	case TSeries:
		return 3 * a.Intervals
	default:
		return 2
	}
}

// QuantileBits is the Bits of Quantiles. A bucket is then at most 1/32 of its least value wide, so its middle is within 1.6% of all in it.
const QuantileBits = 5

// BucketWords returns the number of a histogram's buckets, and 0 for any other aggregate.
func (a Aggregation) BucketWords() int {
	switch a.Aggregate {
	case Hist, Quantiles:
		return 1 + (65-a.Bits)<<a.Bits
	case LHist:
		return int((a.Max-a.Min)/a.Step) + 2
	default:
		return 0
	}
}
