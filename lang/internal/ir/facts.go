package ir

import "slices"

// Fact is a value that a stage of the compiler has to recognise, whatever the script has called it.
type Fact int

// The facts.
const (
	NoFact        Fact = iota
	BootTime           // a reading of the clock that stamps records
	CurrentPID         // the current process, in ktrace's pid namespace
	CommandPID         // the process of the -c command
	ThreadName         // comm
	CurrentThread      // its id, which is 0 in idle threads and outside the pid namespace
	CurrentTask        // curtask
)

// Giving notes what the call's result is, and returns the call.
func (e *Call) Giving(fact Fact) *Call {
	e.Gives = fact
	return e
}

// value looks through whatever leaves an integer or a truth value as it is.
func value(x Expr) Expr {
	switch e := x.(type) {
	case *At:
		return value(e.X)
	case *Saved:
		return value(e.X)
	case *Block: // a macro
		if len(e.Statements) == 0 && e.Result != nil {
			return value(e.Result)
		}
	case *Convert:
		if from := e.X.Type(); e.T.Kind == from.Kind && e.T.Size >= from.Size {
			return value(e.X)
		}
	}
	return x
}

func factOf(x Expr) Fact {
	if call, ok := value(x).(*Call); ok {
		return call.Gives
	}
	return NoFact
}

// HoldsOnlyInCommand reports whether a condition is sure to be false outside the -c command's process.
func HoldsOnlyInCommand(condition Expr) bool {
	switch e := value(condition).(type) {
	case *Binary:
		x, y := factOf(e.X), factOf(e.Y)
		return e.Op == "==" && (x == CurrentPID && y == CommandPID || x == CommandPID && y == CurrentPID)
	case *If: // &&
		otherwise, known := e.Else.(*Const)
		return known && otherwise.Bits == 0 && (HoldsOnlyInCommand(e.Condition) || HoldsOnlyInCommand(e.Then))
	}
	return false
}

// Gives reports whether an expression is known to be a fact.
func Gives(x Expr, fact Fact) bool {
	call, isCall := value(x).(*Call)
	return isCall && call.Gives == fact
}

// PartGiving returns which part of a key is a fact, or -1.
func PartGiving(key Expr, fact Fact) int {
	if tuple, ok := value(key).(*MakeTuple); ok {
		return slices.IndexFunc(tuple.Elems, func(part Expr) bool { return Gives(part, fact) })
	}
	if Gives(key, fact) {
		return 0
	}
	return -1
}
