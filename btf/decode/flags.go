package decode

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The names of the styles. Recordings keep them.
const (
	// StyleGFP is the style of the kernel's allocation flags.
	StyleGFP = "gfp"

	styleHex        = "hex"
	styleAddress    = "address"
	styleWord       = "word"
	styleResult     = "result"
	styleOpen       = "open"
	styleDescriptor = "descriptor"
	styleMode       = "mode"
	styleDirectory  = "directory"
	styleAt         = "at"
	styleUnlink     = "unlink"
	styleAccess     = "access"
	styleWhence     = "whence"
	styleProtection = "protection"
	styleMmap       = "mmap"
	styleClone      = "clone"
	styleSignal     = "signal"
	styleFamily     = "family"
	styleSocket     = "socket"
	styleTCP        = "tcp"
	styleFileMode   = "fmode"
	stylePort       = "port"
	styleInet       = "inet"
	styleFD         = "fd"
	styleFcntl      = "fcntl"
	styleFutex      = "futex"
	styleAdvice     = "advice"
	styleClock      = "clock"
	styleResource   = "resource"
	styleSignalMask = "sigmask"
	styleWait       = "wait"
	styleEpoll      = "epoll"
	styleMessage    = "message"
	styleStatus     = "status"
	styleErrno      = "errno"
	styleIoctl      = "ioctl"
	styleLevel      = "level"
	styleLevelName  = "level-name"
	stylePoll       = "poll"
	styleSignals    = "signals"

	styleRegister    = "register"
	styleDevice      = "device"
	styleBlockStatus = "blk-status"

	// guessed goes before the name of a style that may not apply.
	guessed = "maybe-"

	styleSocketOption = "socket-option"
	styleIPOption     = "ip-option"
	styleIPv6Option   = "ipv6-option"
	styleTCPOption    = "tcp-option"
)

// StyleNamed returns a style, or nil if there is none of that name.
func StyleNamed(name string) *Style {
	if name, isGuess := strings.CutPrefix(name, guessed); isGuess {
		return guessOf(exactStyle(name))
	}
	return exactStyle(name)
}

func exactStyle(name string) *Style {
	switch name {
	case styleRegister:
		return &Style{base: 16, describe: func(word int64) string { return fmt.Sprintf("<no types; register %#x>", uint64(word)) }}
	case styleDevice:
		const minorBits = 20
		return &Style{base: 10, describe: func(dev int64) string { return fmt.Sprintf("%d,%d", dev>>minorBits, dev%(1<<minorBits)) }}
	case styleBlockStatus: // the higher ones differ between kernels
		return &Style{base: 10, choices: countFrom(0, "BLK_STS_",
			"OK NOTSUPP TIMEOUT NOSPC TRANSPORT TARGET RESV_CONFLICT MEDIUM PROTECTION RESOURCE IOERR DM_REQUEUE AGAIN DEV_RESOURCE")}
	case styleHex:
		return &Style{base: 16}
	case styleAddress:
		return &Style{base: 16, errno: true}
	case styleWord:
		return &Style{base: 10, addressFrom: 1 << 44}
	case styleResult:
		return &Style{base: 10, errno: true}
	case styleOpen + "-amd64":
		return openStyle("DIRECT LARGEFILE DIRECTORY NOFOLLOW", 1<<16)
	case styleOpen + "-arm64":
		return openStyle("DIRECTORY NOFOLLOW DIRECT LARGEFILE", 1<<14)
	case styleDescriptor:
		return &Style{base: 16, flags: []flag{{1 << 11, "O_NONBLOCK"}, {1 << 19, "O_CLOEXEC"}}}
	case styleMode:
		return &Style{base: 8, mask: 0o170000, choices: map[int64]string{
			0o010000: "S_IFIFO", 0o020000: "S_IFCHR", 0o040000: "S_IFDIR", 0o060000: "S_IFBLK",
			0o100000: "S_IFREG", 0o120000: "S_IFLNK", 0o140000: "S_IFSOCK",
		}}
	case styleDirectory:
		return &Style{base: 10, choices: map[int64]string{-100: "AT_FDCWD"}}
	case styleAt:
		return &Style{base: 16, flags: bitsFrom(8, "AT_", "SYMLINK_NOFOLLOW - SYMLINK_FOLLOW NO_AUTOMOUNT EMPTY_PATH STATX_FORCE_SYNC STATX_DONT_SYNC RECURSIVE")}
	case styleUnlink:
		return &Style{base: 16, flags: bitsFrom(9, "AT_", "REMOVEDIR")}
	case styleAccess:
		return &Style{base: 16, choices: countFrom(0, "", "F_OK"), flags: []flag{{4, "R_OK"}, {2, "W_OK"}, {1, "X_OK"}}}
	case styleWhence:
		return &Style{base: 10, choices: countFrom(0, "SEEK_", "SET CUR END DATA HOLE")}
	case styleProtection:
		return &Style{base: 16, choices: countFrom(0, "PROT_", "NONE"),
			flags: append(bitsFrom(0, "PROT_", "READ WRITE EXEC SEM"), bitsFrom(24, "PROT_", "GROWSDOWN GROWSUP")...)}
	case styleMmap:
		return &Style{base: 16, mask: 0xf, choices: countFrom(1, "MAP_", "SHARED PRIVATE SHARED_VALIDATE - - - - DROPPABLE"),
			flags: bitsFrom(4, "MAP_", "FIXED ANONYMOUS 32BIT - GROWSDOWN - - DENYWRITE EXECUTABLE LOCKED NORESERVE POPULATE NONBLOCK STACK HUGETLB SYNC FIXED_NOREPLACE")}
	case styleClone:
		return &Style{base: 16, mask: 0x7f, signal: true, flags: bitsFrom(7, "CLONE_",
			"NEWTIME VM FS FILES SIGHAND PIDFD PTRACE VFORK PARENT THREAD NEWNS SYSVSEM SETTLS PARENT_SETTID CHILD_CLEARTID "+
				"DETACHED UNTRACED CHILD_SETTID NEWCGROUP NEWUTS NEWIPC NEWUSER NEWPID NEWNET IO CLEAR_SIGHAND INTO_CGROUP")}
	case styleSignal:
		return &Style{base: 10, signal: true}
	case styleFamily:
		return &Style{base: 10, choices: families}
	case styleSocket:
		return &Style{base: 16, mask: 0xf, choices: countFrom(1, "SOCK_", "STREAM DGRAM RAW RDM SEQPACKET DCCP - - - PACKET"),
			flags: []flag{{1 << 11, "SOCK_NONBLOCK"}, {1 << 19, "SOCK_CLOEXEC"}}}
	case styleTCP:
		return &Style{base: 10, choices: tcpStates}
	case styleFileMode:
		return &Style{base: 16, flags: bitsFrom(0, "FMODE_", "READ WRITE LSEEK PREAD PWRITE EXEC")}
	case stylePort, styleInet:
		return &Style{base: 10, network: true}
	case StyleGFP:
		return gfpStyle()
	}
	return commandStyle(name)
}

