package recording

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/internal/outfile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/zone"
)

// FlightOptions say what a Flight keeps, and where it writes that.
type FlightOptions struct {
	// Path names the first file. Later ones get numbers, and so does the first if that name is taken.
	Path string
	Last time.Duration
	// MaxSize is in bytes. 0 stands for 64 MB.
	MaxSize int64
	// Written is told of each file, and Skipped at the end of the snapshots that came too often. Either may be nil.
	Written func(path string, stats Stats)
	Skipped func(snapshots int)
}

const (
	// Events are dropped a segment at a time, and a full Flight has about this many.
	segmentsKept = 16
	maxSnapshots = 1000
)

// Flight is an event.Sink that keeps only the latest events, and writes them to a file when it is asked to.
// It holds them as a row of segments, each a recording of its own with all its names. It is safe for concurrent use.
type Flight struct {
	run     Run
	header  Header
	options FlightOptions

	mutex    sync.Mutex
	segments []segment
	size     int64
	current  *Writer
	buffer   *bytes.Buffer
	opened   uint64 // when current was
	clock    *event.Clock
	// trimmed is the time up to which MaxSize has cost events.
	trimmed uint64

	writing errgroup.Group
	claim   *outfile.Claim
	// number counts the names that are taken.
	number         int
	files, skipped int
	lastSnapshot   uint64
	closed         bool
}

type segment struct {
	data []byte
	end  uint64 // a boot time that none of its events is after
}

// Fly starts to keep the events of a run.
func Fly(run Run, header Header, options FlightOptions) (*Flight, error) {
	options.MaxSize = cmp.Or(options.MaxSize, 64e6)
	// A path that cannot be written is to show now, and not days later.
	f := &Flight{run: run, header: header, options: options}
	trial, err := Create(f.freePath())
	if err == nil {
		err = trial.Close()
	}
	if err == nil {
		f.claim, err = outfile.ClaimName(options.Path + " and its successors")
	}
	if err != nil {
		return nil, err
	}
	f.writing.SetLimit(1)
	return f, f.open()
}

// freePath returns the next name that no snapshot has, of this run or of an earlier one.
func (f *Flight) freePath() string {
	extension := filepath.Ext(f.options.Path)
	for path := f.options.Path; ; f.number++ {
		if f.number > 0 {
			path = fmt.Sprintf("%s.%d%s", strings.TrimSuffix(f.options.Path, extension), f.number+1, extension)
		}
		if info, err := os.Stat(path); err != nil || info.Size() == 0 {
			return path
		}
	}
}

func (f *Flight) open() (err error) {
	f.buffer, f.opened = new(bytes.Buffer), proc.Now()
	if f.current, err = NewWriter(f.buffer, Header{}, f.run.Names()); err == nil && f.clock != nil {
		err = f.current.Write(f.clock)
	}
	return err
}

// rotate ends the current segment, and drops those that are too old or too many.
func (f *Flight) rotate() error {
	// A snapshot's own time is a little in the past when it arrives.
	const margin = time.Second
	if err := f.current.Close(); err != nil {
		return err
	}
	now := proc.Now()
	f.segments, f.size = append(f.segments, segment{bytes.Clone(f.buffer.Bytes()), now}), f.size+int64(f.buffer.Len())
	for len(f.segments) > 1 {
		oldest := f.segments[0]
		if f.size > f.options.MaxSize {
			f.trimmed = oldest.end
		} else if oldest.end+uint64(f.options.Last+margin) > now {
			break
		}
		f.segments, f.size = slices.Delete(f.segments, 0, 1), f.size-int64(len(oldest.data))
	}
	return f.open()
}

// Write implements event.Sink.
func (f *Flight) Write(e event.Event) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if clock, isClock := e.(*event.Clock); isClock {
		f.clock = new(*clock)
	}
	if err := f.current.Write(e); err != nil || f.current.Stats().Bytes < f.options.MaxSize/segmentsKept {
		return err
	}
	return f.rotate()
}

// Flush implements event.Sink.
func (f *Flight) Flush() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if proc.Now()-f.opened < uint64(max(f.options.Last/segmentsKept, time.Second)) {
		return nil
	}
	return f.rotate()
}

// Snapshot starts to write the events from Last before a boot time on.
func (f *Flight) Snapshot(at uint64) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.closed || f.files == maxSnapshots || f.files > 0 && at < f.lastSnapshot+uint64(time.Second) {
		f.skipped++
		return nil
	}
	return f.snapshot(at, f.run.Losses())
}

func (f *Flight) snapshot(at uint64, losses []*event.Loss) error {
	if err := cmp.Or(f.writing.Wait(), f.rotate()); err != nil {
		return err
	}
	f.files, f.lastSnapshot = f.files+1, at
	s := snapshot{
		path: f.freePath(), header: f.header, segments: slices.Clone(f.segments),
		since: at - min(at, uint64(f.options.Last)), programs: f.run.Programs(),
	}
	f.number++
	if f.trimmed > s.since {
		s.remarks = append(s.remarks, &event.Message{
			Level: event.Warning, Hint: "raise --max-size, or print less",
			Text: fmt.Sprintf("this recording holds only the last events that fitted its size, and not all of %v", f.options.Last),
		})
	}
	for _, loss := range losses {
		s.remarks = append(s.remarks, loss)
	}
	if f.clock != nil && f.clock.Time(s.since).After(s.header.Started) {
		s.header.Started = f.clock.Time(s.since).UTC()
		s.header.Zone = ZoneAround(s.header.Started.In(zone.Local()))
	}
	f.writing.Go(func() error {
		stats, err := s.write()
		if err != nil {
			f.run.Stop()
		} else if f.options.Written != nil {
			f.options.Written(s.path, stats)
		}
		return err
	})
	return nil
}

// Close writes a snapshot if there has been none, and waits for the files.
func (f *Flight) Close() (err error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.closed = true; f.files == 0 {
		err = f.snapshot(proc.Now(), nil) // the losses are among the events by now
	}
	if f.skipped > 0 && f.options.Skipped != nil {
		f.options.Skipped(f.skipped)
	}
	return cmp.Or(err, f.writing.Wait(), f.current.Close(), f.claim.Close())
}
