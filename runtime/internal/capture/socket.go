package capture

import (
	"maps"
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/printfmt"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// isSocket reports whether a struct starts with a sock_common, as tcp_sock does four levels down.
func isSocket(t btf.Type) bool { return socketCommon(t) != nil }

func socketCommon(t btf.Type) btf.Type {
	for range 8 {
		members := ctypes.Members(t)
		if len(members) == 0 {
			return nil
		}
		if btf.UnderlyingType(t).TypeName() == "sock_common" {
			return t
		}
		t = members[0].Type
	}
	return nil
}

// socketHealth returns the members that socketRemark needs, beside the common ones.
func socketHealth(t btf.Type) (members []btf.Member) {
	for btf.UnderlyingType(t).TypeName() != "sock" && len(ctypes.Members(t)) > 0 {
		t = ctypes.Members(t)[0].Type
	}
	for _, name := range []string{"sk_protocol", "sk_err"} {
		if member, found := ctypes.FindMember(t, name); found {
			members = append(members, member)
		}
	}
	return members
}

// socketOptions names the level and the option among a kernel function's bound arguments, and reads the value that is being set.
func (b *Binder) socketOptions(arguments []btf.Member, function string) []btf.Member {
	index := func(name string) int {
		return slices.IndexFunc(arguments, func(m btf.Member) bool { return m.Name == name })
	}
	offset := func(i int) uint32 { return arguments[i].Offset.Bytes() }
	if level, option := index("level"), index("optname"); level >= 0 && option >= 0 {
		names := map[uint64][]printfmt.Name{}
		for _, l := range linux.OptionLevels {
			names[l.Number] = namesOf(linux.StyleNamed(l.Style))
		}
		arguments[option].Type = withFormat(arguments[option].Type, printfmt.Depending(int(offset(level))-int(offset(option)), names))
		arguments[level].Type = typetag.Apply(btf.UnderlyingType(arguments[level].Type), typetag.AsStyle, linux.StyleLevelName)
	}
	value, length := index("optval"), index("optlen")
	if value < 0 || length < 0 || !linux.IsWriter(function) || btf.UnderlyingType(arguments[value].Type).TypeName() != linux.SocketPointer {
		return arguments
	}
	all := read(0, b.limits.String)
	all.Offset = 1
	anInt := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	return append(arguments,
		typetag.Indirect(typetag.RoleFilled, "optval", anInt, count(offset(length), 4), when(wire.OpWhen, 4), load(offset(value)), read(0, 4)),
		typetag.Indirect(typetag.RoleFilled, "optval", &btf.Void{}, count(offset(length), 4), load(offset(value)), all))
}

func namesOf(s *decode.Style) (names []printfmt.Name) {
	for _, value := range slices.Sorted(maps.Keys(s.Choices)) {
		names = append(names, printfmt.Name{Value: uint64(value), Text: s.Choices[value]})
	}
	return names
}
