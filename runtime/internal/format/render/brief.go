package render

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// In the brief view a record's values share recordBudget bytes, and each has from leastBudget to lineBudget.
const recordBudget, leastBudget, lineBudget = 280, 40, 100

// leftOut stands for the members that are not shown.
const leftOut = "…"

// AppendBriefHeading appends a record's time to the millisecond, and its thread.
func (p *Printer) AppendBriefHeading(dst []byte, r *event.Record) []byte {
	start := len(dst)
	dst, ns := p.second.append(dst, p.Clock.Boot+int64(r.Time()), p.zone(), "15:04:05.")
	dst = append(p.paint(append(dst, '0'+byte(ns/1e8), '0'+byte(ns/1e7%10), '0'+byte(ns/1e6%10)), start, colorQuiet), ' ')
	start = len(dst)
	dst = appendProcess(dst, r)
	if r.TID() != r.PID() && r.Context() == event.InTask {
		dst = appendNumber(append(dst, '/'), uint64(r.TID()), false)
	}
	return p.paint(dst, start, colorProcess)
}

// appendBrief appends an out record on one line or, if that is wider than Width, on as few as it can.
func (p *Printer) appendBrief(dst []byte, r *event.Record) []byte {
	const indent = "\n    "
	l, line := p.begin(r), len(dst)
	if l.shortProbe == "" {
		l.shortProbe = Printable(ShortName(r.Schema))
		if r.Schema.Kind.Traits().Returns {
			l.shortProbe += ":return"
		}
	}
	dst = append(p.AppendBriefHeading(dst, r), ' ')
	dst = p.paint(append(dst, l.shortProbe...), len(dst), colorProbe)
	fields := r.Fields()
	parts := p.fieldParts(fields)
	for i := range parts {
		end := len(dst)
		dst = p.appendBriefField(append(dst, ' '), parts, i)
		if p.Width > 0 && displayWidth(dst[line:]) > p.Width {
			dst, line = slices.Replace(dst, end, end+1, []byte(indent)...), end+1
		}
	}
	if dst = append(dst, '\n'); fields.Type.Symbolic || len(r.Maps) > 0 {
		dst = p.appendListings(dst, fields)
	}
	return dst
}

func (p *Printer) appendBriefField(dst []byte, parts []part, i int) []byte {
	if !strings.HasPrefix(parts[i].name, "*") { // that asks for everything
		p.budget = min(max(recordBudget/len(parts), leastBudget), lineBudget)
	}
	dst, p.budget = p.appendPart(dst, &parts[i]), 0
	return dst
}

// ShortName names a record's probe without its kind and file, and a function without its parameters.
func ShortName(s *event.Schema) string {
	const longest = 40
	parts := probe.Split(s.Probe, ':')
	name := strings.ReplaceAll(parts[len(parts)-1], `"`, "")
	_, line, isLine := strings.Cut(s.Probe, "@")
	switch traits := s.Kind.Traits(); {
	case (s.Kind == probe.Uprobe || s.Kind == probe.Kprobe) && isLine:
		return line
	case traits.User && traits.Function && s.Func != "":
		_, offset, _ := strings.Cut(parts[len(parts)-1][strings.LastIndexByte(parts[len(parts)-1], '"')+1:], "+")
		name = strings.TrimSuffix(withoutParameters(s.Func)+"+"+offset, "+")
	case traits.Forms != nil, traits.Shape == probe.Sample:
		return s.Probe
	}
	for len(name) > longest && strings.Contains(name, "::") && strings.Count(name, "::") > 1 {
		_, name, _ = strings.Cut(name, "::")
	}
	return name[strings.LastIndexByte(name, '/')+1:]
}

