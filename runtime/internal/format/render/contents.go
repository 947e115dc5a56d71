package render

import (
	"bytes"
	"unicode"
	"unicode/utf8"

	"github.com/ktrace/ktrace/btf/decode"
)

// listText returns what a list of bytes holds, if that is text: UTF-8 with no controls but those of lines and tabs.
func listText(list decode.Value, cut bool) (decode.Bytes, bool) {
	if element := list.Type.Elem; element.Kind != decode.Int || element.Size != 1 {
		return decode.Bytes{}, false
	}
	text := decode.Bytes{Data: list.Bytes().Data}
	if cut {
		text.State = decode.Cut
	}
	for rest := text.Data; len(rest) > 0 && (!cut || utf8.FullRune(rest)); {
		r, size := utf8.DecodeRune(rest)
		if r == utf8.RuneError || unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' {
			return decode.Bytes{}, false
		}
		rest = rest[size:]
	}
	return text, len(text.Data) > 1 && len(bytes.Trim(text.Data, "\t\r\n")) > 0
}

func isEntry(t *decode.Type) bool {
	return t.Name == decode.MapEntry && len(t.Members) == 2 || t.Name == decode.SetEntry && len(t.Members) == 1
}

// appendItem appends an element of a list, or an entry of a map or a set.
func (p *Printer) appendItem(dst []byte, item decode.Value) []byte {
	if !isEntry(item.Type) {
		return p.appendShown(dst, item, false)
	}
	// A library's own members would bury the entries.
	defer func(was bool) { p.inEntry = was }(p.inEntry)
	p.inEntry = true
	for i := range item.Type.Members {
		dst = p.appendShown(appendAfterFirst(dst, i, ": "), item.Member(i), false)
	}
	return dst
}

// messageMembers names, for the Go errors that store all of their message, the member that has it.
var messageMembers = map[string]string{
	"*errors.errorString": "s", "*fmt.wrapError": "msg", "*fmt.wrapErrors": "msg", "*fmt.errorString": "s",
	"*github.com/pkg/errors.fundamental": "msg", "*golang.org/x/xerrors.errorString": "s",
}

// errorMessage returns the string in which a value of some dynamic type has its message.
func errorMessage(dynamicType string, held decode.Value) (decode.Content, bool) {
	for i, member := range held.Type.Members {
		if member.Name != "" && member.Name == messageMembers[dynamicType] {
			message, has := held.Member(i).Content()
			return message, has && message.Kind == decode.TextContent
		}
	}
	return decode.Content{}, false
}
