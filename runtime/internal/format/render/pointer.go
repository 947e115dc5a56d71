package render

import (
	"strings"

	"github.com/ktrace/ktrace/btf/decode"
)

func (p *Printer) appendPointer(dst []byte, v decode.Value, sparse bool) []byte {
	start, address := len(dst), v.Uint()
	switch {
	case v.Type.Elem != nil:
		if target, state := v.Follow(); isRead(state) {
			return p.appendTarget(dst, v, target, sparse || !v.Type.Implicit)
		}
		return p.appendText(dst, v.Type, v.Bytes())
	case address == 0:
		return p.appendText(dst, v.Type, decode.Bytes{State: decode.Null})
	case decode.IsErrPtr(address):
		return p.appendText(dst, v.Type, decode.Bytes{State: decode.ErrPtr, Address: address})
	case v.Type.Kind == decode.Function:
		if frame := p.scope.Symbol(v); frame.Symbol != "" {
			return p.paint(appendFrameName(dst, frame), start, colorSymbol)
		}
	}
	return p.paint(appendHex(dst, address), start, colorQuiet)
}

// appendTarget appends what a pointer leads to, and the pointer too where that alone could mislead.
func (p *Printer) appendTarget(dst []byte, pointer, target decode.Value, sparse bool) []byte {
	switch {
	case isChain(pointer):
		return p.appendShown(p.appendLink(dst, pointer), target, sparse)
	case !pointer.NeedsAddress():
		return p.appendShown(dst, target, sparse)
	case p.budget > 0:
		if dst = p.appendShown(dst, target, sparse); dst[len(dst)-1] != '}' {
			dst = append(dst, ' ')
		}
		return p.appendIdentity(dst, pointer)
	}
	if meaning, known := p.meaning(target); known {
		dst = append(p.appendMeaning(dst, meaning), ' ')
	}
	return p.appendBracketed(append(p.appendIdentity(dst, pointer), ' '), target, sparse)
}

// isChain reports whether a pointer leads to another, whose NULL must not pass for its own.
func isChain(pointer decode.Value) bool {
	return !pointer.Type.Implicit && pointer.Type.Elem.IsIndirect()
}

func (p *Printer) appendLink(dst []byte, pointer decode.Value) []byte {
	return p.paint(append(appendHex(dst, pointer.Uint()), "->"...), len(dst), colorQuiet)
}

// appendIdentity appends the variable that a pointer leads to, or else its address.
func (p *Printer) appendIdentity(dst []byte, pointer decode.Value) []byte {
	if name := p.variableName(pointer); len(name) > 0 {
		return p.paint(append(append(dst, '@'), name...), len(dst), colorSymbol)
	}
	return p.paint(appendHex(append(dst, '@'), pointer.Uint()), len(dst), colorQuiet)
}

func (p *Printer) variableName(pointer decode.Value) []byte {
	if !pointer.MayBeVariable() {
		return nil
	}
	// A kernel that lists no variables gives the function or the section's mark before it, which says nothing.
	frame := p.scope.Symbol(pointer)
	inImage := frame.FileOffset != 0
	if frame.Offset != 0 && (!inImage || strings.HasPrefix(frame.Symbol, "_")) {
		return nil
	}
	return appendFrameName(nil, frame)
}