// withoutParameters drops those of a C++ or Rust function, its result, and all that is in angle brackets.
func withoutParameters(name string) string {
	if !strings.Contains(name, "::") && !strings.HasSuffix(name, ")") || strings.Contains(name, "operator") && !strings.Contains(name, "::operator") {
		return name
	}
	if before, operator, found := strings.Cut(name, "::operator"); found {
		return withoutParameters(before+"()") + "::operator" + operator[:max(strings.LastIndexByte(operator, '('), 0)]
	}
	var short []byte
	depth := 0
	for _, b := range []byte(strings.ReplaceAll(name, "(anonymous namespace)::", "")) {
		switch {
		case b == '<' || b == '[':
			depth++
		case b == '>' || b == ']':
			depth--
		case depth > 0:
		case b == '(':
			return string(short)
		case b == ' ':
			short = short[:0]
		default:
			short = append(short, b)
		}
	}
	return strings.TrimPrefix(string(short), "::")
}

// appendBriefStruct appends a struct that has no meaning: its type, and the members that fit.
func (p *Printer) appendBriefStruct(dst []byte, v decode.Value, sparse bool, name string) []byte {
	const few = 6
	t, budget := v.Type, p.budget
	defer func() { p.budget = budget }()
	dst = append(p.paint(AppendEscaped(dst, name), len(dst), colorQuiet), '{')
	shown, used := make([][]byte, len(t.Members)), len(name)
	partial := t.Partial || len(t.SummaryFields) < len(t.Members)
	for _, i := range t.SummaryFields {
		member := part{name: t.Members[i].Name, value: v.Member(i), sparse: sparse, holder: v}
		if !member.value.Present() || member.value.IsZero() && (partial || len(t.Members) > few) {
			partial = true
			continue
		}
		p.budget = max(budget/2, 1)
		if text := p.appendPart(nil, &member); used+displayWidth(text) <= budget || (used == len(name) || isTiny(t)) && budget >= leastBudget {
			shown[i], used = text, used+displayWidth(text)+1
		} else {
			partial = true
		}
	}
	shown = slices.DeleteFunc(shown, func(text []byte) bool { return text == nil })
	if partial {
		shown = append(shown, []byte(leftOut))
	}
	return append(append(dst, bytes.Join(shown, []byte(" "))...), '}')
}

// isTiny holds for a struct such as pollfd, of which every member tells.
func isTiny(t *decode.Type) bool { return t.Size <= 8 && !t.Partial }

// shortType drops the arguments of a template.
func shortType(name string) string {
	name, _, _ = strings.Cut(name, "<")
	return name[strings.LastIndexByte(name, '/')+1:]
}

// appendContent appends what a string, a list, an enum, an interface or a smart pointer holds.
func (p *Printer) appendContent(dst []byte, t *decode.Type, c decode.Content) []byte {
	if c.Kind == decode.TextContent || c.Value.Type != nil && !isRead(c.State) {
		return p.appendText(dst, t, c.Bytes)
	}
	if c.Kind == decode.ItemsContent {
		return p.appendItems(dst, c.Value, c.State == decode.Cut)
	}
	held := c.Value
	if held.Type != nil && c.Label != "" {
		if target, state := followed(held); isRead(state) {
			held = target
		}
		if message, has := errorMessage(c.Label, held); has && p.budget > 0 {
			return p.appendText(dst, t, message.Bytes)
		}
	}
	if dst = p.paint(AppendEscaped(dst, shortLabel(c.Label)), len(dst), colorSymbol); held.Type == nil {
		return dst
	}
	members := held.Type.Members
	switch isPlain := held.Type.Kind == decode.Struct && !held.Type.HasMeaning() && !held.Type.HasIndirects(); {
	case c.Label == "":
		return p.appendShown(dst, held, false)
	case isPlain && len(members) == 0 && !held.Type.Partial:
		return dst
	case isPlain && len(members) > 0 && strings.HasPrefix(members[0].Name, "__"): // Rust's tuple
		dst = append(dst, '(')
		for i := range members {
			dst = p.appendShown(appendAfterFirst(dst, i, ", "), held.Member(i), false)
		}
		return append(dst, ')')
	case isPlain && p.budget > 0:
		return p.appendBriefStruct(dst, held, false, "")
	}
	return append(p.appendShown(append(dst, '('), held, false), ')')
}

