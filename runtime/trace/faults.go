package trace

import (
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// faults deals with the reads that fail in capture plans. It takes from their
// files the values that were only not resident, and counts the rest.
type faults struct {
	mu       sync.Mutex
	byRecord map[int]uint64

	// file is the last that was needed, or nil if it could not be opened.
	file *proc.File
	id   proc.FileID
}

// settle mends a record whose Faults are above 0.
func (f *faults) settle(record *event.Record, clock event.Clock) {
	fired := clock.Time(record.Time())
	record.Data = decode.Mend(record.Data, func(origin *decode.Origin, size int) []byte { return f.read(origin, size, fired) })
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byRecord == nil {
		f.byRecord = map[int]uint64{}
	}
	f.byRecord[record.Schema.Record] += uint64(decode.Faults(record.Data))
}

// read returns what a mapping held when the probe fired.
func (f *faults) read(origin *decode.Origin, size int, fired time.Time) []byte {
	if id := (proc.FileID{Device: proc.KernelDevice(origin.Device), Inode: origin.Inode, Generation: origin.Generation}); id != f.id {
		f.release()
		f.id = id
		f.file, _ = proc.OpenInode(id) // without it the fault stays
	}
	if f.file == nil {
		return nil
	}
	data := make([]byte, min(uint64(size), origin.End-origin.Address))
	n, _ := f.file.ReadAt(data, int64(origin.Page*uint64(os.Getpagesize())+origin.Address-origin.Start)) // what is short stays a fault

	// A file's times lag by up to a tick of the kernel's clock.
	const longestTick = 10 * time.Millisecond
	var stat unix.Stat_t
	if unix.Fstat(int(f.file.Fd()), &stat) != nil || !time.Unix(stat.Ctim.Unix()).Add(longestTick).Before(fired) {
		return nil
	}
	return data[:n]
}

// release ends a round. A file that stayed open would keep its file system from being unmounted.
func (f *faults) release() {
	if f.file != nil {
		f.file.Close()
	}
	f.file, f.id = nil, proc.FileID{}
}

func (f *faults) addLosses(list *lossList, manifest *object.Manifest) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, i := range slices.Sorted(maps.Keys(f.byRecord)) {
		list.add(object.ReadFault, f.byRecord[i], manifest.Sources.Place(manifest.Records[i].Span).String(), "")
	}
}
