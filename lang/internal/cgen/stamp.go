package cgen

import (
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// A stamp is the time of the record that is being built. A record that shows
// the time takes that same reading, so that printed times rise across CPUs.
type stamp struct {
	// shown is the reading among the record's values, and held the variable that has it.
	shown *ir.Call
	held  string
}

// firstClock finds a reading of the boot clock that is made whenever the values are.
func firstClock(values ...ir.Expr) *ir.Call {
	for _, value := range values {
		var found *ir.Call
		switch value := value.(type) {
		case *ir.Call:
			if value.Gives == ir.BootTime {
				return value
			}
			found = firstClock(value.Args...)
		case *ir.Convert:
			found = firstClock(value.X)
		case *ir.Binary:
			found = firstClock(value.X, value.Y)
		case *ir.MakeTuple:
			found = firstClock(value.Elems...)
		}
		if found != nil {
			return found
		}
	}
	return nil
}

// stamped returns a call's code, with the record's stamp in place of the clock if it is the one shown.
func (g *generator) stamped(e *ir.Call) string {
	if e != g.stamp.shown {
		return e.Code
	}
	g.stamp.held = g.hold("kt_stamp()")
	return g.stamp.held
}

// takeStamp gives the time to send a record with. A record that was sent from
// inside its values has taken the stamp away, since this one must be later.
func (g *generator) takeStamp() string {
	held := g.stamp.held
	if g.stamp = (stamp{}); held == "" {
		return "kt_stamp()"
	}
	return held
}
