package decode

import (
	"github.com/ktrace/ktrace/btf/typetag"
)

// Received returns the buffers that a system call has filled through a member, or the names of a directory. If there are more, the last is Omitted.
func (v Value) Received(member string) (texts []Bytes) {
	for i := range v.Type.indirects {
		p := &v.Type.indirects[i]
		if p.role != typetag.RoleBuffer && p.role != typetag.RoleEntries && p.role != typetag.RoleEntries64 || p.label != member {
			continue
		}
		switch _, content := v.indirect(p); {
		case content.State == Omitted:
		case p.role != typetag.RoleBuffer:
			return entryNames(content, p.role == typetag.RoleEntries64)
		case p.target.Kind == Void:
			texts = append(texts, content)
		default:
			texts = append(texts, Bytes{State: Omitted})
		}
	}
	return texts
}

// entryNames reads struct linux_dirent or, with a type before each name, linux_dirent64.
func entryNames(entries Bytes, hasType bool) (names []Bytes) {
	const lengthField = 16
	nameField := 18
	if hasType {
		nameField++
	}
	if entries.State != Whole && entries.State != Cut {
		return []Bytes{entries}
	}
	for rest := entries.Data; len(rest) > nameField; {
		length := int(le.Uint16(rest[lengthField:]))
		if length <= nameField || length > len(rest) {
			break
		}
		names, rest = append(names, Bytes{Data: untilNUL(rest[nameField:length])}), rest[length:]
	}
	if entries.State == Cut {
		names = append(names, Bytes{State: Omitted})
	}
	return names
}
