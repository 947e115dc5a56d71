package check

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// A check is abandoned by a panic with a *diag.Message, a wait or an overLimit.
// attempt catches the first two, so that one statement's trouble leaves the next to be checked.

// overLimit ends the whole check.
type overLimit struct{ *diag.Message }

// wait says that a type is not known yet.
type wait struct {
	// assume gives the type its default, if it may have one.
	assume func() bool
	// circular is set when the type waits on itself, as in @x = @x + 1.
	circular bool
	// message is the error if the type never comes. It is nil where none is due.
	message func() *diag.Message
}

// at moves a span in the library's macros to the script's call of them.
func (c *checker) at(span diag.Span) diag.Span {
	if span.Source == PreludeSource {
		return c.scope.frame.call
	}
	return span
}

// PreludeSource is the source index of the library's macros, which are no part of an object.
const PreludeSource = -1

func (c *checker) message(span diag.Span, hint, format string, args ...any) *diag.Message {
	return c.Sources.Errorf(c.at(span), format, args...).WithHint(hint)
}

func (c *checker) fail(span diag.Span, hint, format string, args ...any) {
	panic(c.message(span, hint, format, args...))
}

func (c *checker) exceed(span diag.Span, format string, args ...any) {
	panic(overLimit{c.message(span, "", format, args...)})
}

func addOnce(list diag.List, m *diag.Message) diag.List {
	if len(list) == maxErrors || slices.ContainsFunc(list, func(other *diag.Message) bool { return *other == *m }) {
		return list
	}
	return append(list, m)
}

func (c *checker) report(m *diag.Message) { c.errors = addOnce(c.errors, m) }

func (c *checker) warn(span diag.Span, format string, args ...any) {
	if !c.dead && len(c.warnings) < maxErrors {
		c.warnings = addOnce(c.warnings, &diag.Message{Place: c.Sources.Place(c.at(span)), Warning: true, Text: fmt.Sprintf(format, args...)})
	}
}

// attempt runs check, and reports whether it got to its end.
func (c *checker) attempt(check func()) (done bool) {
	start := c.place
	defer func() {
		if done {
			return
		}
		c.place = start
		switch r := recover().(type) {
		case *diag.Message:
			if !c.dead {
				c.report(r)
			}
		case wait:
			if c.instance.incomplete = c.instance.incomplete || !c.dead; !c.dead && r.message != nil {
				c.waits = append(c.waits, r)
			}
		default:
			panic(r)
		}
	}()
	check()
	return true
}

// spend counts nodes against the limits.
func (c *checker) spend(span diag.Span, nodes int) {
	c.nodes += nodes
	c.work += nodes
	if c.nodes > MaxNodes {
		c.exceed(span, "the script has more than %d expressions once macros and unroll are expanded", MaxNodes)
	}
	if c.work > maxWork {
		c.exceed(span, "the script's types do not settle: assign each variable and map before its first use")
	}
}

// unblock is for when inference has stopped short. It takes the safest next step, if there is one.
func (c *checker) unblock() bool {
	for _, key := range c.unsettled {
		c.settled[key] = true
	}
	progress := len(c.unsettled) > 0
	if progress {
		return true
	}
	for _, w := range c.waits {
		progress = w.circular && w.assume() || progress
	}
	return progress || slices.ContainsFunc(c.waits, func(w wait) bool { return w.assume() })
}

// zeroType is the type of what nothing else decides: that of the literal 0.
func zeroType() *ir.Type { return ir.LiteralType(0, false) }
