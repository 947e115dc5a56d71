package ring

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// Tick is the longest time between two rounds, in each of which every ring is
// emptied. Waking at each record instead would slow a traced call tenfold.
const Tick = 20 * time.Millisecond

// Visitor takes one record, which is valid only during the call and may end in padding.
type Visitor func(cpu int, record []byte) error

// Config says what a Reader reads. Its functions are called from a goroutine of the reader's.
type Config struct {
	Sources []Source
	// Writing has a flag for each CPU, which is up while a record that has its time is not yet in a ring.
	Writing []*atomic.Uint32
	// Delay is how long a record is kept for older ones, since a probe that interrupts another lowers its flag.
	Delay time.Duration
	// Lost returns how many records the probes have failed to write.
	Lost func() uint64
	// EachRound is called whether or not the consumer keeps up. It is behind once a backlog is a quarter full.
	EachRound func(behind bool)
}

// Reader merges the rings of its sources. One goroutine consumes, by calling
// Next and Deliver in turn; any other may call Kick, Sync and Arrivals.
type Reader struct {
	config  Config
	sources []*source
	cpus    hotplug
	alarm   *alarm
	ready   chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	next    round
	syncs   []syncRequest
	closing bool

	// The consumer's own.
	taken  round
	merger merger
}

// A round is what the pump has gathered since the consumer last looked.
type round struct {
	runs []run
	// horizon is the time up to which every record is among the runs so far.
	horizon uint64
	synced  []chan struct{}
}

type syncRequest struct {
	time uint64
	done chan struct{}
}

// NewReader opens a ring for each source on each online CPU, and starts to empty them.
func NewReader(config Config) (*Reader, error) {
	alarm, err := newAlarm()
	if err != nil {
		return nil, err
	}
	r := &Reader{config: config, alarm: alarm, ready: make(chan struct{}, 1), done: make(chan struct{})}
	for _, s := range config.Sources {
		r.sources = append(r.sources, newSource(s, alarm))
	}
	if err := r.watchCPUs(); err != nil {
		return nil, errors.Join(err, r.release())
	}
	go r.pump()
	return r, nil
}

// Next returns a channel that is ready after each round.
func (r *Reader) Next() <-chan struct{} { return r.ready }

// Deliver passes on, in time order, the records of the rounds so far. It calls
// prepare first, at a time when all of those records have been written.
func (r *Reader) Deliver(prepare func(), visit Visitor) error {
	r.mu.Lock()
	r.taken, r.next = r.next, round{runs: r.taken.runs[:0], horizon: r.next.horizon}
	r.mu.Unlock()
	for _, run := range r.taken.runs {
		r.merger.add(run)
	}
	prepare()
	if err := r.merger.release(r.taken.horizon, visit); err != nil {
		return err
	}
	for _, done := range r.taken.synced {
		close(done)
	}
	return nil
}

// Late counts the records that were passed on after a later one. It is for the consumer.
func (r *Reader) Late() uint64 { return r.merger.late }

// Horizon returns the time up to which the latest Deliver passes on records. It is for the consumer.
func (r *Reader) Horizon() uint64 { return r.taken.horizon }

// Kick starts a round now.
func (r *Reader) Kick() { r.alarm.ring() }

// Sync returns a channel that is closed once every record written before the call is delivered.
func (r *Reader) Sync() <-chan struct{} {
	done := make(chan struct{})
	r.mu.Lock()
	r.syncs = append(r.syncs, syncRequest{proc.Now(), done})
	r.mu.Unlock()
	r.Kick()
	return done
}

// Close stops the reader and releases the rings.
func (r *Reader) Close() error {
	r.mu.Lock()
	r.closing = true
	r.mu.Unlock()
	r.Kick()
	<-r.done
	return r.release()
}

func (r *Reader) release() error {
	err := errors.Join(r.alarm.close(), r.cpus.close())
	for _, s := range r.sources {
		for _, ring := range s.rings {
			if ring != nil {
				err = errors.Join(err, ring.Close())
			}
		}
	}
	return err
}

func (r *Reader) pump() {
	defer close(r.done)
	var runs []run
	writers := newWriters(r.config.Writing, proc.Now())
	for timeout := Tick; ; {
		r.alarm.wait(timeout)

		// The time comes first: whatever was written before it is in a ring by now.
		now := proc.Now()
		unread := writers.written(now)
		runs = runs[:0]
		for _, s := range r.sources {
			var oldest uint64
			runs, oldest = s.drain(runs, now)
			unread = min(unread, oldest)
		}
		if !r.publish(runs, now, unread) {
			return
		}
		r.config.EachRound(slices.ContainsFunc(r.sources, func(s *source) bool { return s.backlog.filling() }))
		if timeout = Tick; unread < now {
			timeout = Tick / 4 // neither a full ring nor a flag will signal
		}
		if now-r.cpus.checked > uint64(cpuCheck) {
			_ = r.checkCPUs() // the probes count what a CPU without a ring loses
		}
	}
}

// publish hands a round to the consumer, and reports whether to go on. No
// record that is still to come is older than unread.
func (r *Reader) publish(runs []run, now, unread uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next.runs = append(r.next.runs, runs...)
	r.next.horizon = max(r.next.horizon, min(now-uint64(r.config.Delay), unread))
	for len(r.syncs) > 0 && r.syncs[0].time <= unread {
		r.next.horizon = max(r.next.horizon, r.syncs[0].time)
		r.next.synced = append(r.next.synced, r.syncs[0].done)
		r.syncs = r.syncs[1:]
	}
	select {
	case r.ready <- struct{}{}:
	default:
	}
	return !r.closing
}
