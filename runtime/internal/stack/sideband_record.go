package stack

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// sidebandRecord is one sideband record. The layouts are in linux/perf_event.h.
type sidebandRecord struct {
	kind uint32
	misc uint16
	body []byte
	time uint64
}

// newSidebandRecord takes the time from the end of a record's body.
func newSidebandRecord(kind uint32, misc uint16, body []byte) sidebandRecord {
	end := max(len(body)-8, 0)
	return sidebandRecord{kind: kind, misc: misc, body: body[:end], time: blob(body[end:]).word(0)}
}

func (n sidebandRecord) u16(offset int) uint16 { return binary.NativeEndian.Uint16(n.field(offset, 2)) }
func (n sidebandRecord) u32(offset int) uint32 { return binary.NativeEndian.Uint32(n.field(offset, 4)) }
func (n sidebandRecord) u64(offset int) uint64 { return binary.NativeEndian.Uint64(n.field(offset, 8)) }

func (n sidebandRecord) field(offset, size int) []byte {
	if offset+size > len(n.body) {
		return make([]byte, size)
	}
	return n.body[offset:]
}

func (n sidebandRecord) text(offset int) string { return unix.ByteSliceToString(n.field(offset, 1)) }

func (s *sideband) apply(n sidebandRecord) {
	switch n.kind {
	case unix.PERF_RECORD_KSYMBOL:
		change := s.kernel.Register
		if n.u16(14)&unix.PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0 {
			change = s.kernel.Unregister
		}
		change(n.u64(0), n.u32(8), n.text(16), n.u16(12) == unix.PERF_RECORD_KSYMBOL_TYPE_BPF, n.time)
	case unix.PERF_RECORD_BPF_EVENT:
		if n.u16(0) == unix.PERF_BPF_EVENT_PROG_LOAD {
			s.kernel.ScanPrograms()
		}
	case unix.PERF_RECORD_LOST:
		s.lost.Add(n.u64(8))
		s.processes.MarkStale(n.time)
	default:
		s.applyToProcess(n)
	}
}

func (s *sideband) applyToProcess(n sidebandRecord) {
	pid := n.u32(0)
	if pid == 0 { // outside ktrace's pid namespace
		return
	}
	switch n.kind {
	case unix.PERF_RECORD_MMAP2:
		start := n.u64(8)
		s.processes.Map(pid, proc.Mapping{
			Start: start, End: start + n.u64(16), Offset: n.u64(24),
			FileID: proc.FileID{Device: unix.Mkdev(n.u32(32), n.u32(36)), Inode: n.u64(40), Generation: uint32(n.u64(48))}, Path: n.text(64),
		}, n.time)
		if s.mapped != nil && n.u64(40) != 0 {
			s.mapped(pid, n.text(64), start, n.time)
		}
	case unix.PERF_RECORD_COMM:
		if n.misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0 {
			s.processes.Exec(pid, n.time)
		}
	case unix.PERF_RECORD_FORK:
		if tid := n.u32(8); tid == pid {
			s.processes.Fork(n.u32(4), pid, n.time)
		}
	case unix.PERF_RECORD_EXIT:
		if tid := n.u32(8); tid == pid {
			s.processes.Exit(pid, n.time)
			if s.cpus != nil && proc.Running(int(pid)) {
				s.resume(pid, n.time)
			}
		}
	}
}
