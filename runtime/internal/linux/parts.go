package linux

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/btf/decode"
)

// EachPart yields the name of each of a row's parts, and the paths that it may have.
func (r *Row) EachPart(yield func(string, []string) bool) {
	for part := range strings.FieldsSeq(r.parts) {
		name, paths, named := strings.Cut(part, "=")
		if !named {
			paths = name
		}
		if !yield(name, strings.Split(paths, "|")) {
			return
		}
	}
}

// rowPrinter returns nil for a struct that has no row.
func rowPrinter(t *decode.Type) *decode.Printer {
	r := RowOf(t.Name)
	if r == nil {
		return nil
	}
	inline := map[string]decode.Member{}
	for name, paths := range r.EachPart {
		for _, path := range slices.Backward(paths) {
			if member, found := findPart(t, path); found {
				inline[name] = member
			}
		}
	}
	printer := &decode.Printer{Print: func(v decode.Value, scratch []byte, name decode.Namer) (decode.Meaning, bool) {
		text := r.format(parts{v, inline, name})
		return decode.Meaning{Bytes: decode.Bytes{Data: append(scratch[:0], text...)}, Safe: true}, text != ""
	}}
	if t.Name == "socket" {
		printer.Identifies = func(v decode.Value) bool { return isInternet(parts{v: v, inline: inline}.number("family")) }
	}
	return printer
}

// parts reads those of one struct. A part that is not there is 0, or empty.
type parts struct {
	v decode.Value
	// inline has the parts that lie in the struct itself.
	inline map[string]decode.Member
	name   decode.Namer
}

func (p parts) get(name string) (decode.Value, bool) {
	part, read, planned := p.v.Part(name)
	if member, found := p.inline[name]; found && !planned {
		part = p.v.At(member)
		read = part.Present()
	}
	if read && part.Type.Name == goString {
		text, has := part.Content()
		read = has && (text.State == decode.Whole || text.State == decode.Cut)
	}
	return part, read
}

const goString = "string"

// quoted returns a Go string, and marks one that was cut.
func (p parts) quoted(name string) string {
	part, found := p.get(name)
	if !found {
		return ""
	}
	text, _ := part.Content()
	if text.State == decode.Cut {
		return strconv.Quote(string(text.Data)) + ".."
	}
	return strconv.Quote(string(text.Data))
}

func (p parts) has(name string) bool {
	_, found := p.get(name)
	return found
}

// only returns the text if a part is there.
func (p parts) only(name, text string) string {
	if !p.has(name) {
		return ""
	}
	return text
}

// lacking returns the text if a part is there, and has none of some bits.
func (p parts) lacking(name string, bits uint64, text string) string {
	return p.only(name, pick(p.number(name)&bits, text, ""))
}

func (p parts) number(name string) uint64 {
	if part, found := p.get(name); found {
		return part.Uint()
	}
	return 0
}

func (p parts) bytes(name string) ([]byte, bool) {
	part, found := p.get(name)
	if found && part.Type.Name == goString {
		text, _ := part.Content()
		return text.Data, true
	}
	if !found || part.Type.Kind != decode.String && part.Type.Kind != decode.Array {
		return nil, false
	}
	content := part.Bytes()
	return content.Data, content.State == decode.Whole || content.State == decode.Cut
}

// word returns a name as it is if that cannot pass for anything else, and otherwise in quotes.
func (p parts) word(name string) string {
	text, _ := p.bytes(name)
	if slices.ContainsFunc(text, func(b byte) bool { return b <= ' ' || b > '~' || b == '"' || b == '\\' }) {
		return strconv.Quote(string(text))
	}
	return string(text)
}

func (p parts) meaning(name string) string {
	part, found := p.get(name)
	if !found {
		return ""
	}
	m, known := part.Meaning(nil)
	switch text := string(m.Data); {
	case !known:
		return ""
	case m.Path && m.State == decode.Cut:
		return "..." + strconv.Quote(text)
	case m.Path || strings.ContainsAny(text, " \"") || strconv.Quote(text) != `"`+text+`"`:
		return strconv.Quote(text)
	default:
		return text
	}
}

func (p parts) symbol(name string) string {
	if part, found := p.get(name); found && p.name != nil && part.Type.Kind == decode.Function {
		return strings.Trim(strconv.Quote(p.name(part)), `"`)
	}
	return ""
}

// formatted returns the names of a part's flags, in lower case and without a prefix.
func (p parts) formatted(name, prefix string) (names []string) {
	part, found := p.get(name)
	if !found {
		return nil
	}
	text, _ := part.AppendFormatted(nil)
	for word := range strings.SplitSeq(string(text), "|") {
		if word, isName := strings.CutPrefix(word, prefix); isName && strconv.Quote(word) == `"`+word+`"` {
			names = append(names, strings.ToLower(word))
		}
	}
	return names
}
