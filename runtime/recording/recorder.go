package recording

import (
	"cmp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/runtime/event"
)

// Run is what a Recorder needs of a live run, such as a *trace.Tracer.
type Run interface {
	Names() event.Names
	Programs() []*event.Program
	Losses() []*event.Loss
	AsOutput(write func())
	Stop()
}

// Recorder is a Writer for a live run. Beside the events it keeps the list of BPF
// programs, the count of losses and the disk up to date, so that a file is of use however its run ends.
type Recorder struct {
	*Writer
	run    Run
	file   *File
	report func(Stats, Progress)

	tasks    errgroup.Group
	stopping chan struct{}
	programs int // how many have been written
	progress Progress
	synced   int64
}

// Record starts a recording of run in file. It calls report, which may be nil, a few times a second.
func Record(run Run, file *File, header Header, report func(Stats, Progress)) (*Recorder, error) {
	writer, err := newWriter(file, header, run.Names(), run.AsOutput)
	if err != nil {
		return nil, err
	}
	r := &Recorder{Writer: writer, run: run, file: file, report: report, stopping: make(chan struct{})}
	r.every(50*time.Millisecond, r.notePrograms)
	r.every(250*time.Millisecond, r.noteProgress)
	r.every(500*time.Millisecond, r.sync)
	return r, nil
}

// every repeats a task until the run ends. One that fails ends the run.
func (r *Recorder) every(period time.Duration, task func() error) {
	r.tasks.Go(func() error {
		for ticks := time.Tick(period); ; {
			select {
			case <-r.stopping:
				return nil
			case <-ticks:
			}
			if err := task(); err != nil {
				r.run.Stop()
				return err
			}
		}
	})
}

func (r *Recorder) notePrograms() error {
	for _, program := range r.run.Programs()[r.programs:] {
		if err := r.WriteProgram(program); err != nil {
			return err
		}
		r.programs++
	}
	return nil
}

func (r *Recorder) noteProgress() error {
	var now Progress
	for _, loss := range r.run.Losses() {
		now.Lost += loss.Count
	}
	if r.report != nil {
		r.report(r.Stats(), now)
	}
	if now != r.progress {
		r.progress = now
		if err := r.WriteProgress(now); err != nil {
			return err
		}
	}
	return r.file.Keep() // a run that has lasted until now has started
}

func (r *Recorder) sync() (err error) {
	size := r.Stats().Bytes
	if size == r.synced {
		return nil
	}
	r.synced = size
	r.run.AsOutput(func() { err = r.file.Sync() })
	return err
}

// Close ends the recording. Call it while the probes are still loaded. It does not close the file.
func (r *Recorder) Close() error {
	close(r.stopping)
	return cmp.Or(r.tasks.Wait(), r.notePrograms(), r.Writer.Close()) // later errors only repeat the first
}
