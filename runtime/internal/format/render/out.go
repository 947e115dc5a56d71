package render

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// lostStart goes before a path that was cut. Two dots would read as a directory.
const lostStart = "..."

// color is a terminal's code for one. These come from its own sixteen, so they suit light and dark themes.
type color string

const (
	colorQuiet   color = "\x1b[2m" // times, addresses and guides
	colorProcess color = "\x1b[1m"
	colorProbe   color = "\x1b[35m"
	colorName    color = "\x1b[36m"
	colorText    color = "\x1b[32m"
	colorSymbol  color = "\x1b[33m" // flags, enumerators and functions
	colorTrouble color = "\x1b[31m"
	colorOff           = "\x1b[0m"
)

// paint colours what has been appended since start.
func (p *Printer) paint(dst []byte, start int, c color) []byte {
	if !p.Color {
		return dst
	}
	return c.apply(dst, start)
}

func (c color) apply(dst []byte, start int) []byte {
	return append(slices.Insert(dst, start, []byte(c)...), colorOff...)
}

// AppendOut appends an out record as text: one line, or a tree if that is wider than Width.
func (p *Printer) AppendOut(dst []byte, r *event.Record) []byte {
	if p.Brief {
		return p.appendBrief(dst, r)
	}
	l, line := p.begin(r), len(dst)
	dst, ns := p.second.append(dst, p.Clock.Boot+int64(r.Time()), p.zone(), "15:04:05.")
	dst = p.paint(appendFirst(dst, (eightDigits(ns/1e3)|asciiZeros)>>16, 6), line, colorQuiet)
	if !l.text.holds(r) {
		l.text.text = p.appendThread(l.text.text[:0], r)
	}
	dst = append(dst, l.text.text...)

	heading, fields := len(dst), r.Fields()
	for i := range fields.Type.Members {
		holder, first, end := spread(fields, i)
		for j := first; j < end; j++ {
			member := &holder.Type.Members[j]
			dst = p.appendMemberName(append(dst, ' '), member)
			if holder.Type.HasIndirects() {
				dst = p.appendMember(dst, holder, member.Name, holder.Member(j), false)
			} else if n, isWord := holder.Word(member); isWord && member.Type.Style == nil {
				dst = appendNumber(dst, n, member.Type.Signed)
			} else if memo := p.styledMemo(member.Type, n); isWord && memo.holds(member.Type, n) {
				dst = append(dst, memo.text...)
			} else {
				dst = p.appendShown(dst, holder.Member(j), false)
			}
		}
	}
	if p.Width > 0 && displayWidth(dst[line:]) > p.Width {
		dst = p.appendTree(dst[:heading], p.fieldParts(fields), "")
	}
	dst = append(dst, '\n')
	if fields.Type.Symbolic || len(r.Maps) > 0 {
		dst = p.appendListings(dst, fields)
	}
	return dst
}

func (p *Printer) appendThread(dst []byte, r *event.Record) []byte {
	dst = append(dst, ' ')
	dst = append(p.paint(appendProcess(dst, r), len(dst), colorProcess), ' ')
	return p.paint(AppendEscaped(dst, r.Schema.Probe), len(dst), colorProbe)
}

// appendProcess appends whose work a record is.
func appendProcess(dst []byte, r *event.Record) []byte {
	if r.Context() != event.InTask {
		return append(dst, r.Actor()...)
	}
	return appendNumber(append(appendWord(dst, r.Comm()), '/'), uint64(r.PID()), false)
}

// appendWord appends traced text as one word, so that it cannot pass for the fields after it.
func appendWord(dst, text []byte) []byte {
	for {
		word, rest, more := bytes.Cut(text, []byte(" "))
		if dst = appendForTerminal(dst, word, true); !more {
			return dst
		}
		dst, text = appendHexByte(dst, ' '), rest
	}
}

// part is one value inside another, as out's text shows it.
type part struct {
	name  string
	value decode.Value
	// holder is the struct that it is a member of, if any.
	holder decode.Value
	// index is an element's place in its list, and run how many zeros start there, if they are many.
	index, run int
	// text stands in for value in an argv, and for what is missing from a value that was cut.
	text *decode.Bytes
	// sparse is set behind a pointer, where members that are zero are left out.
	sparse bool
}

