package output

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

func (s *callsSink) begin(call *openCall) []byte {
	return append(append(s.text.data, call.heading...), strings.Repeat(" ", 1+2*min(call.depth, deepestIndent))...)
}

func (s *callsSink) end(line, listings []byte) { s.text.data = append(append(line, '\n'), listings...) }

func (s *callsSink) appendCall(line []byte, name string, arguments []render.Argument) []byte {
	line = append(s.text.printer.AppendCallName(line, name), '(')
	for i, argument := range arguments {
		if i > 0 {
			line = append(line, ", "...)
		}
		line = append(line, argument.Text...)
	}
	return append(line, ')')
}

func appendEach(line []byte, arguments []render.Argument) []byte {
	for _, argument := range arguments {
		line = append(append(line, ' '), argument.Text...)
	}
	return line
}

// printOther prints a record that is no end of a call.
func (s *callsSink) printOther(record *openCall, named bool) {
	line := append(s.begin(record), "--"...)
	if named {
		line = s.text.printer.AppendCallName(append(line, ' '), record.name)
	}
	s.end(appendEach(line, record.arguments), record.listings)
}

func (s *callsSink) printGap(call *openCall, whole bool) {
	line := s.begin(call)
	if whole {
		s.end(s.text.printer.AppendRemark(append(s.appendCall(line, call.name, call.arguments), " = ?"...), "no return seen"), call.listings)
	} else {
		s.end(s.text.printer.AppendRemark(append(s.text.printer.AppendCallName(append(line, "} "...), call.name), " = ?"...), "no return seen"), nil)
	}
}

// printReturn prints a whole call, or the end of one whose entry has been printed or, if that is nil, was never seen.
func (s *callsSink) printReturn(entry, exit *openCall, whole bool) {
	var result []byte
	var changed, others []render.Argument
	for _, value := range exit.arguments {
		var i int
		if entry != nil {
			i = slices.IndexFunc(entry.arguments, func(a render.Argument) bool { return a.Name == value.Name })
		}
		switch {
		case result == nil && slices.Contains([]string{"ret", "retval", "args.ret"}, value.Name):
			result = value.Value()
		case entry == nil:
			changed = append(changed, value)
		case i < 0 || value.Name == "":
			others = append(others, value)
		case !bytes.HasPrefix(entry.arguments[i].Text, value.Text): // a closed descriptor has only lost its name
			entry.arguments[i], changed = value, append(changed, value)
		}
	}
	var line, listings []byte
	switch {
	case whole:
		line, listings = s.appendCall(s.begin(entry), entry.name, entry.arguments), entry.listings
	case len(changed) > 0:
		line = s.appendCall(append(s.begin(exit), "} "...), exit.name, changed)
	default:
		line = s.text.printer.AppendCallName(append(s.begin(exit), "} "...), exit.name)
	}
	if result != nil && string(result) != "void" {
		line = append(append(line, " = "...), result...)
	}
	remark := "no entry seen"
	if entry != nil {
		remark = duration(exit.start - min(entry.start, exit.start))
	}
	s.end(s.text.printer.AppendRemark(appendEach(line, others), remark), append(listings, exit.listings...))
}

func duration(ns uint64) string {
	switch {
	case ns < 1e6:
		tenths := (ns + 50) / 100 // the usual case, without the cost of a float
		return strconv.FormatUint(tenths/10, 10) + "." + strconv.FormatUint(tenths%10, 10) + "us"
	case ns < 1e9:
		return fmt.Sprintf("%.2fms", float64(ns)/1e6)
	}
	return fmt.Sprintf("%.3fs", float64(ns)/1e9)
}

// selfTimes sums the time that each function spent outside the calls that were shown inside it.
type selfTimes struct {
	byName map[string]selfTime
	nested bool
}

type selfTime struct{ calls, ns uint64 }

func (t *selfTimes) add(name string, ns uint64, nested bool) {
	if t.byName == nil {
		t.byName = map[string]selfTime{}
	}
	t.byName[name], t.nested = selfTime{t.byName[name].calls + 1, t.byName[name].ns + ns}, t.nested || nested
}

// append adds nothing unless there was a tree.
func (t *selfTimes) append(dst []byte) []byte {
	if !t.nested {
		return dst
	}
	dst = fmt.Appendf(dst, "\n%12s %9s  %s\n", "self time", "calls", "function")
	for _, name := range slices.SortedFunc(maps.Keys(t.byName), func(a, b string) int {
		return cmp.Or(cmp.Compare(t.byName[b].ns, t.byName[a].ns), strings.Compare(a, b))
	}) {
		dst = fmt.Appendf(dst, "%12s %9d  %s\n", duration(t.byName[name].ns), t.byName[name].calls, name)
	}
	return dst
}
