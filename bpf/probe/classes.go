package probe

import (
	"slices"
	"strings"
)

// syscallClasses has strace's commonest classes, with the names that tracepoints give the calls.
var syscallClasses = map[string]string{
	"%file": "access chdir chmod chown chroot creat execve execveat faccessat faccessat2 fchmodat fchownat getcwd getxattr inotify_add_watch lchown " +
		"lgetxattr link linkat listxattr llistxattr lremovexattr lsetxattr mkdir mkdirat mknod mknodat mount newfstatat newlstat newstat open openat openat2 " +
		"pivot_root readlink readlinkat removexattr rename renameat renameat2 rmdir setxattr statfs statx symlink symlinkat truncate umount unlink unlinkat " +
		"utime utimensat utimes",
	"%network": "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendfile64 sendmmsg sendmsg sendto " +
		"setsockopt shutdown socket socketpair",
	"%process": "clone clone3 execve execveat exit exit_group fork kill pidfd_send_signal tgkill tkill vfork wait4 waitid",
	"%signal":  "kill pause rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack signalfd signalfd4 tgkill tkill",
	"%memory":  "brk madvise mincore mlock mlockall mmap mprotect mremap msync munlock munlockall munmap shmat shmdt",
	"%desc": "close close_range dup dup2 dup3 epoll_create1 epoll_ctl epoll_pwait epoll_wait fchmod fchown fcntl fdatasync flock fsync ftruncate getdents64 ioctl " +
		"lseek newfstat open openat openat2 pipe pipe2 poll ppoll pread64 preadv pselect6 pwrite64 pwritev read readv select write writev",
}

// withClasses replaces each class among names of system calls by those of its calls that this CPU has.
func withClasses(names []string, areSyscalls bool) (all []string) {
	for _, name := range names {
		if class := syscallClasses[strings.TrimSpace(name)]; class != "" && areSyscalls {
			all = append(all, slices.DeleteFunc(strings.Fields(class), func(call string) bool {
				_, known := SyscallOfEvent(call)
				return !known
			})...)
		} else {
			all = append(all, name)
		}
	}
	return all
}
