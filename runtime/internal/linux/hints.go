package linux

import (
	"runtime"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/internal/words"
)

// BTF knows nothing of #define, so what an integer means is told from its name
// and from the name of its struct, function or tracepoint.

// Source is where a value was read, which decides its style.
type Source struct {
	Owner, Member string
	Kernel        bool
	// Syscall is set on a system call's own arguments and result.
	Syscall bool
}

// hint gives a style to the members with one of some names. Without owners it holds for all.
type hint struct {
	owners, members, style string
}

// The bits of open's flags differ between CPUs, and a recording can be read on another.
const styleOpenHere = styleOpen + "-" + runtime.GOARCH

var hints = []hint{
	{"creat open openat openat2 open_by_handle_at mq_open do_sys_open filp_open dentry_open file_open_name file_open_root open_how", "flags oflag", styleOpenHere},
	{"file open_flags", "f_flags open_flag", styleOpenHere},
	{"pipe2 dup3", "flags", styleDescriptor},
	{"mmap mmap_pgoff do_mmap vm_mmap vm_mmap_pgoff security_mmap_file", "flags flag", styleMmap},
	{"clone_args kernel_clone_args", "flags", styleClone},
	{"newfstatat statx fchownat fchmodat2 linkat utimensat execveat vfs_fstatat vfs_statx", "flags flag", styleAt},
	{"unlinkat", "flag", styleUnlink},
	{"access faccessat faccessat2 do_faccessat", "mode", styleAccess},
	{"open_how", "mode", styleMode},
	{"stat statx", "st_mode stx_mode", styleMode},
	{"socket socketpair sock_create __sock_create", "type", styleSocket},
	{"sock_common inet_sock_set_state tcp_set_state", "skc_state oldstate newstate state", styleTCP},
	{"fcntl do_fcntl", "cmd", styleFcntl},
	{"futex do_futex", "op", styleFutex},
	{"madvise do_madvise process_madvise", "behavior", styleAdvice},
	{"getrlimit setrlimit prlimit64 do_prlimit", "resource", styleResource},
	{"rt_sigprocmask sigprocmask", "how", styleSignalMask},
	{"wait4 waitid kernel_wait4", "options", styleWait},
	{"epoll_ctl do_epoll_ctl", "op", styleEpoll},
	{"sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg", "flags", styleMessage},
	{"ioctl", "cmd", styleIoctl},
	{"rseq", "sig", styleHex},
	{"getsockopt setsockopt", "level", styleLevel},
	{"pollfd epoll_event", "events revents", stylePoll},
	{"sched_process_exit", "status", StyleStatus},
	{"", "fd", StyleFD},
	{"", "which_clock", styleClock},
	{"", "dfd olddfd newdfd dirfd", styleDirectory},
	{"socket socketpair sock_create __sock_create sock_create_kern sock_create_lite security_socket_create", "family", styleFamily},
	{"", "signo si_signo exit_signal pdeath_signal", styleSignal},
	{"", "reqprot", styleProtection},
	{"", "clone_flags unshare_flags", styleClone},
	{"", "sa_family sin_family sin6_family sun_family ss_family skc_family", styleFamily},
	{"", "whence", styleWhence},
	{"", "gfp_flags gfp_mask", StyleGFP},
}

// guesses are hints for names that mean one thing in system calls, and not always that elsewhere.
var guesses = []hint{
	{"", "sig", styleSignal},
	{"", "prot", styleProtection},
	{"", "retval ret rc err error errno res result", styleResult},
}

var typedefStyles = map[string]string{"umode_t": styleMode, "mode_t": styleMode, "gfp_t": StyleGFP, "fmode_t": styleFileMode, "blk_status_t": styleBlockStatus, "errno_t": StyleErrno}

// StyleOf returns the name of the style for an integer, or "".
func StyleOf(t *btf.Int, typedefs []string, from Source) string {
	if t.Encoding == btf.Bool || t.Size > 8 {
		return ""
	}
	for _, name := range typedefs {
		if style := typedefStyles[name]; style != "" {
			return style
		}
	}
	if !from.Kernel || from.Member == "" {
		return ""
	}
	switch {
	case slices.Contains(typedefs, "dev_t") && t.Size == 4:
		return styleDevice
	case slices.Contains(typedefs, "__be32") && inetName().MatchString(from.Member):
		return styleInet
	case slices.Contains(typedefs, "__sum16") || slices.Contains(typedefs, "__be16") && (from.Member == "type" || strings.Contains(from.Member, "proto")):
		return styleHex
	case words.Has("ret retval", from.Member) && words.Has("mmap mremap brk shmat do_mmap vm_mmap_pgoff", from.Owner):
		return StyleAddress
	}
	certain := func(style string) string {
		if from.Syscall {
			return style
		}
		return Guessed + style
	}
	matches := func(h hint) bool {
		return strings.Contains(h.members, from.Member) && words.Has(h.members, from.Member) &&
			(h.owners == "" || words.Has(h.owners, from.Owner))
	}
	if i := slices.IndexFunc(hints, matches); i >= 0 {
		return hints[i].style
	}
	if from.Member == "sig" && words.AnyIn(from.Owner, "signal sig_ _sig kill") {
		return styleSignal
	}
	if i := slices.IndexFunc(guesses, matches); i >= 0 {
		return certain(guesses[i].style)
	}
	last := from.Member[strings.LastIndexByte(from.Member, '_')+1:]
	switch {
	case words.Has("flags mask magic", last):
		return styleHex
	case t.Size == 8 && t.Encoding != btf.Signed && (words.Has("addr address ip sp brk", last) || words.Has("call_site vm_start vm_end newsp tls", from.Member)):
		return certain(StyleAddress)
	case len(typedefs) == 0 && (t.Name == "unsigned long" || t.Name == "long unsigned int"):
		return StyleWord
	}
	return ""
}

var inetName = lazy.Regexp(`(^|_)([sd]addr|s_addr|ifa_(address|local|broadcast)|gw4)$`)

// IsGuard reports whether a typedef of the kernel puts a struct around a number only to keep C from doing sums with it.
func IsGuard(typedef string) bool {
	return words.Has("atomic_t atomic64_t refcount_t rcuref_t file_ref_t kuid_t kgid_t", typedef)
}

func IsBufferName(name string) bool {
	return strings.HasSuffix(name, "buf") || words.Has("buff buffer data bytes value optval", name)
}

func IsCountName(name string) bool {
	return strings.HasSuffix(name, "len") || strings.HasSuffix(name, "size") || words.Has("count cnt length n nbytes bufsiz", name)
}

// IsWriter reports whether a function's buffer is full on entry, whatever its type says.
func IsWriter(function string) bool {
	return strings.Contains(function, "write") || strings.Contains(function, "send") || strings.HasSuffix(function, "setsockopt")
}
