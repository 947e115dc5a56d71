package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/child"
)

// Run runs the script and writes its events to sink, from the calling goroutine.
//
// The run ends at exit(), at Stop, when ctx is done, or at a limit of the
// Options. In each case the probes are turned off, every record is delivered,
// the end blocks run, and the maps and then the losses follow; none of these is
// an error. An error from the sink ends the run at once. Run does not close the sink.
func (t *Tracer) Run(ctx context.Context, sink event.Sink) error {
	if t.started.Swap(true) {
		return errors.New("a tracer runs only once")
	}
	defer context.AfterFunc(ctx, t.Stop)()
	c, d := t.controller, t.delivery
	d.sink, d.cutTold = sink, map[int]bool{}
	if err := cmp.Or(d.packets.begin(), d.tellClock()); err != nil {
		return err
	}
	defer c.listen()()
	if err := c.begin(func() error { return d.announce(t.Probes()) }); err != nil {
		c.turnOff()
		return err
	}

	// The controller has a goroutine of its own, so that a sink that
	// blocks holds up neither the timers nor the stop.
	finished := make(chan error)
	go func() { finished <- c.run() }()
	var mapsDue, windowDue, snapshotDue <-chan struct{}
	var snapshotTime uint64
	snapshotWanted := d.snapshotWanted
	var ended []window // the one that waits for windowDue
	windows := c.windows
	for {
		var err error
		select {
		case <-d.reader.Next():
			err = d.round()
		case <-c.mapsWanted:
			mapsDue = d.reader.Sync() // after the events so far
		case <-mapsDue:
			mapsDue, err = nil, d.printMaps(false, everyMap)
		case snapshotTime = <-snapshotWanted:
			snapshotWanted, snapshotDue = nil, d.reader.Sync()
		case <-snapshotDue:
			snapshotWanted, snapshotDue, err = d.snapshotWanted, nil, d.snapshot(snapshotTime)
		case w := <-windows:
			ended, windows, windowDue = []window{w}, nil, d.reader.Sync()
		case <-windowDue:
			err = d.printWindow(ended[0])
			ended, windows, windowDue = nil, c.windows, nil
		case err := <-finished:
			if snapshotDue != nil {
				err = cmp.Or(err, d.snapshot(snapshotTime))
			}
			if len(d.snapshotWanted) > 0 {
				err = cmp.Or(err, d.snapshot(<-d.snapshotWanted))
			}
			if len(c.windows) > 0 {
				ended = append(ended, <-c.windows)
			}
			for _, w := range ended {
				err = cmp.Or(err, d.printWindow(w))
			}
			if err != nil {
				return errors.Join(err, sink.Flush())
			}
			return d.finish(c.endedCommand())
		}
		if err != nil {
			close(c.abandoned)
			t.Stop()
			return errors.Join(err, <-finished)
		}
	}
}

// Snapshot does what a snapshot() in the script would do now. It does not wait, and a call joins one that still waits.
func (t *Tracer) Snapshot() {
	select {
	case t.delivery.snapshotWanted <- proc.Now():
	default:
	}
}

// errBreak ends a run whose consumer has left the loop.
var errBreak = errors.New("the consumer has stopped")

// Events runs the script like Run, and yields its events. An event is valid
// until the next. Leaving the loop ends the run at once, without the end
// blocks; to have them, call Stop and read on.
func (t *Tracer) Events(ctx context.Context) iter.Seq2[event.Event, error] {
	return func(yield func(event.Event, error) bool) {
		if err := t.Run(ctx, yieldSink(yield)); err != nil && !errors.Is(err, errBreak) {
			yield(nil, err)
		}
	}
}

type yieldSink func(event.Event, error) bool

func (yield yieldSink) Write(e event.Event) error {
	if !yield(e, nil) {
		return errBreak
	}
	return nil
}

func (yieldSink) Flush() error { return nil }
func (yieldSink) Close() error { return nil }

func (d *delivery) announce(probes int) error {
	d.tools.goLive()
	d.equipTools()
	// A tool that works by its own code alone traces nothing.
	if d.config.Tool == "" || slices.ContainsFunc(d.schemas.sites, func(s *runSite) bool { return !s.once() }) {
		if err := d.sink.Write(&event.Attached{Probes: probes}); err != nil {
			return err
		}
	}
	if err := d.beginTools(); err != nil {
		return err
	}
	return d.sink.Flush()
}

// finish sends what follows the last record. ended is the command, if it ended by itself.
func (d *delivery) finish(ended *child.Child) error {
	if err := d.endTools(); err != nil {
		return errors.Join(err, d.sink.Flush())
	}
	if d.config.PrintMapsOnExit || d.hasWindows {
		if err := d.printMaps(true, everyMap); err != nil {
			return err
		}
	}
	if err := d.sayPending(); err != nil {
		return err
	}
	if note := unnamedNote(d.names); note != nil {
		if err := d.sink.Write(note); err != nil {
			return err
		}
	}
	for _, remark := range []*event.Message{d.whyEmpty(), d.stillRunning(ended)} {
		if remark == nil {
			continue
		}
		if err := d.sink.Write(remark); err != nil {
			return err
		}
	}
	for _, loss := range d.losses.list() {
		if err := d.sink.Write(loss); err != nil {
			return err
		}
	}
	if ended != nil {
		if err := d.reportCommand(ended); err != nil {
			return errors.Join(err, d.sink.Flush())
		}
	}
	return d.sink.Flush()
}

func everyMap(*object.Map) bool { return true }

// printMaps sends some maps unless they are empty, in the order of their names.
func (d *delivery) printMaps(final bool, wanted func(*object.Map) bool) error {
	now := proc.Now()
	for _, index := range d.maps.byName() {
		if !wanted(&d.maps.declared[index]) {
			continue
		}
		snapshot, err := d.maps.current(index)
		if err != nil {
			return err
		}
		// The last window ends with the run.
		snapshot.Time, snapshot.Final, snapshot.Window = now, final, final && d.hasWindows && snapshot.Schema.Windowed
		if len(snapshot.Entries) > 0 && (!final || snapshot.Window || d.config.PrintMapsOnExit) {
			if err := d.writeMap(snapshot); err != nil {
				return err
			}
		}
	}
	return nil
}

// reportCommand tells how the command ended by itself. Its status is not the tracer's.
func (d *delivery) reportCommand(command *child.Child) error {
	status, err := command.Result()
	if err != nil {
		return err
	}
	name := d.target.program
	if signal := status.Signal(); status.Signaled() && signal != unix.SIGINT && signal != unix.SIGPIPE {
		return d.sink.Write(&event.Message{Level: event.Note, Text: fmt.Sprintf("%s was ended by %s", name, unix.SignalName(signal))})
	}
	if status.Exited() {
		d.logf("%s exited with status %d", name, status.ExitStatus())
	}
	return nil
}
