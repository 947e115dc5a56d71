// Package ring reads the kernel's perf rings.
//
// A Ring is one mapped buffer. A Reader joins the rings of all CPUs into one
// stream in time order: a goroutine of its own copies records into a bounded
// backlog as soon as they are written, and the consumer merges them from there.
// So a pause in the consumer loses nothing until the backlog is full, and the
// rings, which are pinned memory, can stay small.
package ring

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in struct perf_event_header.
const (
	headerMisc   = 4
	headerLength = 6
	headerSize   = 8
)

// Ring is a perf event and its buffer.
type Ring struct {
	fd      int
	mapping []byte
	meta    *unix.PerfEventMmapPage
	data    []byte
	joined  []byte // a record that wraps around the end of data
	// age is how long the event had been running when stalled last looked.
	age uint64
}

// Open opens a perf event with a buffer of pages pages, a power of two.
func Open(attr *unix.PerfEventAttr, pid, cpu, pages int) (*Ring, error) {
	attr.Size = uint32(unsafe.Sizeof(*attr))
	fd, err := unix.PerfEventOpen(attr, pid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open a perf event on CPU %d: %w", cpu, err)
	}
	page := os.Getpagesize()
	mapping, err := unix.Mmap(fd, 0, (1+pages)*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("map a ring of %d KiB on CPU %d: %w", pages*page>>10, cpu, err)
	}
	meta := (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapping[0]))
	return &Ring{fd: fd, mapping: mapping, meta: meta, data: mapping[page:]}, nil
}

// FD returns the event's descriptor, which is readable when the kernel signals new records.
func (r *Ring) FD() int { return r.fd }

// Read passes on each record that the ring holds. The body is valid only during the call.
func (r *Ring) Read(visit func(kind uint32, misc uint16, body []byte)) {
	for left := r.waiting(); left >= headerSize; {
		record := r.data[r.start():] // records are 8-byte aligned, so a header never wraps
		length := int(binary.NativeEndian.Uint16(record[headerLength:]))
		if length < headerSize || length > left {
			r.consume(left)
			return
		}
		if length > len(record) {
			r.joined = append(append(r.joined[:0], record...), r.data[:length-len(record)]...)
			record = r.joined
		}
		visit(binary.NativeEndian.Uint32(record), binary.NativeEndian.Uint16(record[headerMisc:]), record[headerSize:length])
		r.consume(length)
		left -= length
	}
}

// Close releases the buffer and the event.
func (r *Ring) Close() error {
	return errors.Join(unix.Munmap(r.mapping), unix.Close(r.fd))
}

// stalled reports whether the event has not run since the last call. It needs PERF_FORMAT_TOTAL_TIME_ENABLED.
func (r *Ring) stalled() bool {
	var counts [16]byte
	if n, _ := unix.Read(r.fd, counts[:]); n < len(counts) {
		return false
	}
	before := r.age
	r.age = binary.NativeEndian.Uint64(counts[8:])
	return r.age == before
}

// waiting returns the number of bytes that are written and not yet consumed.
func (r *Ring) waiting() int { return int(atomic.LoadUint64(&r.meta.Data_head) - r.meta.Data_tail) }

func (r *Ring) start() int { return int(r.meta.Data_tail & uint64(len(r.data)-1)) }

// peek fills dst with the oldest bytes.
func (r *Ring) peek(dst []byte) {
	n := copy(dst, r.data[r.start():])
	copy(dst[n:], r.data)
}

func (r *Ring) consume(n int) { atomic.StoreUint64(&r.meta.Data_tail, r.meta.Data_tail+uint64(n)) }
