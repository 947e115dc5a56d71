package decode

import (
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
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

// is leaves a peek out unless an int among the arguments has a value.
func (s syscallArguments) is(name string, value uint64) []Op {
	offset, _ := s.offset(name)
	return []Op{count(offset, 4), when(opWhen, value)}
}

// peeks returns those of what the call has filled in, and of what its numbers stand for.
func (s syscallArguments) peeks() (peeks []btf.Member, err error) {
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
		peeks = append(peeks, more...)
	}
	return peeks, nil
}

func isDescriptor(call, argument string) bool {
	return hasWord("fd dfd olddfd newdfd oldfd epfd fd_in fd_out in_fd out_fd", argument) || argument == "fildes" && call == "dup" ||
		argument == "ret" && hasWord("open openat openat2 creat dup dup2 dup3 accept accept4", call)
}

// descriptor peeks at the socket of a descriptor or, if it has none, at its path.
func (s syscallArguments) descriptor(member btf.Member) (peeks []btf.Member, err error) {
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
	toFile := slices.Concat([]Op{count(member.Offset.Bytes(), 4), {Code: opTask}}, toTable,
		[]Op{{Code: opIndex, Other: int32(table.Offset.Bytes()), Size: length.Offset.Bytes()}})
	const typeShift, typeBits, socket = 12, 0xf, 0xc
	isSocket := slices.Concat(toFile, toMode, []Op{
		{Code: opCount, Width: 2, Size: 1, Other: int32(mode.Offset.Bytes())}, {Code: opMask, Width: typeShift, Size: typeBits}, when(opWhen, socket),
	})
	for _, way := range []struct {
		condition []Op
		path      string
	}{{isSocket, "private_data->(socket)sk->__sk_common"}, {nil, "f_path"}} {
		if ops, end, found := s.follow(file, way.path); found {
			bound, err := s.member(end.Type, origin{}, context{out: true, kernel: true, brief: true})
			if err != nil {
				return nil, err
			}
			size, _ := btf.Sizeof(bound)
			quiet := read(end.Offset.Bytes(), size)
			quiet.Width = 1
			peeks = append(peeks, peekMember(roleAbout, member.Name, bound, slices.Concat(way.condition, toFile, ops, []Op{quiet})...))
		}
	}
	return peeks, nil
}

func styledInt(style string) btf.Type {
	return note(&btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}, noteStyle, style)
}

// optionNames names a socket option by its level.
func (s syscallArguments) optionNames(member btf.Member) (peeks []btf.Member) {
	for _, level := range optionLevels {
		ops := append(s.is("level", level.number), read(member.Offset.Bytes(), 4))
		peeks = append(peeks, peekMember(roleAbout, member.Name, styledInt(level.style), ops...))
	}
	return peeks
}

// filled peeks at what an argument points to, if the call has succeeded and has filled that in.
func (s syscallArguments) filled(member btf.Member, result uint32) ([]btf.Member, error) {
	pointer, isPointer := btf.As[*btf.Pointer](member.Type)
	if !isPointer {
		return nil, nil
	}
	at := member.Offset.Bytes()
	guard := []Op{count(result, 8), {Code: opMask, Width: 63, Size: 1}, when(opWhen, 0), count(at, 8), when(opUnless, 0)}
	if received := s.received(member, result, guard); received != nil {
		return received, nil
	}
	peek := func(t btf.Type, ops ...Op) btf.Member {
		return peekMember(roleFilled, member.Name, t, slices.Concat(guard, ops)...)
	}
	// counting reads the int that another argument points to.
	counting := func(name string) []Op {
		offset, _ := s.offset(name)
		return []Op{load(offset), {Code: opCount, Width: 4, Size: 1}, {Code: opSkip, Size: 1}}
	}
	bytes := func(t btf.Type, most int, length ...Op) []btf.Member {
		all := read(0, most)
		all.Offset = 1
		return []btf.Member{peek(t, slices.Concat(length, []Op{load(at), all})...)}
	}
	inner := s.context.inner()
	inner.depth = max(inner.depth-1, 0)
	switch is := func(calls, arguments string) bool { return hasWord(calls, s.name) && hasWord(arguments, member.Name) }; {
	case is("getcwd", "buf"):
		return []btf.Member{peekMember(roleFilled, member.Name, noteNumbers(voidPointer(), noteString, s.limits.String), append(guard, read(at, 8))...)}, nil
	case is("recvfrom", "ubuf"): // with MSG_TRUNC the result can be more than the buffer holds
		flags, _ := s.offset("flags")
		return bytes(&btf.Void{}, s.limits.String, count(flags, 4), Op{Code: opMask, Size: 0x20}, when(opWhen, 0), count(result, 8)), nil
	case is("read pread64 readlink readlinkat getrandom getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr", "buf ubuf value list"):
		return bytes(&btf.Void{}, s.limits.String, count(result, 8)), nil
	case is("pipe pipe2 socketpair", "fildes usockvec"):
		return []btf.Member{peek(arrayOf(styledInt(styleFD), 2), load(at), read(0, 8))}, nil
	case is("wait4", "stat_addr"):
		return []btf.Member{peek(styledInt(styleStatus), count(result, 8), when(opUnless, 0), load(at), read(0, 4))}, nil
	case is("getsockopt", "optval"):
		const socketLevel, pendingError = 1, 4
		anInt := append(counting("optlen"), when(opWhen, 4), load(at), read(0, 4))
		return append([]btf.Member{
			peek(styledInt(styleErrno), slices.Concat(s.is("level", socketLevel), s.is("optname", pendingError), anInt)...),
			peek(&btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}, anInt...),
		}, bytes(&btf.Void{}, s.limits.String, counting("optlen")...)...), nil
	case is("epoll_wait epoll_pwait epoll_pwait2", "events"):
		size, _ := btf.Sizeof(pointer.Target)
		bound, err := s.bind(pointer.Target, inner)
		all := read(0, maxItems*size)
		all.Offset = uint16(size)
		return []btf.Member{peek(arrayOf(bound, maxItems), count(result, 8), load(at), all)}, err
	case !isUnfilled(s.name, member.Name) || hasWord(neverWhole, s.name):
		return nil, nil
	}
	bound, err := s.member(pointer.Target, origin{owner: s.name, member: member.Name}, inner)
	size, _ := btf.Sizeof(bound)
	switch length := slices.IndexFunc(s.members, func(m btf.Member) bool { return strings.HasSuffix(m.Name, "len") }); {
	case err != nil || size <= 1:
		return nil, err
	case strings.HasPrefix(pointer.Target.TypeName(), "sockaddr") && length >= 0:
		return bytes(bound, longestAddress, counting(s.members[length].Name)...), nil
	case s.name == "wait4":
		guard = append(guard, count(result, 8), when(opUnless, 0))
	}
	return []btf.Member{peek(bound, load(at), read(0, size))}, nil
}

// neverWhole lists the calls in unfilled that, when they succeed, have not filled in just one value of the argument's type.
const neverWhole = "getdents getdents64 nanosleep clock_nanosleep getgroups capget get_mempolicy move_pages io_getevents io_pgetevents io_cancel msgrcv " +
	"lsm_get_self_attr lsm_list_modules clone set_tid_address futex rseq shmat shmdt getcpu listmount"