// commandStyle holds the styles that say what one system call is to do.
func commandStyle(name string) *Style {
	switch name {
	case styleFD:
		return &Style{base: 10, choices: map[int64]string{-1: "-1", 1<<32 - 1: "-1"}}
	case styleFcntl:
		choices := countFrom(0, "F_", "DUPFD GETFD SETFD GETFL SETFL GETLK SETLK SETLKW SETOWN GETOWN SETSIG GETSIG")
		maps.Copy(choices, countFrom(36, "F_OFD_", "GETLK SETLK SETLKW"))
		maps.Copy(choices, countFrom(1024, "F_", "SETLEASE GETLEASE NOTIFY - - - DUPFD_CLOEXEC SETPIPE_SZ GETPIPE_SZ ADD_SEALS GET_SEALS"))
		return &Style{base: 10, choices: choices}
	case styleFutex:
		return &Style{base: 16, mask: 0x7f, flags: bitsFrom(7, "FUTEX_", "PRIVATE_FLAG CLOCK_REALTIME"), choices: countFrom(0, "FUTEX_",
			"WAIT WAKE FD REQUEUE CMP_REQUEUE WAKE_OP LOCK_PI UNLOCK_PI TRYLOCK_PI WAIT_BITSET WAKE_BITSET WAIT_REQUEUE_PI CMP_REQUEUE_PI LOCK_PI2")}
	case styleAdvice:
		return &Style{base: 10, choices: countFrom(0, "MADV_", "NORMAL RANDOM SEQUENTIAL WILLNEED DONTNEED - - - FREE REMOVE DONTFORK DOFORK "+
			"MERGEABLE UNMERGEABLE HUGEPAGE NOHUGEPAGE DONTDUMP DODUMP WIPEONFORK KEEPONFORK COLD PAGEOUT POPULATE_READ POPULATE_WRITE DONTNEED_LOCKED COLLAPSE")}
	case styleClock:
		return &Style{base: 10, choices: countFrom(0, "CLOCK_",
			"REALTIME MONOTONIC PROCESS_CPUTIME_ID THREAD_CPUTIME_ID MONOTONIC_RAW REALTIME_COARSE MONOTONIC_COARSE BOOTTIME REALTIME_ALARM BOOTTIME_ALARM - TAI")}
	case styleResource:
		return &Style{base: 10, choices: countFrom(0, "RLIMIT_", "CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")}
	case styleSignalMask:
		return &Style{base: 10, choices: countFrom(0, "SIG_", "BLOCK UNBLOCK SETMASK")}
	case styleWait:
		return &Style{base: 16, flags: slices.Concat(bitsFrom(0, "W", "NOHANG UNTRACED EXITED CONTINUED"), bitsFrom(24, "W", "NOWAIT"), bitsFrom(29, "__W", "NOTHREAD ALL CLONE"))}
	case styleEpoll:
		return &Style{base: 10, choices: countFrom(1, "EPOLL_CTL_", "ADD DEL MOD")}
	case styleMessage:
		return &Style{base: 16, flags: append(bitsFrom(0, "MSG_", "OOB PEEK DONTROUTE CTRUNC - TRUNC DONTWAIT EOR WAITALL - - CONFIRM - ERRQUEUE NOSIGNAL MORE WAITFORONE"),
			bitsFrom(26, "MSG_", "ZEROCOPY - - FASTOPEN CMSG_CLOEXEC")...)}
	}
	return syscallStyle(name)
}

