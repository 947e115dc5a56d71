package trace

import (
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/kernel/ring"
	"github.com/ktrace/ktrace/runtime/internal/names"
)

// nameUpkeep tells the names, before each round of records, what they need to stay current and small.
//
// A process that has exited must be remembered while a record on its way or a key
// in a map refers to it. Records are covered by time. Keys are found by a walk of
// the maps, but a cleared map is out of that walk's sight until its print is
// delivered. So processes are marked in one round, and swept only in a later one,
// when every record from before the end of the walk has been delivered.
type nameUpkeep struct {
	names  *names.Live
	reader *ring.Reader
	maps   *scriptMaps
	tools  *runTools

	// delivered is the time up to which the rounds before this one have passed on their records.
	delivered uint64
	// arrivals counts the CPUs that have come online.
	arrivals uint64
	// The last marking began and ended at these boot times. markEnd is 0 once it is swept.
	markStart, markEnd uint64
}

func (u *nameUpkeep) beforeRound() {
	if arrivals := u.reader.Arrivals(); arrivals != u.arrivals {
		u.arrivals = arrivals
		if err := u.names.Reopen(); err != nil {
			u.names.Warn("addresses may lack names from now on: " + err.Error())
		}
	}
	u.names.Poll()
	switch {
	case u.markEnd == 0 && u.names.NeedsPrune():
		start := proc.Now()
		u.tools.visitStacks(u.names.Keep)
		if u.maps.visitUserAddresses(u.names.Keep) == nil { // otherwise printing the map will say what is wrong with it
			u.markStart, u.markEnd = start, proc.Now()
		}
	case u.markEnd != 0 && u.delivered > u.markEnd:
		u.names.Prune(u.markStart)
		u.markEnd = 0
	}
	u.delivered = u.reader.Horizon()
}
