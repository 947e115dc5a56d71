package capture

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// syscallArguments are those of a system call, which at its exit start with its result.
type syscallArguments struct {
	*Binder
	name    string
	members []btf.Member
	context context
}

func (s syscallArguments) offset(name string) (uint32, bool) {
	i := slices.IndexFunc(s.members, func(m btf.Member) bool { return m.Name == name })
	if i < 0 {
		return 0, false
	}
	return s.members[i].Offset.Bytes(), true
}

// is leaves an indirect capture out unless an int among the arguments has a value.
func (s syscallArguments) is(name string, value uint64) []wire.Op {
	offset, _ := s.offset(name)
	return []wire.Op{count(offset, 4), when(wire.OpWhen, value)}
}

// indirects returns those of what the call has filled in, and of what its numbers stand for.
func (s syscallArguments) indirects() (indirects []btf.Member, err error) {
	result, returned := s.offset("ret")
	for _, member := range s.members {
		var more []btf.Member
		switch {
		case s.context.brief && isDescriptor(s.name, member.Name):
			more, err = s.descriptor(member)
		case s.context.brief && member.Name == "optname":
			more = s.optionNames(member)
		case returned:
			more, err = s.filled(member, result)
		}
		if err != nil {
			return nil, err
		}
		indirects = append(indirects, more...)
	}
	return indirects, nil
}

func isDescriptor(call, argument string) bool {
	return words.Has("fd dfd olddfd newdfd oldfd epfd fd_in fd_out in_fd out_fd", argument) || argument == "fildes" && call == "dup" ||
		argument == "ret" && words.Has("open openat openat2 creat dup dup2 dup3 accept accept4", call)
}

// descriptor captures the socket of a descriptor or, if it has none, at its path.
func (s syscallArguments) descriptor(member btf.Member) (indirects []btf.Member, err error) {
	if s.kernel == nil {
		return nil, nil
	}
	task, _ := s.kernel.Type("struct", "task_struct")
	file, _ := s.kernel.Type("struct", "file")
	toTable, table, found := s.follow(task, "files->fdt->fd")
	_, length, hasLength := s.follow(task, "files->fdt->max_fds")
	toMode, mode, hasMode := s.follow(file, "f_inode->i_mode")
	if !found || !hasLength || !hasMode {
		return nil, nil
	}
	toFile := slices.Concat([]wire.Op{count(member.Offset.Bytes(), 4), {Code: wire.OpTask}}, toTable,
		[]wire.Op{{Code: wire.OpIndex, Other: int32(table.Offset.Bytes()), Size: length.Offset.Bytes()}})
	const typeShift, typeBits, socket = 12, 0xf, 0xc
	isSocket := slices.Concat(toFile, toMode, []wire.Op{
		{Code: wire.OpCount, Width: 2, Size: 1, Other: int32(mode.Offset.Bytes())}, {Code: wire.OpMask, Width: typeShift, Size: typeBits}, when(wire.OpWhen, socket),
	})
	for _, way := range []struct {
		condition []wire.Op
		path      string
	}{{isSocket, "private_data->(socket)sk->__sk_common"}, {nil, "f_path"}} {
		if ops, end, found := s.follow(file, way.path); found {
			bound, err := s.member(end.Type, linux.Source{}, context{out: true, kernel: true, brief: true})
			if err != nil {
				return nil, err
			}
			size, _ := btf.Sizeof(bound)
			quiet := read(end.Offset.Bytes(), size)
			quiet.Width = 1
			indirects = append(indirects, typetag.Indirect(typetag.RoleAbout, member.Name, bound, slices.Concat(way.condition, toFile, ops, []wire.Op{quiet})...))
		}
	}
	return indirects, nil
}

func styledInt(style string) btf.Type {
	return typetag.Apply(&btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}, typetag.AsStyle, style)
}

// optionNames names a socket option by its level.
func (s syscallArguments) optionNames(member btf.Member) (indirects []btf.Member) {
	for _, level := range linux.OptionLevels {
		ops := append(s.is("level", level.Number), read(member.Offset.Bytes(), 4))
		indirects = append(indirects, typetag.Indirect(typetag.RoleAbout, member.Name, styledInt(level.Style), ops...))
	}
	return indirects
}

