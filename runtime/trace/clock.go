package trace

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// readClock ties the calendar clocks to boot time.
func readClock() event.Clock {
	return event.Clock{Boot: clockOffset(unix.CLOCK_REALTIME), TAI: clockOffset(unix.CLOCK_TAI)}
}

// clockOffset returns a clock less boot time, from the quickest of a few readings.
func clockOffset(clock int32) (offset int64) {
	const tries, quickEnough = 5, 5 * time.Microsecond
	quickest := uint64(math.MaxUint64)
	for try := 0; try < tries && quickest > uint64(quickEnough); try++ {
		var now unix.Timespec
		before := proc.Now()
		_ = unix.ClockGettime(clock, &now) // fails only for an unknown clock
		if took := proc.Now() - before; took < quickest {
			quickest, offset = took, now.Nano()-int64(before+took/2)
		}
	}
	return offset
}

// clockWasSet reports whether the calendar has jumped since then. It makes no
// system call, which a trace of the whole system would show at every round.
func clockWasSet(since time.Time) bool {
	now := time.Now()
	return (now.Round(0).Sub(since) - now.Sub(since)).Abs() > 10*time.Millisecond
}