var missing = &decode.Bytes{State: decode.Omitted}

// spread returns the members that show field i of a record: itself or, for args and locals, each of them.
func spread(fields decode.Value, i int) (holder decode.Value, first, end int) {
	if member := &fields.Type.Members[i]; member.Type.Args && (member.Name == "args" || member.Name == "locals") {
		if args, state := fields.Member(i).Follow(); isRead(state) {
			return args, 0, len(args.Type.Members)
		}
	}
	return fields, i, i + 1
}

// fieldParts returns a slice that lasts until the next call.
func (p *Printer) fieldParts(fields decode.Value) []part {
	parts := p.parts[:0]
	for i := range fields.Type.Members {
		holder, first, end := spread(fields, i)
		for j := first; j < end; j++ {
			parts = append(parts, part{name: holder.Type.Members[j].Name, value: holder.Member(j), holder: holder})
		}
	}
	p.parts = parts
	return parts
}

// eachPart visits what a struct, a tuple, an array or an argv holds.
func eachPart(v decode.Value, sparse bool, visit func(part)) {
	const longRun = 8
	whole := true
	switch v.Type.Kind {
	case decode.Struct:
		for i := range v.Type.Members {
			if member := v.Member(i); !member.Present() {
				whole = false
			} else if !sparse || !member.IsZero() {
				visit(part{name: v.Type.Members[i].Name, value: member, holder: v, sparse: sparse})
			}
		}
	case decode.Tuple:
		for i := range v.Type.Members {
			visit(part{index: i, value: v.Member(i), sparse: sparse})
		}
	case decode.Array:
		var n int
		n, whole = v.Len()
		for i := 0; i < n; i++ {
			element := part{index: i, value: v.Index(i), sparse: sparse}
			for sparse && i+element.run < n && v.Index(i+element.run).IsZero() {
				element.run++
			}
			if element.run < longRun {
				element.run = 0
			}
			visit(element)
			i += max(element.run-1, 0)
		}
	case decode.Argv:
		for element := range v.Strings() {
			visit(part{value: v, text: &element})
		}
	}
	if !whole {
		visit(part{value: v, text: missing})
	}
}

func (p *Printer) appendName(dst []byte, name string) []byte {
	if name == "" {
		return dst
	}
	return append(p.paint(AppendEscaped(dst, name), len(dst), colorName), '=')
}

func (p *Printer) appendMemberName(dst []byte, member *decode.Member) []byte {
	if member.Plain && !p.Color {
		return append(append(dst, member.Name...), '=')
	}
	return p.appendName(dst, member.Name)
}

func (p *Printer) appendPart(dst []byte, part *part) []byte {
	if part.text != nil {
		return p.appendText(dst, part.value.Type, *part.text)
	}
	dst = p.appendMember(p.appendName(dst, part.name), part.holder, part.name, part.value, part.sparse)
	if part.run > 0 {
		dst = p.paint(strconv.AppendInt(append(dst, " x"...), int64(part.run), 10), len(dst), colorQuiet)
	}
	return dst
}

// listed returns all that a member points to, if it points to many. Its holder may be the zero Value.
func listed(holder decode.Value, name string) (decode.Content, bool) {
	if holder.Type == nil || !holder.Type.HasIndirects() {
		return decode.Content{}, false
	}
	return holder.Items(name)
}

// appendMember appends a member, and what a system call has received through it.
func (p *Printer) appendMember(dst []byte, holder decode.Value, name string, v decode.Value, sparse bool) []byte {
	if holder.Type == nil || !holder.Type.HasBeside(name) {
		return p.appendShown(dst, v, sparse)
	}
	dst = p.appendOwnValue(dst, holder, name, v, sparse)
	texts := holder.Received(name)
	if texts == nil {
		return dst
	}
	dst = append(dst, " ["...)
	for i, start := 0, len(dst); i < len(texts); i++ {
		if dst = appendAfterFirst(dst, i, ", "); p.budget > 0 && len(dst)-start > 2*p.budget {
			dst = append(dst, leftOut...)
			break
		}
		dst = p.appendText(dst, bufferType, texts[i])
	}
	return append(dst, ']')
}

