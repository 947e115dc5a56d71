package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/recording"
	"github.com/ktrace/ktrace/runtime/trace"
)

// recorder is the sink of ktrace record. Beside the events it keeps the list of
// BPF programs, the count of losses, the disk and the status line up to date.
type recorder struct {
	event.Sink // ends in writer

	tracer *trace.Tracer
	path   string
	file   *recording.File
	writer *recording.Writer
	status *statusLine

	chores   errgroup.Group
	stopping chan struct{}
	programs int // how many have been written
	progress recording.Progress
	synced   int64
}

func (r *recorder) start() {
	r.stopping = make(chan struct{})
	r.status.since = time.Now()
	r.every(50*time.Millisecond, r.notePrograms)
	r.every(250*time.Millisecond, r.noteProgress)
	r.every(500*time.Millisecond, r.sync)
}

// every repeats a chore until the run ends. One that fails ends the run.
func (r *recorder) every(period time.Duration, chore func() error) {
	r.chores.Go(func() error {
		for ticks := time.Tick(period); ; {
			select {
			case <-r.stopping:
				return nil
			case <-ticks:
			}
			if err := chore(); err != nil {
				r.tracer.Stop()
				return err
			}
		}
	})
}

func (r *recorder) notePrograms() error {
	for _, program := range r.tracer.Programs()[r.programs:] {
		if err := r.writer.WriteProgram(program); err != nil {
			return err
		}
		r.programs++
	}
	return nil
}

func (r *recorder) noteProgress() error {
	var now recording.Progress
	for _, loss := range r.tracer.Losses() {
		now.Lost += loss.Count
	}
	r.status.update(r.writer.Stats(), now.Lost)
	if now != r.progress {
		r.progress = now
		if err := r.writer.WriteProgress(now); err != nil {
			return err
		}
	}
	return r.file.Keep() // a run that has lasted until now has started
}

func (r *recorder) sync() error {
	size := r.writer.Stats().Bytes
	if size == r.synced {
		return nil
	}
	r.synced = size
	return r.file.Sync()
}

// Close ends the recording while the probes are still loaded. Later errors only repeat the first.
func (r *recorder) Close() error {
	close(r.stopping)
	return cmp.Or(r.chores.Wait(), r.notePrograms(), r.Sink.Close())
}

// finish settles the file, given how the run ended.
func (r *recorder) finish(runErr error) error {
	r.status.erase()
	stats := r.writer.Stats()
	if _, exited := errors.AsType[exitStatus](runErr); runErr != nil && !exited {
		if stats.Events > 0 {
			runErr = errors.Join(runErr, r.file.Keep())
		}
		return errors.Join(runErr, r.file.Close())
	}
	if err := cmp.Or(r.file.Keep(), r.file.Close()); err != nil {
		return err
	}
	if !r.status.quiet {
		fmt.Fprintf(r.status, "Recorded %s into %s (%s)\n", countEvents(stats.Events), r.path, formatSize(stats.Bytes))
	}
	return runErr
}

// tee gives each event to two sinks.
type tee [2]event.Sink

func (t tee) Write(e event.Event) error { return cmp.Or(t[0].Write(e), t[1].Write(e)) }
func (t tee) Flush() error              { return cmp.Or(t[0].Flush(), t[1].Flush()) }
func (t tee) Close() error              { return cmp.Or(t[0].Close(), t[1].Close()) }

// statusLine keeps one line of a terminal up to date. What is written to it appears above that line.
type statusLine struct {
	out         io.Writer
	live, quiet bool

	mutex  sync.Mutex
	shown  bool
	events uint64 // as of since
	since  time.Time
}

func (s *statusLine) update(stats recording.Stats, lost uint64) {
	if !s.live || s.quiet {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	rate := float64(stats.Events-s.events) / time.Since(s.since).Seconds()
	s.events, s.since, s.shown = stats.Events, time.Now(), true
	fmt.Fprintf(s.out, "Recording: %s, %.0f/s, %s, %d lost\x1b[K\r", countEvents(stats.Events), rate, formatSize(stats.Bytes), lost)
}

func (s *statusLine) Write(text []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.shown {
		s.shown = false
		fmt.Fprint(s.out, "\r\x1b[K")
	}
	return s.out.Write(text)
}

func (s *statusLine) erase() { _, _ = s.Write(nil) } // a terminal that is gone needs no erasing

func countEvents(n uint64) string {
	if n == 1 {
		return "1 event"
	}
	return fmt.Sprintf("%d events", n)
}

func formatSize(bytes int64) string {
	size, units := float64(bytes)/1e3, []string{"kB", "MB", "GB"}
	for size >= 1e3 && len(units) > 1 {
		size, units = size/1e3, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
