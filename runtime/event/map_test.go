package event

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/internal/capture"
)

func TestHistBucketsCoverEveryValueOnce(t *testing.T) {
	for bits := range 6 {
		s := &MapSchema{Map: object.Map{Aggregation: object.Aggregation{Aggregate: object.Hist, Bits: bits}}}
		var entry Entry
		for range s.Words() {
			entry.Value = binary.LittleEndian.AppendUint64(entry.Value, 1)
		}
		buckets := s.Buckets(nil, entry)
		var next uint64
		for _, bucket := range buckets[1:] {
			if bucket.Low != next || bucket.High < bucket.Low {
				t.Fatalf("with %d bits, %+v follows %d", bits, bucket, next-1)
			}
			next = bucket.High + 1
		}
		if !buckets[0].Below || buckets[len(buckets)-1].High != math.MaxUint64 {
			t.Errorf("with %d bits the buckets run from %+v to %+v", bits, buckets[0], buckets[len(buckets)-1])
		}
	}
}

func TestMapSchemaSurvivesStorageAndRefusesDamage(t *testing.T) {
	plan, err := capture.PlanOf(&btf.Int{Name: "s32", Size: 4, Encoding: btf.Signed})
	if err != nil {
		t.Fatal(err)
	}
	s := &MapSchema{Map: object.Map{Name: "@m"}, Wording: Wording{Literals: []Text{"\xff"}}, Key: plan, Value: plan}
	data, err := s.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	var back MapSchema
	if err := back.UnmarshalBinary(data); err != nil || back.Map != s.Map || !slices.Equal(back.Literals, s.Literals) || !back.IsSigned() {
		t.Errorf("it reads back as %+v (%v)", back, err)
	}
	for n := range data {
		if back.UnmarshalBinary(data[:n]) == nil {
			t.Errorf("its first %d bytes are accepted", n)
		}
	}
	s.Aggregate = object.LHist
	if data, err = s.MarshalBinary(); err != nil || back.UnmarshalBinary(data) == nil {
		t.Errorf("an lhist with a step of 0 is accepted (%v)", err)
	}
}
