package unwind

import (
	"encoding/binary"
	"errors"
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// The first word of each record in the ring.
const (
	typeMappingReport = 1 + iota
	typeStackCopy
)

// mappingReport is struct kt_mapping_report.
type mappingReport struct {
	Type, PID                             uint32
	Time, Start, End, Offset, Inode, Size uint64
	Device, Generation                    uint32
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
		case u.loader.interpreter != nil:
			u.loader.interpreter.Take(data)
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
			w := &walker{stackCopy: *(*stackCopy)(unsafe.Pointer(&data[0])), stack: data[copyHeader:], arch: cfi.AMD64}
			if runtime.GOARCH == "arm64" {
				w.arch = cfi.ARM64
			}
			u.catchUp()
			w.ruleAt = u.rulesFor(&w.stackCopy)
			frames, end := w.walk()
			if end == object.EndNoTable {
				end = object.EndInCopy
			}
			u.cookies.finish(w.Cookie, Rest{frames, end}, w.Time)
			u.loader.store.shared.copyLimit.Add(uint64(len(data)))
		case <-u.closing:
			return
		}
	}
}

// rulesFor loads the table that a probe has missed, and returns the way to the rules of that probe's process.
func (u *Unwinder) rulesFor(c *stackCopy) func(address uint64) (cfi.Rule, object.StackEnd) {
	memory := u.processes.Memory(c.PID, c.Time, c.PC)
	var last *proc.File
	var lastKey fileKey
	missed := fileKey(c.File)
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
		if missed != 0 { // the first address is in that file
			u.answer(missed, lastKey, err == nil && (code.File == nil || uint64(code.File.Size) == c.Size))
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

// answer gives the probes a table under their own key for it. After many failures it tells them that there is none.
func (u *Unwinder) answer(missed, loaded fileKey, found bool) {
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
