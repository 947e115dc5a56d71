package capture

import (
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/words"
)

// maxBuffers is how many of a call's iovecs are shown.
const maxBuffers = 4

// received returns the indirect captures of what a call has scattered over buffers, or has listed of a directory. guard leaves them out if it has failed.
func (s syscallArguments) received(member btf.Member, result uint32, guard []wire.Op) (indirects []btf.Member) {
	const iovecSize, lengthField, vectorField, msgTrunc = 16, 8, 16, 0x20
	toVector := slices.Concat(guard, []wire.Op{count(result, 8), when(wire.OpUnless, 0), load(member.Offset.Bytes())})
	switch {
	case words.Has("getdents getdents64", s.name) && member.Name == "dirent":
		layout := map[string]typetag.Role{"getdents": typetag.RoleEntries, "getdents64": typetag.RoleEntries64}[s.name]
		return []btf.Member{typetag.Indirect(layout, member.Name, &btf.Void{}, append(toVector, s.text(0))...)}
	case words.Has("readv preadv preadv2 process_vm_readv", s.name) && words.Has("vec lvec", member.Name):
	case s.name == "recvmsg" && member.Name == "msg": // with MSG_TRUNC the result can be more than the buffers hold
		flags, _ := s.offset("flags")
		toVector = slices.Concat([]wire.Op{count(flags, 4), {Code: wire.OpMask, Size: msgTrunc}, when(wire.OpWhen, 0)}, toVector, []wire.Op{load(vectorField)})
	default:
		return nil
	}
	for at := uint32(0); at < maxBuffers*iovecSize; at += iovecSize {
		buffer := []wire.Op{{Code: wire.OpLeast, Other: int32(at + lengthField)}, load(at), s.text(0)}
		indirects = append(indirects, typetag.Indirect(typetag.RoleBuffer, member.Name, &btf.Void{}, slices.Concat(toVector, buffer)...))
		toVector = append(toVector, wire.Op{Code: wire.OpLess, Other: int32(at + lengthField)})
	}
	return append(indirects, typetag.Indirect(typetag.RoleBuffer, member.Name, byteType(), append(toVector, read(0, 1))...))
}
