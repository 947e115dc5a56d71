package proc

import (
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Memory reads the memory of a process that goes on running. It keeps the pages that it has read, and is not safe for concurrent use.
//
// It uses process_vm_readv, which unlike /proc/PID/mem never reads a device's registers through a stray pointer.
type Memory struct {
	thread int
	pages  map[uint64]*page
	// failure is set once no read can succeed.
	failure error
}

const (
	pageSize = 4096
	maxPages = 2048
	// A process whose mappings are locked, as by a thread that waits for a dead disk, answers no read.
	memoryTimeout = 2 * time.Second
)

type page [pageSize]byte

// ErrMemoryStalled is the failure of a Memory whose read was given up on.
var ErrMemoryStalled = errors.New("a read of it does not return")

// OpenMemory returns the memory of a thread's process.
func OpenMemory(thread int) *Memory { return &Memory{thread: thread, pages: map[uint64]*page{}} }

// Err says why nothing more can be read, or is nil. An address that is not mapped is no such failure.
func (m *Memory) Err() error { return m.failure }

// Fresh returns some bytes as they are now, or as many as are mapped.
func (m *Memory) Fresh(address uint64, size int) []byte {
	if m.failure != nil || size <= 0 {
		return nil
	}
	data, err := within(memoryTimeout, func() ([]byte, error) {
		data := make([]byte, size)
		local := unix.Iovec{Base: &data[0]}
		local.SetLen(size)
		n, err := unix.ProcessVMReadv(m.thread, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
		return data[:max(n, 0)], err
	})
	switch {
	case errors.Is(err, ErrStalled):
		m.failure = ErrMemoryStalled
	case !errors.Is(err, unix.EFAULT):
		m.failure = err
	}
	return data
}

// Read fills dst, and reports whether all of it is mapped.
func (m *Memory) Read(dst []byte, address uint64) bool {
	for len(dst) > 0 {
		start := address &^ (pageSize - 1)
		content, known := m.pages[start]
		if !known {
			if len(m.pages) >= maxPages {
				clear(m.pages)
			}
			if data := m.Fresh(start, pageSize); len(data) == pageSize {
				content = (*page)(data)
			}
			m.pages[start] = content
		}
		if content == nil {
			return false
		}
		n := copy(dst, content[address-start:])
		dst, address = dst[n:], address+uint64(n)
	}
	return true
}

// Word reads 8 bytes.
func (m *Memory) Word(address uint64) (uint64, bool) {
	var word [8]byte
	read := m.Read(word[:], address)
	return binary.NativeEndian.Uint64(word[:]), read
}

// Number reads up to 8 bytes. It gives 0 for what cannot be read.
func (m *Memory) Number(address uint64, size int) uint64 {
	var word [8]byte
	if !m.Read(word[:size], address) {
		return 0
	}
	return binary.LittleEndian.Uint64(word[:])
}

// Pointer is Number for 8 bytes.
func (m *Memory) Pointer(address uint64) uint64 { return m.Number(address, 8) }

// Bytes returns nil unless all of them are mapped.
func (m *Memory) Bytes(address uint64, size int) []byte {
	data := make([]byte, size)
	if !m.Read(data, address) {
		return nil
	}
	return data
}

// Forget makes later reads see the memory as it is then.
func (m *Memory) Forget() { clear(m.pages) }
