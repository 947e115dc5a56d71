// Package render turns values into text and JSON: in bpftrace's shapes for
// printf, print and maps, and in ktrace's own for out.
//
// Every function appends to a buffer, and the common records allocate nothing.
// Whatever comes from a traced process, names of symbols included, goes through
// escape.go on its way out.
package render

import (
	"time"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/shell"
	"github.com/ktrace/ktrace/runtime/internal/format/zone"
)

// Printer renders the events of one stream.
type Printer struct {
	Names event.Names
	Clock event.Clock
	// Zone is the time zone of text. Nil is the local one.
	Zone *time.Location
	// Escaping says where the text of printf, print and maps is going.
	Escaping Escaping
	// Width, if not 0, is where out's values wrap.
	Width int
	Color bool
	// Brief shows of each struct only its meaning, or its most telling members.
	Brief bool
	// Merged is set if maps may be the sum of several machines'.
	Merged bool
	// Spill, if set, is offered the text before each row of a map, and returns what it has not taken.
	Spill func(text []byte) []byte

	// These belong to the event in hand.
	scope   event.Scope
	wording *event.Wording
	record  *event.Record
	// budget, unless it is 0, is about how many bytes the struct in hand may take.
	budget int
	// inEntry is set within the key or the value of a program's map.
	inEntry bool
	// lossy is set whenever a value is rendered in a way that another could be too.
	lossy bool

	layouts    map[*event.Schema]*layout
	lastSchema *event.Schema
	lastLayout *layout
	second     secondMemo
	styled     [1 << styledMemoBits]styledMemo
	scratch    []byte
	parts      []part
	arguments  []byte
	buckets    []event.Bucket
	stack      event.Stack
}

// layout is what is worked out once for a schema.
type layout struct {
	directives []directive
	shortProbe string
	text, json threadMemo
}

func (p *Printer) begin(r *event.Record) *layout {
	p.scope, p.wording, p.record = r.Scope(p.Names), &r.Schema.Wording, r
	return p.layout(r)
}

func (p *Printer) layout(r *event.Record) *layout {
	if r.Schema == p.lastSchema {
		return p.lastLayout
	}
	return p.otherLayout(r)
}

func (p *Printer) otherLayout(r *event.Record) *layout {
	l := p.layouts[r.Schema]
	if l == nil {
		l = &layout{directives: parseFormat(string(r.Schema.Format))}
		for i := range min(len(l.directives), len(r.Schema.Plan.Root.Members)) {
			l.directives[i].prepare(&r.Schema.Plan.Root.Members[i])
		}
		if p.layouts == nil {
			p.layouts = map[*event.Schema]*layout{}
		}
		p.layouts[r.Schema] = l
	}
	p.lastSchema, p.lastLayout = r.Schema, l
	return l
}

func (p *Printer) zone() *time.Location {
	if p.Zone == nil {
		return zone.Local()
	}
	return p.Zone
}

// Path returns the file that a cat record names.
func Path(r *event.Record, names event.Names, clock event.Clock) string {
	p := Printer{Names: names, Clock: clock, Escaping: Verbatim}
	return string(p.AppendMessage(nil, r))
}

// Command returns the command of a system record, in which traced text is data.
func Command(r *event.Record, names event.Names, clock event.Clock) *shell.Line {
	p := Printer{Names: names, Clock: clock, Escaping: Verbatim}
	var line shell.Line
	fields := r.Fields()
	for i, d := range p.begin(r).directives {
		line.Code(d.literal)
		if d.verb == 0 || i >= len(fields.Type.Members) {
			continue
		}
		v := fields.Member(i)
		// Digits mean nothing to a shell, and as code they also work where a variable does not: 2>&1.
		if text := string(p.appendDirective(nil, &d, v)); isNumber(v.Type) && d.base() != 0 {
			line.Code(text)
		} else {
			line.Data(text)
		}
	}
	return &line
}

// AppendFields appends a record's values as a JSON object, as out shows them.
func (p *Printer) AppendFields(dst []byte, r *event.Record) []byte {
	p.begin(r)
	return p.appendTyped(dst, r.Fields())
}

// Label appends a value as print shows it.
func Label(dst []byte, scope event.Scope, v decode.Value) []byte {
	p := Printer{Names: scope.Names, scope: scope, wording: &event.Wording{Trailer: cutMark}}
	return p.appendPlain(dst, v)
}

// Exact returns a value as text from which it can be recovered, and that is valid UTF-8.
func Exact(scope event.Scope, clock event.Clock, v decode.Value) string {
	p := Printer{Names: scope.Names, Clock: clock, Escaping: Unicode, scope: scope, wording: &event.Wording{Trailer: cutMark}}
	return string(p.appendPlain(nil, v))
}
