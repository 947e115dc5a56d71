package trace

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"github.com/ktrace/ktrace/runtime/internal/kernel/attach"
	"github.com/ktrace/ktrace/runtime/internal/kernel/child"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// A controller takes a run through its states: begin, live, stop, end.
//
// Only it turns the probes on, and it turns them off before it waits for anything.
// Once the fence has passed no program is running, so the records so far are all
// there will be, and the end blocks see the maps as the probes left them.
type controller struct {
	// These are as in Options.
	duration, interval time.Duration
	trials             probe.Kind
	tried              func(Trial)
	printMapsOn        os.Signal
	onLive             func()

	target    *target
	probes    *probes
	globals   *globals
	fence     *maps.Fence
	rings     *rings
	snapshots *snapshots
	stop      *stopSignal

	mirror attach.Mirror
	// abandoned is closed when nobody takes the records any more.
	abandoned chan struct{}
	// signals is for the self probes, and mapsWanted for Options.PrintMapsOn.
	signals, mapsWanted chan os.Signal
	// windows holds the one that has ended and is not printed yet.
	windows chan window
	// live is set if the probes were turned on.
	live bool
	// targetEnded is set if the command or process had ended when the run stopped.
	targetEnded bool

	failOnce sync.Once
	failure  error
}

// begin runs the begin blocks and turns the probes on, unless the run is over
// by then. Only after that does it call announce, since what ktrace prints
// first is taken for a sign that tracing has started. The command starts last.
func (c *controller) begin(announce func() error) error {
	for _, s := range c.probes.ofKind(probe.Begin) {
		if !c.globals.exited() {
			c.fire(s)
		}
	}
	c.live = !isClosed(c.stop.raised)
	if !c.live {
		return announce()
	}
	if c.target.child != nil {
		c.target.child.Prepare()
	}
	c.probes.startCounting()
	c.fence.SetLive(c.probes.inKernel)
	c.globals.state.Store(uint32(object.Live))
	if err := announce(); err != nil {
		return err
	}
	if c.target.child != nil {
		c.target.child.Release()
	}
	if c.onLive != nil {
		c.onLive()
	}
	return nil
}

// run takes the run from begin to its end.
func (c *controller) run() error {
	defer c.mirror.Close()
	c.rings.Kick()
	if c.live {
		c.trace()
	}

	c.targetEnded = c.target.exited != nil && isClosed(c.target.exited)
	c.turnOff()
	if c.sync() && c.failure == nil {
		for _, s := range c.probes.ofKind(probe.End) {
			c.fire(s)
			c.sync()
		}
	}
	return c.failure
}

// endedCommand returns the -c command if it had ended when the run stopped, and otherwise nil.
func (c *controller) endedCommand() *child.Child {
	if !c.targetEnded {
		return nil
	}
	return c.target.child
}

// listen takes over the signals that self probes wait for, and the one that prints the maps.
func (c *controller) listen() (stop func()) {
	const queued = 64
	c.signals, c.mapsWanted = make(chan os.Signal, queued), make(chan os.Signal, 1)
	printing := c.printMapsOn
	for _, s := range c.probes.ofKind(probe.Self) {
		if signal.Notify(c.signals, s.Signal); s.Signal == printing {
			printing = nil
		}
	}
	if printing != nil {
		signal.Notify(c.mapsWanted, printing)
	}
	return func() {
		signal.Stop(c.signals)
		signal.Stop(c.mapsWanted)
	}
}

// trace returns when the run is to stop.
func (c *controller) trace() {
	if c.trials != "" {
		c.runTrials()
		return
	}
	for _, s := range c.probes.ofKind(probe.Iter) {
		c.fire(s)
	}
	recurring := slices.ContainsFunc(c.probes.sites, func(s *runSite) bool { return !s.once() && s.Kind != probe.Iter })
	if !recurring && c.target.exited == nil && c.duration == 0 {
		return
	}

	var background sync.WaitGroup
	defer background.Wait()
	defer c.stop.raise()
	background.Go(func() { c.snapshots.readAhead(c.stop.raised) })
	if schedule := c.schedule(); len(schedule) > 0 {
		background.Go(func() { runTimers(schedule, c.stop.raised) })
	}
	if c.interval > 0 {
		background.Go(c.endWindows)
	}
	var deadline <-chan time.Time
	if c.duration > 0 {
		deadline = time.After(c.duration)
	}
	for {
		select {
		case received := <-c.signals:
			for _, s := range c.probes.ofKind(probe.Self) {
				if s.Signal == received {
					c.fire(s)
				}
			}
		case <-deadline:
			return
		case <-c.target.exited:
			return
		case <-c.stop.raised:
			return
		}
	}
}

func (c *controller) schedule() (timers []*timer) {
	for _, s := range c.probes.ofKind(probe.Interval) {
		timers = append(timers, &timer{period: s.Period, fire: func() { c.fire(s) }, skipped: &s.skipped})
	}
	return timers
}

// fire runs a site that ktrace itself drives.
func (c *controller) fire(s *runSite) {
	run := func() error { return c.probes.run(s, c.fence) }
	err := c.mirror.Around(c.probes.attached, s.Site, func() error {
		if s.bursts() {
			return onCPU(c.rings.burstCPU, run)
		}
		return run()
	})
	if err != nil {
		c.fail(fmt.Errorf("cannot run %s: %w", s.Name, err))
	}
	c.stop.ifExited(c.globals)
	// A map is printed as it is when the record is read, so that had better be soon.
	if s.controls {
		c.rings.Kick()
	}
}

func (c *controller) fail(err error) {
	c.failOnce.Do(func() { c.failure = err })
	c.stop.raise()
}

// turnOff returns when no probe runs any more. Detaching, which is slow, goes on beside the rest.
func (c *controller) turnOff() {
	c.globals.state.Store(uint32(object.Exited))
	c.probes.stopCounting()
	go c.probes.detach() //nolint:errcheck // Close gets the same result
	if c.target.child != nil {
		c.target.child.Interrupt()
	}
	if err := c.fence.Wait(); err != nil {
		c.fail(errors.Join(errors.New("the last records may be missing"), err))
	}
	c.fence.SetLive(false)
	c.snapshots.stopped.Store(proc.Now())
}

// sync waits until every record so far is delivered, and reports whether they were.
func (c *controller) sync() bool {
	select {
	case <-c.rings.Sync():
		return true
	case <-c.abandoned:
		return false
	}
}