var tcpStates = countFrom(1, "TCP_", "ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE CLOSE_WAIT LAST_ACK LISTEN CLOSING NEW_SYN_RECV")

var families = countFrom(0, "AF_",
	"UNSPEC UNIX INET AX25 IPX APPLETALK NETROM BRIDGE ATMPVC X25 INET6 ROSE DECnet NETBEUI SECURITY KEY NETLINK PACKET "+
		"ASH ECONET ATMSVC RDS SNA IRDA PPPOX WANPIPE LLC IB MPLS CAN TIPC BLUETOOTH IUCV RXRPC ISDN PHONET IEEE802154 "+
		"CAIF ALG NFC VSOCK KCM QIPCRTR SMC XDP MCTP")

// openStyle takes the names of the four bits that differ between CPUs.
func openStyle(fromBit14 string, directory uint64) *Style {
	flags := []flag{{1<<20 | 1<<12, "O_SYNC"}, {1<<22 | directory, "O_TMPFILE"}}
	flags = append(flags, bitsFrom(6, "O_", "CREAT EXCL NOCTTY TRUNC APPEND NONBLOCK DSYNC ASYNC "+fromBit14+" NOATIME CLOEXEC - PATH")...)
	return &Style{base: 16, mask: 3, choices: countFrom(0, "O_", "RDONLY WRONLY RDWR"), flags: append(flags, flag{1 << 5, "__FMODE_EXEC"})}
}

func gfpStyle() *Style {
	const (
		highmem, movable, high, io, fs         = 1 << 1, 1 << 3, 1 << 5, 1 << 6, 1 << 7
		atomic, direct, kswapd                 = 1 << 9, 1 << 10, 1 << 11
		nowarn, compound, noreserve, wall, sum = 1 << 13, 1 << 18, 1 << 19, 1 << 20, 1 << 22

		kernel = direct | kswapd | io | fs
		user   = kernel | wall
		huge   = (user | highmem | movable | compound | noreserve | nowarn) &^ (direct | kswapd)
	)
	flags := []flag{
		{huge | direct, "GFP_TRANSHUGE"}, {huge, "GFP_TRANSHUGE_LIGHT"},
		{user | highmem | movable, "GFP_HIGHUSER_MOVABLE"}, {user | highmem, "GFP_HIGHUSER"}, {user, "GFP_USER"},
		{kernel | sum, "GFP_KERNEL_ACCOUNT"}, {kernel, "GFP_KERNEL"}, {kernel &^ fs, "GFP_NOFS"},
		{high | kswapd | atomic, "GFP_ATOMIC"}, // until 6.3
		{high | kswapd, "GFP_ATOMIC"}, {direct | kswapd, "GFP_NOIO"}, {kswapd | nowarn, "GFP_NOWAIT"},
		{1 << 0, "GFP_DMA"}, {1 << 2, "GFP_DMA32"},
	}
	return &Style{base: 16, flags: append(flags, bitsFrom(0, "__GFP_",
		"- HIGHMEM - MOVABLE RECLAIMABLE HIGH IO FS ZERO - DIRECT_RECLAIM KSWAPD_RECLAIM WRITE NOWARN "+
			"RETRY_MAYFAIL NOFAIL NORETRY MEMALLOC COMP NOMEMALLOC HARDWALL THISNODE ACCOUNT ZEROTAGS")...)}
}

// bitsFrom names consecutive bits. A "-" leaves one out.
func bitsFrom(first int, prefix, names string) []flag {
	var flags []flag
	for i, name := range strings.Fields(names) {
		if name != "-" {
			flags = append(flags, flag{1 << (first + i), prefix + name})
		}
	}
	return flags
}

// countFrom names consecutive values. A "-" leaves one out.
func countFrom(first int, prefix, names string) map[int64]string {
	choices := map[int64]string{}
	for i, name := range strings.Fields(names) {
		if name != "-" {
			choices[int64(first+i)] = prefix + name
		}
	}
	return choices
}
