package decode

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/words"
)

// maxSummaryFields is more members than fit in a line, since many are zero.
const maxSummaryFields = 16

// SummaryFields picks, among bound members, those that say most of their struct, the best first. It takes apart
// the anonymous ones, and leaves out locks, lists, padding and a union's other aliases.
func SummaryFields(members []btf.Member) (telling []btf.Member) {
	telling = slices.DeleteFunc(ctypes.Flatten(members, 0), func(m btf.Member) bool { return rank(m) < 0 })
	slices.SortStableFunc(telling, func(a, b btf.Member) int { return rank(a) - rank(b) })
	return telling[:min(len(telling), maxSummaryFields)]
}

// rank is lower for a member that tells more, and negative for one that tells nothing.
func rank(m btf.Member) int {
	fields := strings.FieldsFunc(strings.ToLower(m.Name), func(r rune) bool { return r == '_' })
	named := func(among string) bool {
		return slices.ContainsFunc(fields, func(word string) bool { return words.Has(among, strings.TrimRight(word, "0123456789")) })
	}
	var v typetag.Verb
	if typedef, noted := m.Type.(*btf.Typedef); noted {
		v, _ = typetag.ParseBound(typedef.Name)
	}
	t := btf.UnderlyingType(m.Type)
	_, isComposite := t.(*btf.Struct)
	size, _ := btf.Sizeof(t)
	switch {
	case size == 0 || named("lock mutex sem rwsem pad padding reserved unused vptr") || strings.HasPrefix(m.Name, "_vptr"):
		return -1
	case isComposite && v != typetag.AsKnown && words.AnyIn(t.TypeName(), "spinlock mutex Mutex semaphore list_ llist rb_ callback_head wait_queue completion seqcount lockref timer"):
		return -1
	case v == typetag.AsString, v == typetag.AsKnown, isText(t):
		return 0
	case named("name id pid type kind state status mode size len length count error err result nr index") && (!isComposite || v == typetag.AsBare):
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
		if v == typetag.AsBare || slices.ContainsFunc(t.Members, func(m btf.Member) bool { return m.Name == "@" }) {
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
	return isArray && ctypes.IsChar(array.Type) || slices.ContainsFunc(ctypes.Members(t), func(m btf.Member) bool {
		return m.Name == "@" && strings.HasPrefix(m.Type.TypeName(), "@peek "+string(typetag.RoleText))
	})
}
