package decode

import (
	"slices"

	"github.com/cilium/ebpf/btf"
)

// maxBuffers is how many of a call's iovecs are shown.
const maxBuffers = 4

// received returns the peeks of what a call has scattered over buffers, or has listed of a directory. guard leaves them out if it has failed.
func (s syscallArguments) received(member btf.Member, result uint32, guard []Op) (peeks []btf.Member) {
	const iovecSize, lengthField, vectorField, msgTrunc = 16, 8, 16, 0x20
	toVector := slices.Concat(guard, []Op{count(result, 8), when(opUnless, 0), load(member.Offset.Bytes())})
	switch {
	case hasWord("getdents getdents64", s.name) && member.Name == "dirent":
		layout := map[string]role{"getdents": roleEntries, "getdents64": roleEntries64}[s.name]
		return []btf.Member{peekMember(layout, member.Name, &btf.Void{}, append(toVector, s.text(0))...)}
	case hasWord("readv preadv preadv2 process_vm_readv", s.name) && hasWord("vec lvec", member.Name):
	case s.name == "recvmsg" && member.Name == "msg": // with MSG_TRUNC the result can be more than the buffers hold
		flags, _ := s.offset("flags")
		toVector = slices.Concat([]Op{count(flags, 4), {Code: opMask, Size: msgTrunc}, when(opWhen, 0)}, toVector, []Op{load(vectorField)})
	default:
		return nil
	}
	for at := uint32(0); at < maxBuffers*iovecSize; at += iovecSize {
		buffer := []Op{{Code: opLeast, Other: int32(at + lengthField)}, load(at), s.text(0)}
		peeks = append(peeks, peekMember(roleBuffer, member.Name, &btf.Void{}, slices.Concat(toVector, buffer)...))
		toVector = append(toVector, Op{Code: opLess, Other: int32(at + lengthField)})
	}
	return append(peeks, peekMember(roleBuffer, member.Name, byteType(), append(toVector, read(0, 1))...))
}

// Received returns the buffers that a system call has filled through a member, or the names of a directory. If there are more, the last is Omitted.
func (v Value) Received(member string) (texts []Bytes) {
	for i := range v.Type.peeks {
		p := &v.Type.peeks[i]
		if p.role != roleBuffer && p.role != roleEntries && p.role != roleEntries64 || p.label != member {
			continue
		}
		switch _, content := v.peek(p); {
		case content.State == Omitted:
		case p.role != roleBuffer:
			return entryNames(content, p.role == roleEntries64)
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
