package render

import (
	"bytes"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

// Argument is one of a record's values, in the brief view. Text starts with its name.
type Argument struct {
	Name string
	Text []byte
}

// Value returns the text without the name.
func (a Argument) Value() []byte { return a.Text[bytes.IndexByte(a.Text, '=')+1:] }

// Arguments returns a record's values, and the lines that follow it, such as its stacks.
func (p *Printer) Arguments(r *event.Record) (arguments []Argument, listings []byte) {
	if r.Schema.Action != object.Out {
		return []Argument{{Text: bytes.TrimSuffix(p.AppendMessage(nil, r), []byte("\n"))}}, nil
	}
	p.begin(r)
	fields := r.Fields()
	parts := p.fieldParts(fields)
	arguments, p.arguments = make([]Argument, len(parts)), p.arguments[:0]
	for i := range parts {
		start := len(p.arguments)
		p.arguments = p.appendBriefField(p.arguments, parts, i)
		arguments[i] = Argument{parts[i].name, p.arguments[start:]}
	}
	// One copy serves them all.
	rest := bytes.Clone(p.arguments)
	for i := range arguments {
		n := len(arguments[i].Text)
		arguments[i].Text, rest = rest[:n:n], rest[n:]
	}
	if fields.Type.Symbolic || len(r.Maps) > 0 {
		listings = p.appendListings(nil, fields)
	}
	return arguments, listings
}

// AppendCallName appends the name of a call.
func (p *Printer) AppendCallName(dst []byte, name string) []byte {
	return p.paint(append(dst, name...), len(dst), colorProbe)
}

// AppendRemark appends what ktrace has to say of a call, such as its duration.
func (p *Printer) AppendRemark(dst []byte, remark string) []byte {
	return p.paint(append(append(append(dst, " <"...), remark...), '>'), len(dst)+1, colorQuiet)
}
