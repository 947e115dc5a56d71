// Package printfmt reads the "print fmt" of a tracepoint, which is a printf call in C, and says for each field how the kernel shows it.
//
// The call is taken apart by field, so that a record keeps its shape of names and values. A Format stands alone: its constants are
// folded and its enumerators resolved, so a recording can keep it. What cannot be evaluated outside the kernel is left out.
package printfmt

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/internal/lazy"
)

// Field is where a value is in a tracepoint's record.
type Field struct {
	Offset, Size int
	Signed       bool
	// IsArray is set on one that is no number, of a fixed or a dynamic length.
	IsArray bool
}

// Names resolves the words in a format.
type Names struct {
	Fields map[string]Field
	// Enumerator returns the value of a constant that the kernel has left by name.
	Enumerator func(name string) (int64, bool)
	// Typedef returns the integer type that a name stands for.
	Typedef func(name string) (Integer, bool)
	// Jiffy is the time between the kernel's ticks.
	Jiffy time.Duration
}

// Format shows one field. Recordings keep it as JSON, so no name or operation may change its meaning.
type Format struct {
	Parts []Part `json:"parts"`
	// Plain is set if it only picks a base or a sign for the number.
	Plain bool `json:"plain,omitempty"`
}

// Part is one conversion of the call.
type Part struct {
	// Before is the text that joins it to the part before.
	Before string `json:"before,omitempty"`
	// Verb is the letter, or what follows the p of a pointer's.
	Verb string `json:"verb"`
	// Zeros is the width that a number is padded to with zeros.
	Zeros int `json:"zeros,omitempty"`
	// Unit follows a number that is in another than the field's.
	Unit  string `json:"unit,omitempty"`
	Value *Expr  `json:"value"`
}

var conversion = lazy.Regexp(`%(?:%|([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|L|z|t|j)?([diuxXocs]|p[A-Za-z0-9]*))`)

// Parse returns the format of each field that the call shows as more than a decimal number or a string.
func Parse(call string, names Names) map[string]*Format {
	arguments := splitArguments(tokenize(call))
	if len(arguments) == 0 {
		return nil
	}
	text, isText := literal(arguments[0])
	if !isText {
		return nil
	}
	arguments = arguments[1:]
	next := func() (e *Expr) {
		if len(arguments) > 0 {
			e, arguments = parseExpr(arguments[0], names), arguments[1:]
		}
		return e
	}
	formats := map[string]*Format{}
	var last string // the field of the conversion before, if it was kept
	end := 0
	for _, match := range conversion().FindAllStringSubmatchIndex(text, -1) {
		group := func(i int) string { return text[max(match[2*i], 0):max(match[2*i+1], 0)] }
		before := text[end:match[0]]
		if end = match[1]; group(0) == "%%" {
			continue
		}
		var width *Expr
		for _, star := range []string{group(2), group(3)} {
			if star == "*" {
				width = next()
			}
		}
		part := newPart(group(1), group(2), group(4), group(5), next(), width)
		owner := part.Value.owner()
		if owner == "" || !part.fits(names.Fields[owner]) {
			last = ""
			continue
		}
		if part.Before = ","; last == owner && !strings.ContainsAny(before, " =()[]{}\"") {
			part.Before = before
		}
		if formats[owner] == nil {
			formats[owner] = new(Format)
		}
		formats[owner].Parts, last = append(formats[owner].Parts, part), owner
	}
	for name, format := range formats {
		if !format.settle(names.Fields[name]) {
			delete(formats, name)
		}
	}
	return formats
}

func newPart(flags, width, length, verb string, value, star *Expr) Part {
	part := Part{Verb: verb, Value: value}
	if value == nil {
		return part
	}
	part.Unit = value.unit
	if strings.Contains(flags, "0") {
		for _, digit := range strings.Trim(width, "*") {
			part.Zeros = min(10*part.Zeros+int(digit-'0'), maxZeros)
		}
	}
	switch {
	case strings.HasPrefix(verb, "ph") && star != nil:
		part.Verb, part.Value = "s", &Expr{Op: opHex, Args: []*Expr{value, star}}
	case strings.HasPrefix(verb, "pb"):
		part.Verb, part.Value = "s", &Expr{Op: opBitmask, Args: []*Expr{value}}
	case strings.Contains("diuxXo", verb):
		size := map[string]int{"hh": 1, "h": 2, "": 4}[length]
		if size == 0 {
			size = 8
		}
		part.Value = &Expr{Op: opCast, Type: Integer{size, verb == "d" || verb == "i"}, Args: []*Expr{value}}
	}
	return part
}