func shortLabel(name string) string {
	if slash := strings.LastIndexByte(name, '/'); slash >= 0 && !strings.Contains(name, "[") {
		return name[:len(name)-len(strings.TrimLeft(name, "*"))] + name[slash+1:]
	}
	return name
}

func followed(v decode.Value) (decode.Value, decode.State) {
	if v.Type.Kind != decode.Pointer || v.Type.Elem == nil {
		return v, decode.Omitted
	}
	return v.Follow()
}

func (p *Printer) appendItems(dst []byte, list decode.Value, cut bool) []byte {
	const mostBytes = 64
	if text, isText := listText(list, cut); isText {
		return p.appendText(dst, list.Type, text)
	}
	start, brackets := len(dst), "[]"
	if isEntry(list.Type.Elem) {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	n, whole := list.Len()
	if list.Type.Elem.Size == 1 && n > mostBytes {
		n, cut = mostBytes, true
	}
	for i := range n {
		if p.budget > 0 && i > 0 && displayWidth(dst[start:]) > max(p.budget, leastBudget) {
			n, cut = i, true
			break
		}
		dst = p.appendItem(appendAfterFirst(dst, i, ", "), list.Index(i))
	}
	if cut || !whole {
		dst = append(appendAfterFirst(dst, n, ", "), leftOut...)
	}
	return append(dst, brackets[1])
}

// appendBriefParts is appendParts in the brief view. It reports false for what has no brief form.
func (p *Printer) appendBriefParts(dst []byte, v decode.Value, sparse bool) ([]byte, bool) {
	switch t := v.Type; {
	case t.Kind == decode.Array:
		if _, isText := asText(v); !isText {
			return p.appendItems(dst, v, false), true
		}
	case t.Kind != decode.Struct || t.Bare:
	case t.Name == "" && !t.Partial && !sparse: // the script's own record, or args
	default:
		if content, has := v.Content(); has {
			return p.appendContent(dst, t, content), true
		}
		if meaning, known := p.meaning(v); known {
			return p.appendRemark(p.appendMeaning(dst, meaning), v.Remark()), true
		}
		return p.appendBriefStruct(dst, v, sparse, shortType(t.Name)), true
	}
	return dst, false
}

func (p *Printer) appendRemark(dst []byte, remark string) []byte {
	if remark == "" {
		return dst
	}
	return p.paint(append(append(dst, ' '), remark...), len(dst)+1, colorSymbol)
}

// briefText returns a value as the brief view shows it, without colours.
func (p *Printer) briefText(v decode.Value) []byte {
	color, budget := p.Color, p.budget
	p.Color, p.budget = false, 4*lineBudget
	text := p.appendShown(nil, v, false)
	p.Color, p.budget = color, budget
	return text
}

// codeName returns the symbol of a word that points into the kernel's code, or nil.
func (p *Printer) codeName(v decode.Value) []byte {
	if !v.IsCode() {
		return nil
	}
	return appendFrameName(nil, p.scope.Symbol(v))
}

func appendFrameName(dst []byte, frame event.Frame) []byte {
	if dst = AppendEscaped(dst, frame.Symbol); frame.Offset != 0 && frame.Symbol != "" {
		dst = appendNumber(append(dst, '+'), frame.Offset, false)
	}
	return dst
}

// appendWithSymbol appends such a word: in the brief view as its symbol, and otherwise with that after it.
func (p *Printer) appendWithSymbol(dst []byte, v decode.Value, name []byte) []byte {
	if p.budget == 0 {
		plain := *v.Type
		plain.MayBeCode, v.Type = false, &plain
		dst, name = append(p.appendShown(dst, v, false), ' '), slices.Concat([]byte("<"), name, []byte(">"))
	}
	return p.paint(append(dst, name...), len(dst), colorSymbol)
}

func appendDuration(dst []byte, v decode.Value) []byte {
	return append(dst, time.Duration(v.Int()).String()...)
}
