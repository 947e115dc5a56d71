package render

import (
	"bytes"
	"strconv"
	"unicode/utf8"

	"github.com/ktrace/ktrace/btf/decode"
)

// A record that is too wide for the terminal becomes a tree. Small values share
// lines, a value with parts has a line of its own, and one that does not fit
// there becomes a branch in its turn.

const (
	guideBranch = "├─ "
	guideLast   = "└─ "
	guideDown   = "│  "
	guideNone   = "   "
	gap         = "  "
	// narrowest is the least room that a line gets, however deep it lies.
	narrowest = 40
)

// twig is one line of a tree, with the parts that hang from it.
type twig struct {
	text     []byte
	width    int
	open     bool // more values may join it
	children []part
}

// appendTree appends parts as lines, each after a newline.
func (p *Printer) appendTree(dst []byte, parts []part, indent string) []byte {
	twigs := p.arrange(parts, max(p.Width-utf8.RuneCountInString(indent+guideBranch), narrowest))
	for i, twig := range twigs {
		guide, below := guideBranch, guideDown
		if i == len(twigs)-1 {
			guide, below = guideLast, guideNone
		}
		dst = append(dst, '\n')
		dst = append(p.paint(append(dst, indent+guide...), len(dst), colorQuiet), twig.text...)
		dst = p.appendTree(dst, twig.children, indent+below)
	}
	return dst
}

func (p *Printer) arrange(parts []part, room int) []twig {
	var twigs []twig
	for i := range parts {
		part := &parts[i]
		inside, sparse, hasParts := contents(part)
		if hasParts && part.name == "" {
			part.name = "[" + strconv.Itoa(part.index) + "]"
		}
		text := p.appendPart(nil, part)
		next := twig{text: text, width: displayWidth(text)}
		next.open = !hasParts || next.width <= room/3
		if last := len(twigs) - 1; last >= 0 && twigs[last].open && next.open && twigs[last].width+len(gap)+next.width <= room {
			twigs[last].text = append(append(twigs[last].text, gap...), text...)
			twigs[last].width += len(gap) + next.width
			continue
		}
		if hasParts && next.width > room {
			next = p.branch(part, inside, sparse, next)
		}
		twigs = append(twigs, next)
	}
	return twigs
}

// contents returns what a part holds or points to, and whether that has parts of its own.
func contents(part *part) (v decode.Value, sparse, hasParts bool) {
	if _, isList := listed(part.holder, part.name); part.text != nil || part.run > 0 || isList {
		return v, false, false
	}
	v, sparse = part.value, part.sparse
	for v.Type.Kind == decode.Pointer && v.Type.Elem != nil {
		target, state := v.Follow()
		if !isRead(state) {
			return v, false, false
		}
		v, sparse = target, sparse || !v.Type.Implicit
	}
	switch v.Type.Kind {
	case decode.Array:
		_, isText := asText(v)
		return v, sparse, !isText && !v.Type.HasFormat() && !part.value.Type.HasFormat()
	case decode.Struct, decode.Tuple, decode.Argv:
		return v, sparse, !v.Type.Bare
	}
	return v, false, false
}

// branch returns a line that names a value, with its parts below. If it has none, it stays flat.
func (p *Printer) branch(whole *part, v decode.Value, sparse bool, flat twig) twig {
	name, pointer := whole.name, whole.value
	text := p.appendName(nil, name)
	for pointer.Type.Kind == decode.Pointer && pointer.Type.Elem.Kind == decode.Pointer {
		if isChain(pointer) {
			text = p.appendLink(text, pointer)
		}
		pointer, _ = pointer.Follow()
	}
	if meaning, known := p.meaning(v); known && meaning.Complete {
		return flat
	} else if known {
		text = p.appendMeaning(text, meaning)
	} else if content, has := v.Content(); has {
		text = p.appendContent(text, v.Type, content)
	} else {
		text = bytes.TrimSuffix(text, []byte("="))
	}
	if pointer.NeedsAddress() {
		text = p.appendIdentity(append(text, ' '), pointer)
	}
	if v.Type.Name != "" && v.Type.Name != name {
		text = p.paint(append(AppendEscaped(append(text, " ("...), v.Type.Name), ')'), len(text), colorQuiet)
	}
	branch := twig{text: text}
	eachPart(v, sparse, func(child part) { branch.children = append(branch.children, child) })
	if len(branch.children) == 0 {
		return flat
	}
	return branch
}

// displayWidth returns how many columns a line takes. Its only escapes are colours.
func displayWidth(line []byte) int {
	width := 0
	for {
		shown, rest, coloured := bytes.Cut(line, []byte{'\x1b'})
		if width += utf8.RuneCount(shown); !coloured {
			return width
		}
		_, line, _ = bytes.Cut(rest, []byte{'m'})
	}
}