// filled captures what an argument points to, if the call has succeeded and has filled that in.
func (s syscallArguments) filled(member btf.Member, result uint32) ([]btf.Member, error) {
	pointer, isPointer := btf.As[*btf.Pointer](member.Type)
	if !isPointer {
		return nil, nil
	}
	at := member.Offset.Bytes()
	guard := []wire.Op{count(result, 8), {Code: wire.OpMask, Width: 63, Size: 1}, when(wire.OpWhen, 0), count(at, 8), when(wire.OpUnless, 0)}
	if received := s.received(member, result, guard); received != nil {
		return received, nil
	}
	indirect := func(t btf.Type, ops ...wire.Op) btf.Member {
		return typetag.Indirect(typetag.RoleFilled, member.Name, t, slices.Concat(guard, ops)...)
	}
	// counting reads the int that another argument points to.
	counting := func(name string) []wire.Op {
		offset, _ := s.offset(name)
		return []wire.Op{load(offset), {Code: wire.OpCount, Width: 4, Size: 1}, {Code: wire.OpSkip, Size: 1}}
	}
	bytes := func(t btf.Type, most int, length ...wire.Op) []btf.Member {
		all := read(0, most)
		all.Offset = 1
		return []btf.Member{indirect(t, slices.Concat(length, []wire.Op{load(at), all})...)}
	}
	inner := s.context.inner()
	inner.depth = max(inner.depth-1, 0)
	switch is := func(calls, arguments string) bool {
		return words.Has(calls, s.name) && words.Has(arguments, member.Name)
	}; {
	case is("getcwd", "buf"):
		return []btf.Member{typetag.Indirect(typetag.RoleFilled, member.Name, typetag.ApplyNumbers(voidPointer(), typetag.AsString, s.limits.String), append(guard, read(at, 8))...)}, nil
	case is("recvfrom", "ubuf"): // with MSG_TRUNC the result can be more than the buffer holds
		flags, _ := s.offset("flags")
		return bytes(&btf.Void{}, s.limits.String, count(flags, 4), wire.Op{Code: wire.OpMask, Size: 0x20}, when(wire.OpWhen, 0), count(result, 8)), nil
	case is("read pread64 readlink readlinkat getrandom getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr", "buf ubuf value list"):
		return bytes(&btf.Void{}, s.limits.String, count(result, 8)), nil
	case is("pipe pipe2 socketpair", "fildes usockvec"):
		return []btf.Member{indirect(arrayOf(styledInt(linux.StyleFD), 2), load(at), read(0, 8))}, nil
	case is("wait4", "stat_addr"):
		return []btf.Member{indirect(styledInt(linux.StyleStatus), count(result, 8), when(wire.OpUnless, 0), load(at), read(0, 4))}, nil
	case is("getsockopt", "optval"):
		const socketLevel, pendingError = 1, 4
		anInt := append(counting("optlen"), when(wire.OpWhen, 4), load(at), read(0, 4))
		return append([]btf.Member{
			indirect(styledInt(linux.StyleErrno), slices.Concat(s.is("level", socketLevel), s.is("optname", pendingError), anInt)...),
			indirect(&btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}, anInt...),
		}, bytes(&btf.Void{}, s.limits.String, counting("optlen")...)...), nil
	case is("epoll_wait epoll_pwait epoll_pwait2", "events"):
		size, _ := btf.Sizeof(pointer.Target)
		bound, err := s.bind(pointer.Target, inner)
		all := read(0, maxItems*size)
		all.Offset = uint16(size)
		return []btf.Member{indirect(arrayOf(bound, maxItems), count(result, 8), load(at), all)}, err
	case !linux.IsUnfilled(s.name, member.Name) || words.Has(linux.NeverWhole, s.name):
		return nil, nil
	}
	bound, err := s.member(pointer.Target, linux.Source{Owner: s.name, Member: member.Name}, inner)
	size, _ := btf.Sizeof(bound)
	switch length := slices.IndexFunc(s.members, func(m btf.Member) bool { return strings.HasSuffix(m.Name, "len") }); {
	case err != nil || size <= 1:
		return nil, err
	case strings.HasPrefix(pointer.Target.TypeName(), "sockaddr") && length >= 0:
		return bytes(bound, linux.LongestAddress, counting(s.members[length].Name)...), nil
	case s.name == "wait4":
		guard = append(guard, count(result, 8), when(wire.OpUnless, 0))
	}
	return []btf.Member{indirect(bound, load(at), read(0, size))}, nil
}

// CallPlan returns the plan of a system call's arguments as its registers hold them, a word each. It follows no pointer.
func CallPlan(call string, arguments []btf.Member) (*decode.Plan, error) {
	b := NewBinder(&object.Object{}, nil, Limits{})
	registers := &btf.Struct{Size: uint32(8 * len(arguments))}
	for i, argument := range arguments {
		bound, err := b.member(argument.Type, linux.Source{Owner: call, Member: argument.Name, Kernel: true, Syscall: true}, context{out: true, kernel: true, overlaid: true})
		if err != nil {
			return nil, err
		}
		registers.Members = append(registers.Members, btf.Member{Name: argument.Name, Type: bound, Offset: btf.Bits(64 * i)})
	}
	return b.planner.Plan(registers)
}
