package decode

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
)

// An indirect capture's chunk is found by its struct's place and a tag. See typetag.Indirect.
type indirect struct {
	role  typetag.Role
	label string
	ops   []wire.Op
	tag   uint16
	// shown is target, but for a list, whose length is then that of its chunk.
	target, shown *Type
}

const maxIndirects = 1 << 10

func (p *Planner) addIndirect(t *Type, member *btf.Typedef) (err error) {
	fields := strings.SplitN(member.Name, " ", 4)
	if len(fields) < 4 || len(t.indirects) >= maxIndirects {
		return errors.New("a struct's indirect captures are damaged")
	}
	added := indirect{role: typetag.Role(fields[1]), label: fields[3]}
	for _, word := range strings.Split(fields[2], ",")[1:] {
		var op wire.Op
		if _, err := fmt.Sscanf(word, "%d.%d.%d.%d.%d", &op.Code, &op.Width, &op.Offset, &op.Size, &op.Other); err != nil {
			return fmt.Errorf("an indirect capture's operation %q is damaged", word)
		}
		added.ops = append(added.ops, op)
	}
	if added.target, err = p.typeOf(member.Type); err != nil {
		return err
	}
	if added.shown = added.target; added.role == typetag.RoleItems || added.role == typetag.RoleFilled && added.target.Kind == Array {
		if added.target.Kind != Array {
			return errors.New("an indirect capture's items are no array")
		}
		open := *added.target
		open.length, added.shown = openLength, &open
	}
	t.indirects, t.weight = append(t.indirects, added), t.weight+1
	t.captures, t.Symbolic = true, t.Symbolic || added.target.Symbolic
	return nil
}

// numberIndirects gives tags that differ from those of a struct at the start of this one.
func (t *Type) numberIndirects() {
	if len(t.indirects) > 0 {
		t.indirectLevel = min(t.indirectLevel+1, math.MaxUint16/maxIndirects)
	}
	for i := range t.indirects {
		t.indirects[i].tag = t.indirectLevel*maxIndirects + uint16(i)
	}
}

// indirect returns what an indirect capture has read. Its state is Omitted if it was left out.
func (v Value) indirect(p *indirect) (Value, Bytes) {
	c := v.findTagged(v.off, wire.OpIndirect, p.tag)
	if !c.found() || !v.Present() {
		return Value{}, Bytes{State: Omitted}
	}
	return Value{Type: p.shown, whole: v.whole, off: c.start, end: c.end()}, c.content(v.record())
}

// ContentKind is what a program's struct stands for.
type ContentKind uint8

// The kinds.
const (
	TextContent    ContentKind = iota + 1 // Bytes
	ItemsContent                          // Value is an Array, of which there is more if Bytes is Cut
	VariantContent                        // Label, and a Value unless its Type is nil
)

// Content is what a string, a list, an enum, an interface or a smart pointer holds. Value is usable if Bytes is Whole or Cut.
type Content struct {
	Kind ContentKind
	Bytes
	Label string
	Value Value
	// Filled is set on what a system call has filled in.
	Filled bool
}

// HasIndirects reports whether Value.Content or Value.Items can have an answer for this type.
func (t *Type) HasIndirects() bool { return len(t.indirects) > 0 }

// Content returns what a Struct of a program's library holds.
func (v Value) Content() (Content, bool) {
	for i := range v.Type.indirects {
		p := &v.Type.indirects[i]
		if slices.Contains([]typetag.Role{typetag.RolePart, typetag.RoleFilled, typetag.RoleAbout, typetag.RoleBuffer, typetag.RoleEntries, typetag.RoleEntries64}, p.role) || p.role == typetag.RoleItems && p.label != "" {
			continue
		}
		value, content := v.indirect(p)
		switch {
		case content.State == Omitted:
		case p.role == typetag.RoleElse:
			return Content{Kind: VariantContent, Label: p.label}, true
		case p.role == typetag.RoleText:
			return Content{Kind: TextContent, Bytes: content}, true
		case p.role == typetag.RoleItems:
			return Content{Kind: ItemsContent, Bytes: content, Value: value}, true
		case p.role == typetag.RoleName:
			name, known := value.EnumName()
			if !known {
				name = "<unknown type>"
			}
			return Content{Kind: VariantContent, Label: name}, content.State == Whole
		default:
			return Content{Kind: VariantContent, Bytes: content, Label: p.label, Value: value}, true
		}
	}
	return Content{}, false
}

// HasBeside reports whether Value.Items, Value.About or Value.Received can have an answer for a member.
func (t *Type) HasBeside(member string) bool {
	for i := range t.indirects {
		if t.indirects[i].label == member {
			return true
		}
	}
	return false
}

// Items returns what a member points to, if that is a list, or was filled in by a system call.
func (v Value) Items(member string) (Content, bool) {
	return v.beside(member, typetag.RoleItems, typetag.RoleFilled)
}

// About returns what a member's number stands for, such as the file of a descriptor.
func (v Value) About(member string) (Content, bool) {
	return v.beside(member, typetag.RoleAbout, typetag.RoleAbout)
}

func (v Value) beside(member string, one, other typetag.Role) (Content, bool) {
	for i := range v.Type.indirects {
		p := &v.Type.indirects[i]
		if p.role != one && p.role != other || p.label != member {
			continue
		}
		switch value, content := v.indirect(p); {
		case content.State == Omitted:
		case p.target.Kind == Array:
			return Content{Kind: ItemsContent, Bytes: content, Value: value, Filled: p.role == typetag.RoleFilled}, true
		case p.target.Kind == Void:
			return Content{Kind: TextContent, Bytes: content, Filled: true}, true
		default:
			return Content{Kind: VariantContent, Bytes: content, Value: value, Filled: true}, true
		}
	}
	return Content{}, false
}

// IsError reports whether a function's result is an Err of Rust, or is or ends in a Go error that is not nil.
func (v Value) IsError() bool {
	switch t := v.Type; {
	case t.Kind == Pointer && t.Implicit:
		target, state := v.Follow()
		return (state == Whole || state == Cut) && target.IsError()
	case t.Kind == Tuple && len(t.Members) > 0:
		return v.Member(len(t.Members) - 1).IsError()
	case t.isError:
		return v.Uint() != 0
	}
	content, _ := v.Content()
	return content.Label == "Err" && strings.HasPrefix(v.Type.Name, "Result<")
}
