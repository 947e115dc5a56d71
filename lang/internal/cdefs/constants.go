package cdefs

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/machine"
)

// isKernelHeader goes by the top folders of the kernel's include tree. The C library has a net/ too.
func isKernelHeader(path string) bool {
	folder, _, nested := strings.Cut(path, "/")
	kernel := strings.Fields("linux net asm asm-generic uapi acpi crypto drm generated kvm media rdma scsi sound target trace vdso xen")
	library := strings.Fields("net/if.h net/if_arp.h net/ethernet.h net/route.h")
	return path == "vmlinux.h" || nested && slices.Contains(kernel, folder) && !slices.Contains(library, path)
}

func kernelFunctionMacros() string {
	version := machine.Version()
	return fmt.Sprintf(`#define LINUX_VERSION_CODE %d
#define KERNEL_VERSION(a, b, c) (((a) << 16) + ((b) << 8) + ((c) > 255 ? 255 : (c)))
#define MAJOR(dev) ((dev) >> 20)
#define MINOR(dev) ((dev) & 0xfffff)
#define MKDEV(major, minor) ((major) << 20 | (minor))
#define S_ISREG(mode) (((mode) & S_IFMT) == S_IFREG)
#define S_ISDIR(mode) (((mode) & S_IFMT) == S_IFDIR)
#define S_ISLNK(mode) (((mode) & S_IFMT) == S_IFLNK)
#define S_ISSOCK(mode) (((mode) & S_IFMT) == S_IFSOCK)
`, version[0]<<16+version[1]<<8+min(version[2], 255))
}

// Constant returns one of the kernel's common constants that are macros, and so not in its BTF.
func Constant(name string) (int64, bool) {
	value, ok := constants()[name]
	return value, ok
}