var bufferType = &decode.Type{Kind: decode.Buffer}

func (p *Printer) appendOwnValue(dst []byte, holder decode.Value, name string, v decode.Value, sparse bool) []byte {
	if items, isList := listed(holder, name); isList && v.Uint() != 0 {
		if p.budget == 0 && v.Type.Elem == nil && !items.Filled { // the full view keeps the address
			dst = append(p.appendShown(dst, v, sparse), ' ')
		}
		return p.appendContent(dst, v.Type, items)
	}
	if p.budget > 0 {
		switch about, known := holder.About(name); {
		case !known || !isRead(about.State):
		case about.Value.Type.Kind == decode.Int:
			v = about.Value
		default:
			if meaning, has := p.meaning(about.Value); has {
				return append(appendWord(append(p.appendShown(dst, v, sparse), '<'), meaning.Data), '>')
			}
		}
	}
	return p.appendShown(dst, v, sparse)
}

// appendShown appends a value on one line, as out shows it.
func (p *Printer) appendShown(dst []byte, v decode.Value, sparse bool) []byte {
	start := len(dst)
	if !v.Present() {
		return p.appendText(dst, v.Type, *missing)
	}
	if v.Type.MayBeCode {
		if name := p.codeName(v); len(name) > 0 {
			return p.appendWithSymbol(dst, v, name)
		}
	}
	if v.Type.HasFormat() {
		if text, has := p.appendFormatted(dst, v); has {
			return text
		}
	}
	switch t := v.Type; t.Kind {
	case decode.Int:
		if p.budget > 0 && t.Name == decode.GoDuration {
			return appendDuration(dst, v)
		}
		if t.Style != nil {
			return p.appendStyled(dst, v)
		}
		return appendInteger(dst, v)
	case decode.String, decode.Buffer:
		if text, whole := v.Text(); whole && p.budget == 0 {
			return p.paint(appendQuoted(dst, text), start, colorText)
		}
		return p.appendText(dst, t, v.Bytes())
	case decode.Pointer, decode.Function:
		return p.appendPointer(dst, v, sparse)
	case decode.Struct, decode.Tuple, decode.Array, decode.Argv:
		return p.appendParts(dst, v, sparse)
	case decode.Stack, decode.Branches, decode.Map:
		return p.appendListingSummary(dst, v)
	case decode.Time, decode.Cgroup, decode.Username, decode.Named:
		p.scratch = p.appendNamed(p.scratch[:0], v)
		return p.appendText(dst, t, decode.Bytes{Data: p.scratch})
	case decode.Enum, decode.Ksym, decode.Usym:
		return p.paint(p.appendPlain(dst, v), start, colorSymbol)
	}
	return p.appendPlain(dst, v)
}

// appendFormatted appends a value as the kernel's own text has it, if that has a word for it.
func (p *Printer) appendFormatted(dst []byte, v decode.Value) (text []byte, has bool) {
	name, whole := v.AppendFormatted(p.scratch[:0])
	if p.scratch = name; len(name) == 0 {
		return dst, false
	}
	start := len(dst)
	switch {
	case !whole:
		dst = append(appendInteger(dst, v), " ("...)
		return append(p.paint(AppendEscaped(dst, name), len(dst), colorSymbol), ')'), true
	case bytes.IndexByte(name, ' ') >= 0:
		return p.paint(appendQuoted(dst, name), start, colorSymbol), true
	}
	return p.paint(AppendEscaped(dst, name), start, colorSymbol), true
}

func (p *Printer) appendText(dst []byte, t *decode.Type, content decode.Bytes) []byte {
	start := len(dst)
	if content.State == decode.ErrPtr && p.record.Schema.Kind.Traits().User {
		// Only the kernel keeps errors in pointers: a program's -1 is MAP_FAILED, not EPERM.
		return p.paint(appendHex(dst, content.Address), start, colorQuiet)
	}
	switch content.State {
	case decode.Null:
		return p.paint(appendUnread(dst, content), start, colorQuiet)
	case decode.Whole, decode.Cut:
		// A path or a message is worth its whole length, and a buffer is not.
		most := max(p.budget, leastBudget)
		if p.budget > 0 && bytes.IndexByte(content.Data, 0) >= 0 { // most of its bytes take four columns
			most /= 3
		}
		if p.budget > 0 && len(content.Data) > most && (t.Kind == decode.Buffer || ordinaryPrefix(content.Data) < most) {
			content.Data, content.State = content.Data[:most], decode.Cut
		}
		dst = p.paint(appendQuoted(dst, content.Data), start, colorText)
		if content.State == decode.Cut && t.Mode != quietMode {
			dst = p.paint(append(dst, cutMark...), len(dst), colorTrouble)
		}
		return dst
	}
	return p.paint(appendUnread(dst, content), start, colorTrouble)
}

