package decode

import (
	"cmp"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
)

// A Catalog knows what a system's numbers and structs mean. Type tags name its entries.
type Catalog interface {
	// Style returns nil for a name that it does not know.
	Style(name string) *Style
	// Printer returns the pretty-printer of that name for a struct, or nil if the struct lacks what it needs.
	// Without a name it goes by the struct's own.
	Printer(name string, t *Type) *Printer
}

// A Printer is the pretty-printer of one struct.
type Printer struct {
	// Print may build its text in scratch. name may be nil.
	Print func(v Value, scratch []byte, name Namer) (Meaning, bool)
	// Remark, if set, returns what is unusual in the struct's state.
	Remark func(Value) string
	// Identifies, if set, reports whether the text tells this struct from the others of its kind.
	Identifies func(Value) bool

	// Capture, if set, has to run for Print. Its offsets count from the start of the struct.
	Capture wire.Op
	// ByAddress, if set, has to run on the pointer that leads to the struct.
	ByAddress wire.OpCode
	// Longest, if set, is how long the structs can be that a pointer to this one stands for.
	Longest int
}

// Namer returns the name of what a value of kind Function points to, or "".
type Namer func(Value) string

// Meaning is what a well-known struct stands for. Its text can hold any byte.
type Meaning struct {
	// Data is the text. A Cut path has lost its start.
	Bytes
	// Path is set on a file's name, which is shown in quotes.
	Path bool
	// Complete is set when the struct's members have nothing to add.
	Complete bool
	// Safe is set if the text has several words, in which all that was traced is quoted already.
	Safe bool
}

// HasMeaning reports whether Value.Meaning can have an answer for this type.
func (t *Type) HasMeaning() bool { return t.printer != nil }

// Meaning returns the meaning of a Struct, if it has one. Its text may be built in scratch.
func (v Value) Meaning(scratch []byte) (Meaning, bool) { return v.Summary(scratch, nil, false) }

// Summary is Meaning, with the names of functions. With guess it also goes by the name of a struct that an older ktrace gave no meaning.
func (v Value) Summary(scratch []byte, name Namer, guess bool) (Meaning, bool) {
	printer := v.Type.printer
	if printer == nil && guess {
		printer = v.Type.guessed
	}
	if printer == nil {
		return Meaning{}, false
	}
	return printer.Print(v, scratch, name)
}

// Remark returns what is unusual in the state of a Struct, where its meaning does not say.
func (v Value) Remark() string {
	if printer := v.Type.printer; printer != nil && printer.Remark != nil {
		return printer.Remark(v)
	}
	return ""
}

func (v Value) isIdentified() bool {
	printer := cmp.Or(v.Type.printer, v.Type.guessed)
	return printer != nil && printer.Identifies != nil && printer.Identifies(v)
}

// Captured returns the path that a Printer's Capture has read, from the pointer that this value is.
func (v Value) Captured(code wire.OpCode) (Meaning, bool) { return v.capturedPath(v.off, code) }

// CapturedByAddress returns the path that a Printer's ByAddress has read.
func (v Value) CapturedByAddress() (Meaning, bool) {
	return v.capturedPath(v.source(), v.Type.printer.ByAddress)
}

func (v Value) capturedPath(from int32, code wire.OpCode) (Meaning, bool) {
	c := v.find(from, code)
	if !c.found() || c.mark() == chunkFault {
		return Meaning{}, false
	}
	return Meaning{Bytes: c.content(v.record()), Path: true}, true
}

// Part returns a member that was captured for a Printer, if it could be read. planned says whether the plan has it at all.
func (v Value) Part(label string) (part Value, read, planned bool) {
	for i := range v.Type.indirects {
		if p := &v.Type.indirects[i]; p.role == typetag.RolePart && p.label == label && len(p.target.Members) == 1 {
			if holder, content := v.indirect(p); content.State == Whole {
				return holder.Member(0), true, true
			}
			return Value{}, false, true
		}
	}
	return Value{}, false, false
}

// At returns a part of a Struct, however deep it lies.
func (v Value) At(part Member) Value { return v.at(part.Type, part.Offset) }

// Ahead returns up to size bytes from the value's start on, even past its own end.
func (v Value) Ahead(size int) []byte { return v.record()[v.off:min(v.end, v.off+int32(size))] }
