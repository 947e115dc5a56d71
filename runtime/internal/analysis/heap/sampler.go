package heap

import (
	"cmp"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

const (
	// share is how much of its time a process may lose to the probes in its allocator.
	share = 0.06
	// allowance is what a window may take before it closes.
	allowance = 40 * time.Millisecond
	// A window that has used none of that for longWindow is no sample so far: the process has been quiet.
	longWindow = second / 2
)

// progress measures a process's work by what the probes do not add to.
type progress struct{ faults, calls uint64 }

// An edge is the start or the end of a window.
type edge struct {
	time     uint64
	opens    bool
	progress map[uint32]progress
	// quiet, if set, is where an ending window has begun to use its allowance.
	quiet *edge
	// The probes stay on after a window's end until its blocks have been read, which closes read, or until it isLate.
	read   chan struct{}
	isLate atomic.Bool
}

// A sampler keeps the probes in allocators on for as long as the time that they take is within share.
// It has a goroutine of its own, and never waits long for the output.
type sampler struct {
	run   *analysis.Run
	edges chan *edge
	ended chan error
	// credit is the time that the probes may still take, as of a time and of what they had spent by then.
	credit      time.Duration
	time, spent uint64
	// opened is when the window did, and quiet is as in its end.
	opened uint64
	quiet  *edge
}

func startSampler(run *analysis.Run) *sampler {
	s := &sampler{run: run, edges: make(chan *edge, 2), ended: make(chan error, 1), credit: allowance, time: proc.Now(), opened: run.Began}
	go func() { s.ended <- cmp.Or(s.loop(), run.Uprobes.Pause()) }() // the other probes are slower to take off
	return s
}

func (s *sampler) wait() error { return <-s.ended }

// sleep reports whether the run goes on.
func (s *sampler) sleep(d time.Duration, until <-chan struct{}) bool {
	select {
	case <-s.run.Stopped:
		return false
	case <-until:
	case <-time.After(d):
	}
	return true
}

func (s *sampler) loop() error {
	const poll, patience = 10 * time.Millisecond, 2 * time.Second
	for s.sleep(poll, nil) {
		wasQuiet := s.credit == allowance && s.time > s.opened+longWindow
		err := s.account()
		if err == nil && wasQuiet && s.credit < allowance {
			s.quiet, err = s.edge(false)
		}
		if err != nil {
			return err
		}
		if s.credit > 0 {
			continue
		}
		end, err := s.send(false)
		if err != nil || !s.sleep(patience, end.read) {
			return err
		}
		end.isLate.Store(true)
		if err := cmp.Or(s.run.Uprobes.Pause(), s.account()); err != nil {
			return err
		}
		// The gaps vary, so that the windows do not keep step with anything that the process does.
		gap := float64(allowance-s.credit) / share * (0.75 + rand.Float64()/2)
		if !s.sleep(time.Duration(gap), nil) || !s.sleep(math.MaxInt64, end.read) {
			return nil
		}
		s.credit, s.time, s.opened, s.quiet = allowance, proc.Now(), proc.Now(), nil
		s.run.Uprobes.Resume()
		if _, err := s.send(true); err != nil {
			return err
		}
	}
	return nil
}

// account charges what the probes have spent since the last time. However many threads run them, none loses more than all its time.
func (s *sampler) account() error {
	m, err := s.run.Map("@spent")
	if err != nil {
		return err
	}
	now, spent := proc.Now(), uint64(0)
	for _, entry := range m.Entries {
		onOneCPU, _ := m.Schema.Number(entry)
		spent += onOneCPU
	}
	passed := time.Duration(now - s.time)
	cost := min(time.Duration(spent-min(s.spent, spent)), passed)
	s.credit = min(s.credit+time.Duration(share*float64(passed))-cost, allowance)
	s.time, s.spent = now, spent
	return nil
}

// send never waits, since a window opens only once the last one's edges have been taken.
func (s *sampler) send(opens bool) (*edge, error) {
	e, err := s.edge(opens)
	s.edges <- e
	return e, err
}

func (s *sampler) edge(opens bool) (*edge, error) {
	counts, err := readProgress(s.run)
	return &edge{time: proc.Now(), opens: opens, progress: counts, quiet: s.quiet, read: make(chan struct{})}, err
}

func readProgress(run *analysis.Run) (map[uint32]progress, error) {
	all := map[uint32]progress{}
	for _, name := range []string{"@faults", "@calls"} {
		m, err := run.Map(name)
		if err != nil {
			return all, err
		}
		for _, entry := range m.Entries {
			pid := uint32(m.Schema.Key.Value(entry.Key).Uint())
			p := all[pid]
			if count, _ := m.Schema.Number(entry); name == "@faults" {
				p.faults += count
			} else {
				p.calls += count
			}
			all[pid] = p
		}
	}
	return all, nil
}

// passEdges opens and closes the windows that the records have reached.
func (a *analyser) passEdges() {
	for a.sampler != nil {
		if a.next == nil && len(a.sampler.edges) > 0 {
			a.next = <-a.sampler.edges
		}
		e := a.next
		if e == nil || e.time > a.now {
			return
		}
		if a.next = nil; e.opens {
			a.openWindow(e)
		} else {
			a.closeWindow(e)
		}
	}
}

func (a *analyser) openWindow(e *edge) {
	a.opened = e.time
	for _, p := range a.processes {
		p.windows = append(p.windows, window{from: moment{e.time, e.progress[p.pid]}})
	}
}

// closeWindow reads the window's blocks while the probes are still on. So one that no record then frees was live when it was read.
func (a *analyser) closeWindow(e *edge) {
	sampledFrom := a.opened
	if a.opened = 0; e.quiet != nil {
		sampledFrom = e.quiet.time
	}
	unread := map[*process][]uint64{}
	for _, p := range a.processes {
		unread[p] = p.readNew(sampledFrom)
	}
	isLate := e.isLate.Load()
	close(e.read)
	for p, addresses := range unread {
		p.isSampled = true
		clear(p.wasOld)
		if isLate {
			p.unread++
		}
		last := len(p.windows) - 1
		from, to := p.windows[last].from, moment{e.time, e.progress[p.pid]}
		if p.windows = p.windows[:last]; !isLate {
			if e.quiet != nil && e.quiet.time > from.time {
				busy := moment{e.quiet.time, e.quiet.progress[p.pid]}
				p.windows, from = append(p.windows, window{from: from, to: busy}), busy
			}
			p.windows = append(p.windows, window{from, to, true})
		}
		for _, address := range addresses {
			if b := p.blocks[address]; isLate || b.content == nil {
				a.remove(p, address, b)
			} else if b.isSample && !b.isRecycled {
				p.gained[b.class()]++
			}
		}
	}
}
