package waits

import (
	"cmp"

	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// inRuntime returns what the process's runtime knows of a thread.
func (t *thread) inRuntime() (known interp.Thread) {
	if t.process.walker == nil {
		return known
	}
	if _, instance := t.process.walker.Interpreter(); instance != nil {
		if monitor, is := instance.(interp.Monitor); is {
			return monitor.Thread(t.OwnTID)
		}
	}
	return known
}

// runtimesLock knows the locks that a runtime builds on futexes which have no owner, as Java's are.
func (s *survey) runtimesLock(t *thread, f futex) (w wait, is bool) {
	known := t.inRuntime()
	switch known.Kind {
	case "":
		return w, false
	case interp.Notification:
		w = waitingFor("condition", "a notification")
		w.object = "a notification on " + cmp.Or(known.Lock, "an object")
		return w, true
	case interp.Parked:
		w = wait{reason: "condition", verb: "waits on", object: cmp.Or(known.Lock, "an object"), class: "an object"}
		return w, true
	}
	w = waitingFor("mutex", "a "+string(known.Kind))
	if known.Lock != "" {
		w.object = string(known.Kind) + " " + known.Lock
	}
	w = s.heldBy(w, t, known.Holder, false)
	w.polls = known.Kind == interp.ObjectMonitor
	w.certain = w.certain && (w.polls || !f.isTimed)
	return w, true
}
