package render

import (
	"time"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
)

// AppendOutJSON appends an out record as one line of JSON.
func (p *Printer) AppendOutJSON(dst []byte, r *event.Record) []byte {
	l := p.begin(r)
	dst = append(dst, `{"type":"record","time":"`...)
	dst, ns := p.second.append(dst, p.Clock.Boot+int64(r.Time()), time.UTC, "2006-01-02T15:04:05.")
	dst = le.AppendUint64(append(dst, '0'+byte(ns/1e8)), eightDigits(ns%1e8)|asciiZeros)
	dst = appendNumber(append(dst, `Z","nsecs":`...), r.Time(), false)
	dst = appendNumber(append(dst, `,"cpu":`...), uint64(r.CPU), true)
	if !l.json.holds(r) {
		l.json.text = appendThreadJSON(l.json.text[:0], r)
	}
	dst = append(dst, l.json.text...)
	return append(p.appendStructJSON(append(dst, `,"data":{`...), r.Fields(), 0), "}\n"...)
}

func appendThreadJSON(dst []byte, r *event.Record) []byte {
	dst = appendNumber(append(dst, `,"pid":`...), uint64(r.PID()), false)
	dst = appendNumber(append(dst, `,"tid":`...), uint64(r.TID()), false)
	dst = AppendJSONString(append(dst, `,"comm":`...), r.Comm())
	if context := r.Context(); context != event.InTask {
		dst = AppendJSONString(append(dst, `,"context":`...), context.String())
	}
	return AppendJSONString(append(dst, `,"probe":`...), r.Schema.Probe)
}

// appendTyped appends a value as out's JSON has it.
func (p *Printer) appendTyped(dst []byte, v decode.Value) []byte {
	if !v.Present() {
		return appendUnreadJSON(dst, decode.Bytes{State: decode.Omitted})
	}
	switch t := v.Type; t.Kind {
	case decode.Int:
		return appendInteger(dst, v)
	case decode.Enum:
		if name, ok := v.EnumName(); ok {
			return AppendJSONString(dst, name)
		}
		return appendInteger(dst, v)
	case decode.String, decode.Buffer:
		if text, whole := v.Text(); whole {
			return AppendJSONString(dst, text)
		}
		return appendTextJSON(dst, t, v.Bytes())
	case decode.Pointer, decode.Function:
		return p.appendPointerJSON(dst, v)
	case decode.Struct:
		return p.appendStructJSON(append(dst, '{'), v, 0)
	case decode.Tuple, decode.Array, decode.Argv:
		return p.appendListJSON(dst, v)
	case decode.Stack:
		return p.appendStackJSON(dst, v)
	case decode.Branches:
		return p.appendBranchesJSON(dst, v)
	case decode.Map:
		return p.appendRowsJSON(dst, p.snapshot(v))
	}
	return p.appendPlainJSON(dst, v)
}

func appendAddressJSON(dst []byte, address uint64) []byte {
	return append(appendHex(append(dst, '"'), address), '"')
}

func appendUnreadJSON(dst []byte, content decode.Bytes) []byte {
	switch {
	case content.State == decode.Null:
		return append(dst, "null"...)
	case content.State == decode.ErrPtr:
		return appendAddressJSON(dst, content.Address)
	case content.State == decode.Fault:
		return append(appendAddressJSON(append(dst, `{"@fault":`...), content.Address), '}')
	case content.Address != 0:
		return append(appendAddressJSON(append(dst, `{"@cut":true,"@addr":`...), content.Address), '}')
	}
	return append(dst, `{"@cut":true}`...)
}

func appendTextJSON(dst []byte, t *decode.Type, content decode.Bytes) []byte {
	if !isRead(content.State) {
		return appendUnreadJSON(dst, content)
	}
	dst = appendJSONContent(append(dst, '"'), content.Data, true)
	if content.State == decode.Cut && t.Mode != quietMode {
		dst = append(dst, cutMark...)
	}
	return append(dst, '"')
}

func (p *Printer) appendPointerJSON(dst []byte, v decode.Value) []byte {
	if v.Type.Elem == nil {
		if v.Uint() == 0 {
			return append(dst, "null"...)
		}
		return appendAddressJSON(dst, v.Uint())
	}
	target, state := v.Follow()
	switch {
	case !isRead(state):
		return appendUnreadJSON(dst, v.Bytes())
	case isChain(v):
		dst = appendAddressJSON(append(dst, `{"@addr":`...), v.Uint())
		return append(p.appendTyped(append(dst, `,"@value":`...), target), '}')
	case target.Type.Kind == decode.Struct && !v.Type.Implicit:
		dst = appendAddressJSON(append(dst, `{"@addr":`...), v.Uint())
		if name := p.variableName(v); len(name) > 0 {
			dst = AppendJSONText(append(dst, `,"@symbol":`...), name)
		}
		return p.appendStructJSON(dst, target, 1)
	}
	return p.appendTyped(dst, target)
}

