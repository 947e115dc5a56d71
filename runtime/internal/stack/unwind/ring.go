package unwind

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// The first word of each record in the ring.
const (
	typeMappingReport = 1 + iota
	typeStackCopy
	typeThreadReport
)

// mappingReport is struct kt_mapping_report.
type mappingReport struct {
	Type, PID                             uint32
	Time, Start, End, Offset, Inode, Size uint64
	Device, Generation                    uint32
}

// stackCopy is struct kt_stack_copy: the state of a walk that the probe could not finish.
type stackCopy struct {
	Type, PID                    uint32
	Time, Cookie, File, Size, PC uint64
	Known                        uint64
	Registers                    [cfi.CFA]uint64
	Trampoline                   uint64
	Hijacked                     [64]returnInstance
	Start                        uint64
	Limit                        uint32
	Exact, AtEntry               bool
	Guessed, _                   bool
}

type copiedStack struct {
	start uint64
	data  []byte
}

func (s copiedStack) Word(address uint64) (uint64, bool) {
	if offset := address - s.start; offset < uint64(len(s.data)) && len(s.data[offset:]) >= 8 {
		return binary.NativeEndian.Uint64(s.data[offset:]), true
	}
	return 0, false
}

const (
	copyHeader   = int(unsafe.Sizeof(stackCopy{}))
	smallestCopy = copyHeader + 1024
)

func (u *Unwinder) readRing() {
	for {
		record, err := u.ring.Read()
		data := record.RawSample
		switch {
		case errors.Is(err, ringbuf.ErrFlushed):
			select {
			case u.flushed <- struct{}{}:
			case <-u.closing:
			}
		case err != nil:
			return
		case len(data) == int(unsafe.Sizeof(mappingReport{})) && binary.NativeEndian.Uint32(data) == typeMappingReport:
			u.confirm((*mappingReport)(unsafe.Pointer(&data[0])))
		case len(data) >= copyHeader && binary.NativeEndian.Uint32(data) == typeStackCopy:
			u.cookies.expect((*stackCopy)(unsafe.Pointer(&data[0])).Cookie)
			select {
			case u.copies <- data:
			case <-u.closing:
			}
		case len(data) == int(unsafe.Sizeof(threadReport{})) && binary.NativeEndian.Uint32(data) == typeThreadReport:
			report := (*threadReport)(unsafe.Pointer(&data[0]))
			u.cookies.expect(report.Cookie)
			select {
			case u.threads <- report:
			case <-u.closing:
			}
		default:
			u.loader.interpreters.Take(data)
		}
	}
}

func (u *Unwinder) confirm(r *mappingReport) {
	if r.PID == 0 { // outside ktrace's pid namespace
		return
	}
	u.catchUp()
	id := proc.FileID{Device: proc.KernelDevice(r.Device), Inode: r.Inode, Generation: r.Generation}
	u.processes.Confirm(r.PID, proc.Mapping{Start: r.Start, End: r.End, Offset: r.Offset, FileID: id}, int64(r.Size), r.Time)
}

// Poll takes in all that the probes have sent so far.
func (u *Unwinder) Poll() {
	u.flushing.Lock()
	defer u.flushing.Unlock()
	if u.ring != nil && u.ring.Flush() == nil {
		select {
		case <-u.flushed:
		case <-u.closing:
		}
	}
}

func (u *Unwinder) finishCopies() {
	for {
		select {
		case data := <-u.copies:
			c := (*stackCopy)(unsafe.Pointer(&data[0]))
			u.catchUp()
			memory := u.processes.Memory(c.PID, c.Time, c.PC)
			state := State{PC: c.PC, Registers: c.Registers, Known: c.Known, Exact: c.Exact, AtEntry: c.AtEntry, Guessed: c.Guessed}
			w := newWalker(state, copiedStack{c.Start, data[copyHeader:]}, u.rulesFor(&memory, fileKey(c.File), c.Size))
			w.inFile, w.trampoline, w.hijacked = c.File != 0, c.Trampoline, c.Hijacked[:]
			frames, end := w.walk(int(c.Limit))
			if end == object.EndNoTable {
				end = object.EndInCopy
			}
			u.cookies.finish(c.Cookie, Rest{Frames: frames, End: end}, c.Time)
			u.loader.store.shared.copyLimit.Add(uint64(len(data)))
		case <-u.closing:
			return
		}
	}
}

// rulesFor returns the way to the rules of a process. missed, unless it is 0, is the probes' key
// of the file that the first address is in, whose table they have lacked, and size is that file's.
func (u *Unwinder) rulesFor(memory *symbol.Memory, missed fileKey, size uint64) func(address uint64) (cfi.Rule, object.StackEnd) {
	var last *proc.File
	var lastKey fileKey
	return func(address uint64) (cfi.Rule, object.StackEnd) {
		code, isCode := memory.Code(address)
		var err error
		switch {
		case code.File == nil && code.Path != proc.PathVDSO:
			err = errChanged
		case code.File == nil || code.File != last:
			last = code.File
			lastKey, err = u.loader.load(code)
		}
		if missed != 0 {
			u.supply(missed, lastKey, err == nil && (code.File == nil || uint64(code.File.Size) == size))
			missed = 0
		}
		switch {
		case !isCode && !memory.MayBeCode(address):
			return cfi.Rule{}, object.EndNotCode
		case isCode && code.Path == "":
			return cfi.Rule{}, goesOn
		case err == nil:
			if rule, loaded := u.loader.store.rule(lastKey, code.Offset); loaded {
				return rule, goesOn
			}
		}
		last = nil
		return cfi.Rule{}, object.EndNoTable
	}
}

// supply gives the probes a table under their own key for it. After many failures it tells them that there is none.
func (u *Unwinder) supply(missed, loaded fileKey, found bool) {
	const maxFailures, maxFailing = 64, 4096
	switch {
	case u.loader.store.has(missed):
	case found:
		u.loader.store.alias(missed, loaded)
	case u.failures[missed] >= maxFailures:
		u.loader.store.addNone(missed)
	default:
		if len(u.failures) >= maxFailing {
			clear(u.failures)
		}
		u.failures[missed]++
	}
}