// meaning returns a struct's meaning, whose text lasts until scratch is used again.
func (p *Printer) meaning(v decode.Value) (decode.Meaning, bool) {
	const room = 128
	p.scratch = slices.Grow(p.scratch[:0], room)
	if !v.Type.HasMeaning() && p.budget == 0 {
		return decode.Meaning{}, false
	}
	inKernel := p.record != nil && !p.record.Schema.Kind.Traits().User
	return v.Summary(p.scratch, func(function decode.Value) string { return p.scope.Symbol(function).Symbol }, p.budget > 0 && inKernel)
}

func (p *Printer) appendMeaning(dst []byte, meaning decode.Meaning) []byte {
	if meaning.State == decode.Cut {
		dst = p.paint(append(dst, lostStart...), len(dst), colorTrouble)
	}
	// After its own name and "=", a meaning that starts with another would be hard to read.
	if first := bytes.IndexAny(meaning.Data, `=" `); meaning.Safe && first >= 0 && meaning.Data[first] == '=' {
		return p.paint(append(AppendEscaped(append(dst, '{'), meaning.Data), '}'), len(dst), colorText)
	} else if meaning.Safe {
		return p.paint(AppendEscaped(dst, meaning.Data), len(dst), colorText)
	}
	if meaning.Path {
		return p.paint(appendQuoted(dst, meaning.Data), len(dst), colorText)
	}
	return p.paint(appendWord(dst, meaning.Data), len(dst), colorText)
}

func (p *Printer) appendParts(dst []byte, v decode.Value, sparse bool) []byte {
	if p.budget > 0 {
		if brief, has := p.appendBriefParts(dst, v, sparse); has {
			return brief
		}
	}
	switch v.Type.Kind {
	case decode.Struct:
		if v.Type.Bare {
			return p.appendShown(dst, v.Member(0), sparse)
		}
		if meaning, known := p.meaning(v); known {
			if dst = p.appendMeaning(dst, meaning); meaning.Complete {
				return dst
			}
			dst = append(dst, ' ')
		} else if content, has := v.Content(); has {
			if dst = p.appendContent(dst, v.Type, content); p.inEntry {
				return dst
			}
			dst = append(dst, ' ')
		}
	case decode.Array:
		if text, ok := asText(v); ok {
			return p.appendText(dst, v.Type, decode.Bytes{Data: text})
		}
	case decode.Argv:
		if content := v.Bytes(); !isRead(content.State) {
			return p.appendText(dst, v.Type, content)
		}
	}
	return p.appendBracketed(dst, v, sparse)
}

func (p *Printer) appendBracketed(dst []byte, v decode.Value, sparse bool) []byte {
	brackets, separator := "[]", ", "
	switch v.Type.Kind {
	case decode.Struct:
		brackets, separator = "{}", " "
	case decode.Tuple:
		brackets = "()"
	}
	dst = append(dst, brackets[0])
	n := 0
	eachPart(v, sparse, func(part part) {
		dst = p.appendPart(appendAfterFirst(dst, n, separator), &part)
		n++
	})
	return append(dst, brackets[1])
}

// asText returns the name that an array of unsigned char holds, if it holds one and then only zeros.
func asText(v decode.Value) ([]byte, bool) {
	const shortestArray, shortestName = 16, 2
	if element := v.Type.Elem; element.Kind != decode.Int || element.Size != 1 || v.Type.Size < shortestArray {
		return nil, false
	}
	all := v.Bytes().Data
	text := bytes.TrimRight(all, "\x00")
	return text, len(text) >= shortestName && len(text) < len(all) && ordinaryPrefix(text) == len(text)
}
