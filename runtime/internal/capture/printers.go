package capture

import (
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// knownAs returns the meaning of a struct, or "".
func knownAs(t *btf.Struct, c context) string {
	switch r := linux.RowOf(t.Name); {
	case r != nil && r.Anywhere && (c.out || t.Name == "time.Time"):
		return linux.KnownRow
	case !c.out:
		return ""
	case words.Has("sockaddr sockaddr_unsized sockaddr_in sockaddr_in6 sockaddr_un sockaddr_storage __kernel_sockaddr_storage", t.Name):
		return linux.KnownAddress
	case t.Name == linux.KnownInet6:
		return linux.KnownInet6
	case !c.kernel:
		return ""
	case t.Name == "task_struct" && (!c.brief || !c.indirects):
		return linux.KnownTask
	case r != nil:
		return linux.KnownRow
	case isSocket(t):
		return linux.KnownSocket
	case c.reads() && words.Has("file path dentry filename", t.Name):
		return t.Name
	}
	return ""
}

// isIdentified reports whether a struct's meaning tells it from the others of its kind, or it has no identity to speak of.
func isIdentified(t *btf.Struct, c context) bool {
	known := knownAs(t, c)
	return known != "" && known != linux.KnownSocket && (!isRow(known) || !linux.RowOf(t.Name).Anonymous)
}

func isRow(known string) bool { return known == linux.KnownRow }

// carriesMeaning reports whether a member would only repeat the meaning of its owner.
func carriesMeaning(owner string, member btf.Member) bool {
	return owner == "file" && member.Name == "f_path" || member.Offset == 0 && strings.HasSuffix(owner, "sock")
}

// rowIndirects returns the indirect captures of a row's parts. Those that lie in the struct need one only if that is not read.
func (b *Binder) rowIndirects(t *btf.Struct, r *linux.Row, c context) (indirects []btf.Member, err error) {
	for name, paths := range r.EachPart {
		for _, path := range paths {
			ops, member, found := b.follow(t, path)
			if !found {
				continue
			}
			if _, isPointer := btf.As[*btf.Pointer](member.Type); len(ops) > 0 || c.brief || isPointer && strings.HasSuffix(path, "name") {
				if indirects, err = b.appendPart(indirects, name, member, ops, linux.Source{Owner: t.Name, Kernel: c.kernel}); err != nil {
					return nil, err
				}
			}
			break
		}
	}
	head, hasHead := ctypes.FindMember(t, "head")
	if offset, found := ctypes.FindMember(t, "network_header"); t.Name == "sk_buff" && hasHead && found {
		header := btf.Member{Type: arrayOf(byteType(), linux.PacketHeaderSize)}
		return b.appendPart(indirects, linux.PacketHeader, header, []wire.Op{count(offset.Offset.Bytes(), 2), load(head.Offset.Bytes()), {Code: wire.OpSkip}}, linux.Source{Kernel: true})
	}
	return indirects, nil
}

// follow returns the operations that lead along a path's pointers, and the member at its end.
func (b *Binder) follow(t btf.Type, path string) (ops []wire.Op, member btf.Member, found bool) {
	member.Type = t
	var cleared uint32
	for i, step := range strings.Split(path, "->") {
		if i > 0 {
			pointer, isPointer := btf.As[*btf.Pointer](member.Type)
			next := load(member.Offset.Bytes())
			next.Size = cleared
			ops, member = append(ops, next), btf.Member{}
			if name, rest, isCast := strings.Cut(strings.TrimPrefix(step, "("), ")"); isCast && b.kernel != nil {
				member.Type, _ = b.kernel.Type("struct", name)
				if step = rest; step == "" {
					return ops, member, member.Type != nil
				}
			} else if isPointer {
				member.Type = pointer.Target
			}
		}
		if cleared = 0; strings.HasSuffix(step, "&") {
			step, cleared = step[:len(step)-1], 1
		}
		for name := range strings.SplitSeq(step, ".") {
			inner, found := ctypes.FindMember(member.Type, name)
			if !found {
				return nil, member, false
			}
			inner.Offset += member.Offset
			member = inner
		}
	}
	return ops, member, true
}

// appendPart captures a struct that holds just the member, which may be a bitfield.
func (b *Binder) appendPart(indirects []btf.Member, name string, member btf.Member, ops []wire.Op, from linux.Source) ([]btf.Member, error) {
	from.Member = member.Name
	bound, err := b.member(member.Type, from, context{out: true, kernel: from.Kernel, indirects: !from.Kernel})
	size, _ := btf.Sizeof(bound)
	holder := &btf.Struct{Size: uint32(size), Members: []btf.Member{{Name: "part", Type: bound, Offset: member.Offset % 8, BitfieldSize: member.BitfieldSize}}}
	quiet := read(member.Offset.Bytes(), size)
	quiet.Width = 1
	return append(indirects, typetag.Indirect(typetag.RolePart, name, holder, append(ops, quiet)...)), err
}