const maxZeros = 20

// fits reports whether a part is one that this package can show of a field.
func (p *Part) fits(field Field) bool {
	switch {
	case p.Verb[0] == 'p':
		return p.Value.Op == opBytes && pointerVerbs[p.Verb] != nil
	case p.Verb == "s":
		return p.Value.isText()
	}
	return !field.IsArray && p.Value.isNumber()
}

// isPlain reports whether a part shows all of the field as one number.
func (p *Part) isPlain(field Field) bool {
	mask, shift, ok := p.Value.extraction()
	return ok && shift == 0 && p.Verb != "c" && ^mask<<(64-8*field.Size) == 0
}

// settle drops the parts that repeat the number beside better ones, and reports whether the format says anything.
func (f *Format) settle(field Field) bool {
	for _, part := range f.Parts {
		part.Value.rebase(field.Offset)
	}
	isPlain := func(p Part) bool { return p.isPlain(field) }
	if telling := slices.DeleteFunc(slices.Clone(f.Parts), isPlain); len(telling) > 0 {
		f.Parts = telling
	} else {
		f.Parts, f.Plain = f.Parts[:1], true
	}
	// After a set of flags, a further part only repeats one of them.
	if first := f.Parts[0].Value; first.contains(func(e *Expr) bool { return e.Op == opFlags && (&Part{Value: e.Args[0]}).isPlain(field) }) {
		f.Parts = f.Parts[:1]
	}
	f.Parts[0].Before = ""
	first := f.Parts[0]
	return !f.Plain || strings.Contains("xXo", first.Verb) || first.Value.Type.Signed && !field.Signed && field.Size >= 4
}

// NeedsRecord reports whether the format reads other fields too.
func (f *Format) NeedsRecord() bool {
	return slices.ContainsFunc(f.Parts, func(p Part) bool {
		return p.Value.contains(func(e *Expr) bool { return e.Op == opField && e.Offset != 0 })
	})
}

// Encode returns the format as text that has no NUL.
func (f *Format) Encode() string {
	text, _ := json.Marshal(f) // it has only strings and numbers
	return string(text)
}

// Decode is the inverse of Encode. It is safe on damaged text.
func Decode(text string) (*Format, error) {
	f := new(Format)
	if err := json.Unmarshal([]byte(text), f); err != nil {
		return nil, err
	}
	damaged := func(p Part) bool { return p.Verb == "" || p.Zeros < 0 || p.Zeros > maxZeros || !p.Value.isSound(0) }
	if len(f.Parts) == 0 || slices.ContainsFunc(f.Parts, damaged) {
		return nil, errors.New("a field's format is damaged")
	}
	return f, nil
}

// Name is the name of a value, or of some bits.
type Name struct {
	Value uint64 `json:"v"`
	Text  string `json:"t"`
}

// Flags returns the format of a number of some bytes whose bits under a mask are one of some choices, and whose others are flags.
func Flags(size int, mask uint64, choices, flags []Name) *Format {
	field := &Expr{Op: opField, Type: Integer{Size: size}}
	masked := func(mask uint64) *Expr {
		return &Expr{Op: "&", Args: []*Expr{field, {Op: opNumber, Number: mask, Type: Integer{Size: 8}}}}
	}
	f := new(Format)
	if mask != 0 {
		f.Parts = append(f.Parts, Part{Verb: "s", Value: &Expr{Op: opSymbolic, Args: []*Expr{masked(mask)}, Names: choices}})
	}
	f.Parts = append(f.Parts, Part{Before: "|", Verb: "s", Value: &Expr{Op: opFlags, Text: "|", Args: []*Expr{masked(^mask)}, Names: flags}})
	return f
}

// Depending returns the format of an int whose names depend on the value of another, some bytes from it.
func Depending(distance int, names map[uint64][]Name) *Format {
	e := &Expr{Op: opString}
	for _, value := range slices.Sorted(maps.Keys(names)) {
		is := &Expr{Op: "==", Args: []*Expr{{Op: opField, Offset: distance, Type: cInt}, {Op: opNumber, Number: value, Type: cInt}}}
		e = &Expr{Op: opChoose, Args: []*Expr{is, {Op: opSymbolic, Args: []*Expr{{Op: opField, Type: cInt}}, Names: names[value]}, e}}
	}
	return &Format{Parts: []Part{{Verb: "s", Value: e}}}
}
