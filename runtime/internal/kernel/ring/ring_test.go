package ring

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// newFakeRing returns a ring in ordinary memory, which put writes as the kernel would.
func newFakeRing(size int) *Ring {
	return &Ring{meta: new(unix.PerfEventMmapPage), data: make([]byte, size)}
}

func (r *Ring) put(kind uint32, body []byte) (fitted bool) {
	record := binary.NativeEndian.AppendUint32(nil, kind)
	record = binary.NativeEndian.AppendUint16(append(record, 0, 0), uint16(headerSize+len(body)))
	record = append(record, body...)
	if r.waiting()+len(record) > len(r.data) {
		return false
	}
	n := copy(r.data[r.meta.Data_head%uint64(len(r.data)):], record)
	copy(r.data, record[n:])
	r.meta.Data_head += uint64(len(record))
	return true
}

// putSample writes a sample whose bytes after the time all repeat its low byte.
func (r *Ring) putSample(time uint64, words int) bool {
	body := binary.NativeEndian.AppendUint64(make([]byte, 4), time)
	return r.put(unix.PERF_RECORD_SAMPLE, append(body, bytes.Repeat([]byte{byte(time)}, 8*words+4)...))
}

func TestReadJoinsRecordsThatWrap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ring := newFakeRing(256)
		for i, words := range rapid.SliceOf(rapid.IntRange(0, 30)).Draw(t, "words") {
			body := bytes.Repeat([]byte{byte(i), 1, 2, 3, 4, 5, 6, 7}, words)
			ring.put(uint32(i), body)
			var seen int
			ring.Read(func(kind uint32, _ uint16, got []byte) {
				if seen++; kind != uint32(i) || !bytes.Equal(got, body) {
					t.Fatalf("record %d came back as %d %x", i, kind, got)
				}
			})
			if seen != 1 {
				t.Fatalf("record %d was read %d times", i, seen)
			}
		}
	})
}

// The consumer pauses at random, so the backlog and then the rings fill up.
func TestEveryRecordArrivesOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cpus := rapid.IntRange(1, 4).Draw(t, "cpus")
		s := &source{backlog: newBacklog(2*cpus + 2), oldest: make([]uint64, cpus)}
		for range cpus {
			s.rings = append(s.rings, newFakeRing(1<<20))
		}
		var m merger
		var now, horizon uint64
		var written, delivered []uint64
		pump := func() {
			runs, unread := s.drain(nil, now)
			for _, r := range runs {
				m.add(r)
			}
			horizon = min(now, unread)
		}
		consume := func() {
			_ = m.release(horizon, func(_ int, record []byte) error {
				time := binary.NativeEndian.Uint64(record)
				if bytes.Count(record[8:], []byte{byte(time)}) != len(record)-8 {
					t.Fatalf("record %d is damaged", time)
				}
				delivered = append(delivered, time)
				return nil
			})
		}
		for range rapid.IntRange(1, 60).Draw(t, "rounds") {
			for range rapid.IntRange(0, 30).Draw(t, "records") {
				ring := s.rings[rapid.IntRange(0, cpus-1).Draw(t, "cpu")]
				if now++; ring.putSample(now, rapid.SampledFrom([]int{0, 3, 8000}).Draw(t, "words")) {
					written = append(written, now)
				} else {
					ring.put(unix.PERF_RECORD_LOST, make([]byte, 16))
				}
			}
			if pump(); rapid.IntRange(0, 15).Draw(t, "pause") == 0 {
				consume()
			}
		}
		for range len(written) + 1 {
			pump()
			consume()
		}
		if !slices.Equal(delivered, written) || m.late != 0 {
			t.Fatalf("wrote %v, and got %v with %d late", written, delivered, m.late)
		}
	})
}

func TestInterruptedRecordIsPutFirst(t *testing.T) {
	s := &source{backlog: newBacklog(4), oldest: make([]uint64, 1), rings: []*Ring{newFakeRing(4096)}}
	var m merger
	var got []uint64
	deliver := func(times ...uint64) {
		for _, time := range times {
			s.rings[0].putSample(time, 0)
		}
		runs, _ := s.drain(nil, 100)
		for _, r := range runs {
			m.add(r)
		}
		_ = m.release(math.MaxUint64, func(_ int, record []byte) error {
			got = append(got, binary.NativeEndian.Uint64(record))
			return nil
		})
	}
	deliver(1, 4, 3, 2, 5)
	if want := []uint64{1, 2, 3, 4, 5}; !slices.Equal(got, want) || m.late != 0 {
		t.Errorf("got %v with %d late, want %v", got, m.late, want)
	}
	if deliver(4, 6); m.late != 1 {
		t.Errorf("%d records were counted as late, want 1", m.late)
	}
}

func TestRecordsWaitForAStalledCPU(t *testing.T) {
	var stalled, other atomic.Uint32
	w := newWriters([]*atomic.Uint32{&other, &stalled}, 0)
	expect := func(now, want uint64) {
		t.Helper()
		if got := w.written(now); got != want {
			t.Errorf("at %d everything is written up to %d, want %d", now, got, want)
		}
	}
	expect(10, 10)
	stalled.Store(1)
	expect(20, 10)
	expect(30, 10)
	stalled.Store(0)
	expect(40, 40)

	// A flag that is never lowered holds the output up once.
	stalled.Store(1)
	late := 41 + uint64(longestStall)
	expect(late-1, 40)
	expect(late, late)
	expect(late+1, late+1)
}

func TestAlarm(t *testing.T) {
	a, err := newAlarm()
	if err != nil {
		t.Fatal(err)
	}
	defer a.close()
	// A wait that misses its signal outlasts the test.
	const forever = time.Hour
	a.ring()
	a.wait(forever)
	a.wait(time.Millisecond)
	time.AfterFunc(time.Millisecond, a.ring)
	a.wait(forever)
}

func TestParseCPUs(t *testing.T) {
	if got, err := parseCPUs("0-2,5,7-8"); err != nil || !slices.Equal(got, []int{0, 1, 2, 5, 7, 8}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, list := range []string{"", "3-1", "1-", "a", "0-99999999"} {
		if got, err := parseCPUs(list); err == nil {
			t.Errorf("%q gave %v", list, got)
		}
	}
}