var constants = sync.OnceValue(func() map[string]int64 {
	table := map[string]int64{
		"NULL": 0, "PATH_MAX": unix.PathMax, "NAME_MAX": unix.NAME_MAX, "TASK_COMM_LEN": 16, "IFNAMSIZ": unix.IFNAMSIZ,
		"MSEC_PER_SEC": 1e3, "USEC_PER_SEC": 1e6, "NSEC_PER_SEC": 1e9, "USEC_PER_MSEC": 1e3, "NSEC_PER_USEC": 1e3, "NSEC_PER_MSEC": 1e6,
		"MAX_ERRNO": 4095, "EWOULDBLOCK": int64(unix.EWOULDBLOCK), "EOPNOTSUPP": int64(unix.EOPNOTSUPP), "ENOTSUP": int64(unix.ENOTSUP), "EDEADLOCK": int64(unix.EDEADLOCK),
		"ERESTARTSYS": 512, "ERESTARTNOINTR": 513, "ERESTARTNOHAND": 514, "ENOIOCTLCMD": 515, "ERESTART_RESTARTBLOCK": 516, "EPROBE_DEFER": 517, "ENOTSUPP": 524, "EIOCBQUEUED": 529,

		"TASK_RUNNING": 0, "TASK_INTERRUPTIBLE": 1, "TASK_UNINTERRUPTIBLE": 2, "__TASK_STOPPED": 4, "__TASK_TRACED": 8, "EXIT_DEAD": 0x10, "EXIT_ZOMBIE": 0x20,
		"TASK_PARKED": 0x40, "TASK_DEAD": 0x80, "TASK_WAKEKILL": 0x100, "TASK_WAKING": 0x200, "TASK_NOLOAD": 0x400, "TASK_NEW": 0x800, "TASK_KILLABLE": 0x102, "TASK_IDLE": 0x402,
		"PF_IDLE": 0x2, "PF_EXITING": 0x4, "PF_WQ_WORKER": 0x20, "PF_KTHREAD": 0x200000,
		"MINORBITS": 20, "MINORMASK": 1<<20 - 1, "SECTOR_SHIFT": 9, "SECTOR_SIZE": 512, "REQ_OP_BITS": 8, "REQ_OP_MASK": 0xff,
		"FMODE_READ": 1, "FMODE_WRITE": 2, "MAY_EXEC": 1, "MAY_WRITE": 2, "MAY_READ": 4, "VM_READ": 1, "VM_WRITE": 2, "VM_EXEC": 4, "VM_SHARED": 8,
		"TCPHDR_FIN": 1, "TCPHDR_SYN": 2, "TCPHDR_RST": 4, "TCPHDR_PSH": 8, "TCPHDR_ACK": 0x10, "TCPHDR_URG": 0x20,

		"AF_UNSPEC": unix.AF_UNSPEC, "AF_UNIX": unix.AF_UNIX, "AF_LOCAL": unix.AF_LOCAL, "AF_INET": unix.AF_INET, "AF_INET6": unix.AF_INET6,
		"AF_NETLINK": unix.AF_NETLINK, "AF_PACKET": unix.AF_PACKET, "AF_VSOCK": unix.AF_VSOCK, "PF_UNIX": unix.AF_UNIX, "PF_INET": unix.AF_INET, "PF_INET6": unix.AF_INET6,
		"SOCK_NONBLOCK": unix.SOCK_NONBLOCK, "SOCK_CLOEXEC": unix.SOCK_CLOEXEC, "SOL_SOCKET": unix.SOL_SOCKET, "IPPROTO_ICMPV6": unix.IPPROTO_ICMPV6,
		"MSG_PEEK": unix.MSG_PEEK, "MSG_DONTWAIT": unix.MSG_DONTWAIT, "MSG_MORE": unix.MSG_MORE, "MSG_WAITALL": unix.MSG_WAITALL,
		"ETH_ALEN": 6, "ETH_HLEN": 14, "ETH_P_IP": unix.ETH_P_IP, "ETH_P_IPV6": unix.ETH_P_IPV6, "ETH_P_ARP": unix.ETH_P_ARP, "ETH_P_8021Q": unix.ETH_P_8021Q,

		"O_RDONLY": unix.O_RDONLY, "O_WRONLY": unix.O_WRONLY, "O_RDWR": unix.O_RDWR, "O_ACCMODE": unix.O_ACCMODE, "O_CREAT": unix.O_CREAT, "O_EXCL": unix.O_EXCL,
		"O_NOCTTY": unix.O_NOCTTY, "O_TRUNC": unix.O_TRUNC, "O_APPEND": unix.O_APPEND, "O_NONBLOCK": unix.O_NONBLOCK, "O_DSYNC": unix.O_DSYNC, "O_SYNC": unix.O_SYNC,
		"O_NOATIME": unix.O_NOATIME, "O_CLOEXEC": unix.O_CLOEXEC,
		"O_PATH": unix.O_PATH, "AT_FDCWD": unix.AT_FDCWD, "AT_EMPTY_PATH": unix.AT_EMPTY_PATH, "AT_SYMLINK_NOFOLLOW": unix.AT_SYMLINK_NOFOLLOW,
		"AT_REMOVEDIR": unix.AT_REMOVEDIR, "SEEK_SET": unix.SEEK_SET, "SEEK_CUR": unix.SEEK_CUR, "SEEK_END": unix.SEEK_END,
		"S_IFMT": unix.S_IFMT, "S_IFREG": unix.S_IFREG, "S_IFDIR": unix.S_IFDIR, "S_IFLNK": unix.S_IFLNK, "S_IFCHR": unix.S_IFCHR, "S_IFBLK": unix.S_IFBLK,
		"S_IFIFO": unix.S_IFIFO, "S_IFSOCK": unix.S_IFSOCK, "S_ISUID": unix.S_ISUID, "S_ISGID": unix.S_ISGID,

		"DT_UNKNOWN": unix.DT_UNKNOWN, "DT_FIFO": unix.DT_FIFO, "DT_CHR": unix.DT_CHR, "DT_DIR": unix.DT_DIR, "DT_BLK": unix.DT_BLK,
		"DT_REG": unix.DT_REG, "DT_LNK": unix.DT_LNK, "DT_SOCK": unix.DT_SOCK, "DT_WHT": unix.DT_WHT,

		"PROT_NONE": unix.PROT_NONE, "PROT_READ": unix.PROT_READ, "PROT_WRITE": unix.PROT_WRITE, "PROT_EXEC": unix.PROT_EXEC,
		"MAP_SHARED": unix.MAP_SHARED, "MAP_PRIVATE": unix.MAP_PRIVATE, "MAP_FIXED": unix.MAP_FIXED, "MAP_ANONYMOUS": unix.MAP_ANONYMOUS,
		"MAP_POPULATE": unix.MAP_POPULATE, "MAP_HUGETLB": unix.MAP_HUGETLB,
		"CLONE_VM": unix.CLONE_VM, "CLONE_FS": unix.CLONE_FS, "CLONE_FILES": unix.CLONE_FILES, "CLONE_VFORK": unix.CLONE_VFORK, "CLONE_THREAD": unix.CLONE_THREAD,
		"CLONE_NEWNS": unix.CLONE_NEWNS, "CLONE_NEWPID": unix.CLONE_NEWPID, "CLONE_NEWNET": unix.CLONE_NEWNET, "CLONE_NEWUSER": unix.CLONE_NEWUSER,
		"CLOCK_REALTIME": unix.CLOCK_REALTIME, "CLOCK_MONOTONIC": unix.CLOCK_MONOTONIC, "POLLIN": unix.POLLIN, "POLLOUT": unix.POLLOUT, "POLLERR": unix.POLLERR, "POLLHUP": unix.POLLHUP,
	}
	for errno := unix.Errno(1); errno <= unix.EHWPOISON; errno++ {
		table[unix.ErrnoName(errno)] = int64(errno)
	}
	for signal := unix.Signal(1); signal <= unix.SIGSYS; signal++ {
		table[unix.SignalName(signal)] = int64(signal)
	}
	return table
})
