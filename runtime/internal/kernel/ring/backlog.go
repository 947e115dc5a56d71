package ring

import (
	"encoding/binary"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// blockSize is the unit in which the backlog grows. The longest perf record takes a quarter of it.
	blockSize     = 256 << 10
	longestRecord = 64 << 10

	// A sample is the perf header, the u32 size of the raw bytes, then those,
	// which start with their time.
	samplePayload = headerSize + 4
	shortest      = samplePayload + 8
)

// A block holds copies of records. The pump only appends to it, so the consumer
// can read the runs that it was given while the block fills.
type block struct {
	bytes []byte
	users atomic.Int32 // its runs, and the backlog while it appends
	free  chan<- *block
}

func (b *block) release() {
	if b.users.Add(-1) == 0 {
		b.free <- b
	}
}

// A run is consecutive samples of one ring whose times do not fall. A ring is
// not one run, since a probe that interrupts another writes its record first.
type run struct {
	samples []byte
	time    uint64 // of the first sample
	serial  uint64 // keeps the ring's order among equal times
	cpu     int
	block   *block
}

// A backlog is a bounded amount of memory for records that wait for the consumer.
type backlog struct {
	free    chan *block
	made    int
	current *block
}

func newBacklog(blocks int) *backlog { return &backlog{free: make(chan *block, blocks)} }

func (b *backlog) filling() bool { return b.made-len(b.free) > cap(b.free)/4 }

// reserve makes room for at least one record, if the bound allows.
func (b *backlog) reserve() bool {
	if b.current != nil {
		if blockSize-len(b.current.bytes) >= longestRecord {
			return true
		}
		b.current.release()
		b.current = nil
	}
	select {
	case b.current = <-b.free:
		b.current.bytes = b.current.bytes[:0]
	default:
		if b.made == cap(b.free) {
			return false
		}
		b.made++
		b.current = &block{bytes: make([]byte, 0, blockSize), free: b.free}
	}
	b.current.users.Store(1)
	return true
}

// fill moves the ring's oldest records into the room that reserve made.
func (b *backlog) fill(ring *Ring, cpu int, runs []run) []run {
	used, waiting := len(b.current.bytes), ring.waiting()
	room := b.current.bytes[used:min(used+waiting, blockSize)]
	ring.peek(room)
	runs, taken := b.current.split(room, cpu, runs)
	b.current.bytes = b.current.bytes[:used+taken]
	if taken == 0 {
		taken = waiting // not a record: the kernel writes no such thing
	}
	ring.consume(taken)
	return runs
}

// split appends the runs among the whole records at the start of data, and returns those records' length.
func (b *block) split(data []byte, cpu int, runs []run) (_ []run, length int) {
	var start int
	var latest uint64
	finish := func() {
		if start < length {
			b.users.Add(1)
			runs = append(runs, run{samples: data[start:length], time: sampleTime(data[start:]), cpu: cpu, block: b})
		}
		start = length
	}
	for len(data)-length >= headerSize {
		record := data[length:]
		size := recordLength(record)
		if size < headerSize || size > len(record) {
			break
		}
		// The kernel's notes of lost records are left out: they miss the last
		// losses, so the probes count their own.
		if binary.NativeEndian.Uint32(record) != unix.PERF_RECORD_SAMPLE || size < shortest {
			finish()
			start += size
		} else {
			time := sampleTime(record)
			if time < latest {
				finish()
			}
			latest = time
		}
		length += size
	}
	finish()
	return runs, length
}

func recordLength(record []byte) int { return int(binary.NativeEndian.Uint16(record[headerLength:])) }

func sampleTime(sample []byte) uint64 { return binary.NativeEndian.Uint64(sample[samplePayload:]) }
