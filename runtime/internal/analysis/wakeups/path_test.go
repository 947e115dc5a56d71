package wakeups

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// spelled takes a blob for the names of its frames.
type spelled struct{ event.Names }

func (spelled) Stack(_ typetag.Kind, blob []byte) *event.Stack {
	stack := new(event.Stack)
	for name := range strings.FieldsSeq(string(blob)) {
		stack.Frames = append(stack.Frames, event.Frame{Symbol: name})
	}
	return stack
}

func causesOf(h *history, who *actor, from, to uint64) map[cause]uint64 {
	w, total := newWalk(h, judge{spelled{}, []string{"futex"}}), map[cause]uint64{}
	w.explain(who, who, interval{from, to}, nil)
	for _, s := range w.stretches {
		total[s.cause] += s.to - s.from
	}
	return total
}

func TestWhoIsBlamed(t *testing.T) {
	const loopback = "sock_def_readable tcp_v4_rcv process_backlog net_rx_action do_softirq "
	for name, test := range map[string]struct {
		level    event.Context
		stack    string
		untraced bool
		gap      interval
		want     cause
	}{
		"a thread":                 {stack: "futex_wake", want: onCPU},
		"one that is not traced":   {stack: "futex_wake", untraced: true, want: notTraced},
		"one with lost records":    {stack: "futex_wake", gap: interval{3, 4}, want: lostEvents},
		"a timer that lands on it": {level: event.InHardIRQ, stack: "hrtimer_wakeup", want: timer},
		"a disk":                   {level: event.InSoftIRQ, stack: "bio_endio blk_done_softirq", want: disk},
		"a network card":           {level: event.InSoftIRQ, stack: "sock_def_readable e1000_poll net_rx_action", want: network},
		"its own packet":           {level: event.InSoftIRQ, stack: loopback + "__dev_queue_xmit", want: onCPU},
		"a packet amid its own":    {level: event.InSoftIRQ, stack: loopback + "irq_exit_rcu __dev_queue_xmit", want: network},
		"an unknown interrupt":     {level: event.InHardIRQ, want: interrupt},
	} {
		h := newHistory(1)
		waiter, waker := h.thread(1, 1), h.thread(2, 1)
		h.addGap(test.gap)
		h.add(waiter, absence{left: 10, woken: 100, resumed: 105, state: sleeping, level: test.level, waker: waker, wakerIsTraced: !test.untraced, stacks: &stacks{waker: test.stack}})
		if got, want := causesOf(h, waiter, 10, 105), (map[cause]uint64{test.want: 90, runQueue: 5}); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestWaitThatTimesOutGoesToItsLastWaker(t *testing.T) {
	for _, wasIdle := range []bool{false, true} {
		h := newHistory(1)
		waiter, holder := h.thread(1, 1), h.thread(2, 1)
		h.add(waiter, absence{left: 10, woken: 50, resumed: 50, state: sleeping, level: event.InHardIRQ, waker: holder, stacks: &stacks{waker: "hrtimer_wakeup", call: 1}})
		h.add(waiter, absence{left: 50, woken: 90, resumed: 90, state: sleeping, waker: holder, wakerIsTraced: true, stacks: &stacks{waker: "futex_wake", call: 1}})
		want := map[cause]uint64{onCPU: 80}
		if wasIdle { // it had nothing to do until the timer had fired
			h.add(holder, absence{left: 2, woken: 50, resumed: 50, state: sleeping, waker: waiter, wakerIsTraced: true})
			want = map[cause]uint64{timer: 40, onCPU: 40}
		}
		if got := causesOf(h, waiter, 10, 90); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

// However wrong the records are, and whatever has been forgotten, each moment is in exactly one stretch.
func TestStretchesTile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, times := newHistory(1), rapid.Uint64Range(0, 200)
		threads := []*actor{h.thread(1, 200), h.thread(2, 200), h.thread(3, 200)}
		goroutines := []*actor{h.newActor(200), h.newActor(200)}
		for i, g := range goroutines {
			g.isGoroutine, threads[i].runs = true, []run{{times.Draw(t, "since"), g}}
		}
		actors, someThread := rapid.SampledFrom(slices.Concat(threads, goroutines)), rapid.SampledFrom(append(slices.Clone(threads), nil))
		for now := uint64(1); now < 200; now += rapid.Uint64Range(1, 20).Draw(t, "step") {
			who := actors.Draw(t, "who")
			who.samples = append(who.samples, sample{now, "main"})
			h.add(who, absence{
				left: min(times.Draw(t, "left"), now), woken: times.Draw(t, "woken"), resumed: now, state: state(rapid.IntRange(0, int(unseen)).Draw(t, "state")),
				waker: someThread.Draw(t, "waker"), from: someThread.Draw(t, "from"), sender: someThread.Draw(t, "sender"), sent: times.Draw(t, "sent"), wakerIsTraced: true,
				level:  event.Context(rapid.IntRange(0, 2).Draw(t, "level")),
				stacks: &stacks{call: 1, waker: rapid.SampledFrom([]string{"hrtimer_wakeup", "futex_wake"}).Draw(t, "stack"), user: rapid.SampledFrom([]string{"", "netpollblock"}).Draw(t, "user")},
			})
		}
		h.forget(times.Draw(t, "forgotten"))
		from := times.Draw(t, "from")
		w, to := newWalk(h, judge{spelled{}, []string{"futex"}}), from+times.Draw(t, "length")
		w.explain(actors.Draw(t, "unit"), threads[0], interval{from, to}, nil)
		slices.SortFunc(w.stretches, func(a, b stretch) int { return cmp.Compare(a.from, b.from) })
		for _, s := range w.stretches {
			if s.from != from {
				t.Fatalf("a stretch starts at %d, and the last ended at %d", s.from, from)
			}
			from = s.to
		}
		if from != to {
			t.Fatalf("they end at %d, want %d", from, to)
		}
	})
}

func TestHistoryIsBounded(t *testing.T) {
	h := newHistory(1)
	h.maxBytes = 1 << 16
	var now uint64
	for now = 10; now < 100_000; now += 10 {
		h.add(h.thread(uint32(now/100), now), absence{left: now - 5, resumed: now})
		h.trim(now)
	}
	if h.bytes > h.maxBytes || len(h.all) > h.maxBytes/actorBytes || len(h.threads) != len(h.all) {
		t.Errorf("it has %d bytes, %d actors and %d threads", h.bytes, len(h.all), len(h.threads))
	}
	if got := causesOf(h, h.thread(1, now), 100, 200); got[tooOld] != 100 {
		t.Errorf("a time that is forgotten gives %v", got)
	}
}