// appendStructJSON finishes an object that has n members so far.
func (p *Printer) appendStructJSON(dst []byte, v decode.Value, n int) []byte {
	var cut, complete bool
	if v.Type.HasMeaning() {
		if meaning, known := p.meaning(v); known {
			dst, complete = appendMeaningJSON(appendAfterFirst(dst, n, ","), meaning), meaning.Complete
			n++
		}
	}
	if v.Type.HasIndirects() {
		if content, has := v.Content(); has {
			dst = p.appendContentJSON(appendAfterFirst(dst, n, ","), v, content)
			n++
		}
	}
	for i := range v.Type.Members {
		m := &v.Type.Members[i]
		word, isWord := v.Word(m)
		if !isWord && !v.Member(i).Present() {
			cut = true
			continue
		}
		if n > 0 {
			dst = append(dst, ',')
		}
		if m.Plain {
			dst = append(append(append(dst, '"'), m.Name...), '"', ':')
		} else {
			dst = append(AppendJSONString(dst, m.Name), ':')
		}
		if isWord {
			dst = appendNumber(dst, word, m.Type.Signed)
		} else {
			dst = p.appendTyped(dst, v.Member(i))
		}
		if v.Type.HasIndirects() || m.Type.MayBeCode {
			dst = p.appendBesideJSON(dst, v, i)
		}
		n++
	}
	if cut && !complete {
		dst = append(appendAfterFirst(dst, n, ","), `"@cut":true`...)
	}
	return append(dst, '}')
}

func (p *Printer) appendContentJSON(dst []byte, v decode.Value, c decode.Content) []byte {
	switch c.Kind {
	case decode.TextContent:
		return appendTextJSON(append(dst, `"@text":`...), v.Type, c.Bytes)
	case decode.ItemsContent:
		if text, isText := listText(c.Value, c.State == decode.Cut); isText && isRead(c.State) {
			dst = append(appendTextJSON(append(dst, `"@text":`...), v.Type, text), ',')
		}
		return p.appendItemsJSON(append(dst, `"@items":`...), c)
	}
	dst = AppendJSONText(append(dst, `"@text":`...), p.briefText(v))
	if c.Value.Type != nil && isRead(c.State) {
		dst = p.appendTyped(append(dst, `,"@value":`...), c.Value)
	}
	return dst
}

func (p *Printer) appendItemsJSON(dst []byte, c decode.Content) []byte {
	if !isRead(c.State) {
		return appendUnreadJSON(dst, c.Bytes)
	}
	if dst = p.appendListJSON(dst, c.Value); c.State == decode.Cut {
		n, _ := c.Value.Len()
		dst = append(appendUnreadJSON(appendAfterFirst(dst[:len(dst)-1], n, ","), *missing), ']')
	}
	return dst
}

// appendBesideJSON follows a member by its symbol or its list: inside it if it is an object, and otherwise under a key of its own.
func (p *Printer) appendBesideJSON(dst []byte, holder decode.Value, i int) []byte {
	name, member := holder.Type.Members[i].Name, holder.Member(i)
	if symbol := p.codeName(member); len(symbol) > 0 {
		return AppendJSONText(append(AppendJSONString(append(dst, ','), name+"@text"), ':'), symbol)
	}
	dst = p.appendListedJSON(dst, holder, name, member)
	texts := holder.Received(name)
	if texts == nil {
		return dst
	}
	dst = append(AppendJSONString(append(dst, ','), name+"@received"), ":["...)
	for i, text := range texts {
		dst = appendTextJSON(appendAfterFirst(dst, i, ","), bufferType, text)
	}
	return append(dst, ']')
}

func (p *Printer) appendListedJSON(dst []byte, holder decode.Value, name string, member decode.Value) []byte {
	switch items, isList := listed(holder, name); {
	case !isList || member.Uint() == 0:
		return dst
	case items.Kind == decode.TextContent || !isRead(items.State) && items.Filled:
		return appendTextJSON(append(AppendJSONString(append(dst, ','), name+"@text"), ':'), member.Type, items.Bytes)
	case items.Kind == decode.VariantContent:
		return p.appendTyped(append(AppendJSONString(append(dst, ','), name+"@value"), ':'), items.Value)
	case dst[len(dst)-1] == '}':
		return append(p.appendItemsJSON(append(dst[:len(dst)-1], `,"@items":`...), items), '}')
	default:
		return p.appendItemsJSON(append(AppendJSONString(append(dst, ','), name+"@items"), ':'), items)
	}
}

func appendMeaningJSON(dst []byte, meaning decode.Meaning) []byte {
	dst = append(dst, `"@text":"`...)
	if meaning.State == decode.Cut {
		dst = append(dst, lostStart...)
	}
	return append(appendJSONContent(dst, meaning.Data, true), '"')
}

func (p *Printer) appendListJSON(dst []byte, v decode.Value) []byte {
	switch v.Type.Kind {
	case decode.Tuple:
		dst = append(dst, '[')
		for i := range v.Type.Members {
			dst = p.appendTyped(appendAfterFirst(dst, i, ","), v.Member(i))
		}
	case decode.Array:
		n, whole := v.Len()
		dst = append(dst, '[')
		for i := range n {
			dst = p.appendTyped(appendAfterFirst(dst, i, ","), v.Index(i))
		}
		if !whole {
			dst = appendUnreadJSON(appendAfterFirst(dst, n, ","), decode.Bytes{State: decode.Omitted})
		}
	default:
		if content := v.Bytes(); !isRead(content.State) {
			return appendUnreadJSON(dst, content)
		}
		dst = append(dst, '[')
		n := 0
		for element := range v.Strings() {
			dst = appendTextJSON(appendAfterFirst(dst, n, ","), v.Type, element)
			n++
		}
	}
	return append(dst, ']')
}
