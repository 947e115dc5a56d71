package decode

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
)

// maxTelling is more members than fit in a line, since many are zero.
const maxTelling = 16

// tellingMembers picks, among bound members, those that say most of their struct, the best first. It takes apart
// the anonymous ones, and leaves out locks, lists, padding and a union's other aliases.
func tellingMembers(members []btf.Member, weight int) (telling []btf.Member) {
	if weight > maxSize/16 { // see planner.structure
		return nil
	}
	telling = slices.DeleteFunc(flattened(members, 0), func(m btf.Member) bool { return rank(m) < 0 })
	slices.SortStableFunc(telling, func(a, b btf.Member) int { return rank(a) - rank(b) })
	return telling[:min(len(telling), maxTelling)]
}

func flattened(members []btf.Member, offset btf.Bits) (flat []btf.Member) {
	for _, member := range members {
		member.Offset += offset
		switch t := btf.UnderlyingType(member.Type).(type) {
		case *btf.Union:
			if member.Name == "" {
				flat = append(flat, flattened(t.Members[:min(len(t.Members), 1)], member.Offset)...)
				continue
			}
		case *btf.Struct:
			if member.Name == "" {
				flat = append(flat, flattened(t.Members, member.Offset)...)
				continue
			}
		}
		if member.Name != "" && member.Name != "@" {
			flat = append(flat, member)
		}
	}
	return flat
}

func containsAny(text, parts string) bool {
	return slices.ContainsFunc(strings.Fields(parts), func(part string) bool { return strings.Contains(text, part) })
}

// rank is lower for a member that tells more, and negative for one that tells nothing.
func rank(m btf.Member) int {
	words := strings.FieldsFunc(strings.ToLower(m.Name), func(r rune) bool { return r == '_' })
	named := func(among string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return hasWord(among, strings.TrimRight(word, "0123456789")) })
	}
	var v verb
	if typedef, noted := m.Type.(*btf.Typedef); noted {
		v, _ = parseNote(typedef.Name)
	}
	t := btf.UnderlyingType(m.Type)
	_, isComposite := t.(*btf.Struct)
	size, _ := btf.Sizeof(t)
	switch {
	case size == 0 || named("lock mutex sem rwsem pad padding reserved unused vptr") || strings.HasPrefix(m.Name, "_vptr"):
		return -1
	case isComposite && v != noteKnown && containsAny(t.TypeName(), "spinlock mutex Mutex semaphore list_ llist rb_ callback_head wait_queue completion seqcount lockref timer"):
		return -1
	case v == noteString, v == noteKnown, isText(t):
		return 0
	case named("name id pid type kind state status mode size len length count error err result nr index") && (!isComposite || v == noteBare):
		if _, isPointer := t.(*btf.Pointer); !isPointer {
			return 1
		}
	}
	switch t := t.(type) {
	case *btf.Enum:
		return 1
	case *btf.Int, *btf.Float:
		return 2
	case *btf.Struct:
		if v == noteBare || slices.ContainsFunc(t.Members, func(m btf.Member) bool { return m.Name == "@" }) {
			return 2
		}
		return 4
	case *btf.Pointer:
		if _, isVoid := t.Target.(*btf.Void); !isVoid {
			return 3
		}
	}
	return 5
}

func isText(t btf.Type) bool {
	array, isArray := t.(*btf.Array)
	return isArray && object.IsChar(array.Type) || slices.ContainsFunc(object.Members(t), func(m btf.Member) bool {
		return m.Name == "@" && strings.HasPrefix(m.Type.TypeName(), "@peek "+string(roleText))
	})
}

// briefMembers returns what a brief view needs of a struct's bound members, and whether that leaves any out.
func briefMembers(members []btf.Member, known string) (kept []btf.Member, partial bool) {
	all := flattened(members, 0)
	kept = tellingMembers(members, 0)
	for _, member := range all {
		needed := known != "" && hasWord("f_path dentry mnt name d_inode", member.Name)
		if needed && !slices.ContainsFunc(kept, func(m btf.Member) bool { return m.Name == member.Name }) {
			kept = append(kept, member)
		}
	}
	slices.SortStableFunc(kept, func(a, b btf.Member) int { return int(a.Offset) - int(b.Offset) })
	return kept, len(kept) < len(all)
}

// usedSize returns how many of a struct's bytes its bound members reach, but at least a word.
func usedSize(size uint32, members []btf.Member) (used uint32) {
	for _, member := range members {
		if n, _ := btf.Sizeof(member.Type); member.Name != "@" {
			used = max(used, member.Offset.Bytes()+uint32(n))
		}
	}
	return min(max(used, 8), size)
}
