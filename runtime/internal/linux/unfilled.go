package linux

import (
	"slices"

	"github.com/ktrace/ktrace/internal/words"
)

// Nothing in a prototype says that a pointer leads to room for a result. On
// entry such room holds rubbish, which must not be shown as if it were data.

type unfilledArguments struct{ calls, arguments string }

// unfilled lists those arguments of system calls, those that a call often leaves unset, and those of which only the address matters.
var unfilled = []unfilledArguments{
	{"accept accept4", "upeer_sockaddr"},
	{"getpeername getsockname", "usockaddr"},
	{"recvfrom", "addr"},
	{"getsockopt", "optval"},
	{"socketpair pipe pipe2", "usockvec fildes"},
	{"newstat newlstat newfstat newfstatat statx statfs fstatfs ustat statmount listmount cachestat", "statbuf buffer buf ubuf mnt_ids cstat"},
	{"getdents getdents64", "dirent"},
	{"listxattr llistxattr flistxattr", "list"},
	{"clock_gettime clock_getres gettimeofday time times sched_rr_get_interval", "tp tv tz tloc tbuf interval"},
	{"nanosleep clock_nanosleep", "rmtp"},
	{"getitimer timer_gettime", "value setting"},
	{"setitimer timer_create timer_settime timerfd_gettime timerfd_settime", "ovalue created_timer_id old_setting otmr"},
	{"rt_sigaction rt_sigprocmask rt_sigpending sigaltstack rt_sigtimedwait", "oact oset uset uoss uinfo"},
	{"wait4 waitid getrusage", "stat_addr infop ru"},
	{"getrlimit prlimit64", "rlim old_rlim"},
	{"getresuid getresgid getgroups capget", "ruidp euidp suidp rgidp egidp sgidp grouplist dataptr"},
	{"sched_getaffinity sched_getattr sched_getparam getcpu", "user_mask_ptr uattr param cpup nodep unused"},
	{"get_mempolicy get_robust_list move_pages", "policy nmask head_ptr len_ptr status"},
	{"epoll_wait epoll_pwait epoll_pwait2 io_getevents io_pgetevents io_cancel", "events result"},
	{"mq_timedreceive mq_getsetattr msgrcv", "u_msg_ptr u_msg_prio u_omqstat msgp"},
	{"newuname sysinfo", "name info"},
	{"lsm_get_self_attr lsm_list_modules", "ctx ids"},
	{"clone set_tid_address", "parent_tidptr child_tidptr tidptr"},
	{"futex", "uaddr utime uaddr2"},
	{"rseq", "rseq"}, // the kernel's struct is longer than a program's
	{"shmat shmdt", "shmaddr"},
}

func IsUnfilled(call, argument string) bool {
	return slices.ContainsFunc(unfilled, func(u unfilledArguments) bool { return words.Has(u.calls, call) && words.Has(u.arguments, argument) })
}

// NeverWhole lists the calls in unfilled that, when they succeed, have not filled in just one value of the argument's type.
const NeverWhole = "getdents getdents64 nanosleep clock_nanosleep getgroups capget get_mempolicy move_pages io_getevents io_pgetevents io_cancel msgrcv " +
	"lsm_get_self_attr lsm_list_modules clone set_tid_address futex rseq shmat shmdt getcpu listmount"
