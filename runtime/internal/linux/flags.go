package linux

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/decode"
)

// The names of the styles. Recordings keep them.
const (
	// StyleGFP is the style of the kernel's allocation flags.
	StyleGFP = "gfp"

	styleHex        = "hex"
	StyleAddress    = "address"
	StyleWord       = "word"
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
	StyleFD         = "fd"
	styleFcntl      = "fcntl"
	styleFutex      = "futex"
	styleAdvice     = "advice"
	styleClock      = "clock"
	styleResource   = "resource"
	styleSignalMask = "sigmask"
	styleWait       = "wait"
	styleEpoll      = "epoll"
	styleMessage    = "message"
	StyleStatus     = "status"
	StyleErrno      = "errno"
	styleIoctl      = "ioctl"
	styleLevel      = "level"
	StyleLevelName  = "level-name"
	stylePoll       = "poll"
	StyleSignals    = "signals"

	StyleRegister    = "register"
	styleDevice      = "device"
	styleBlockStatus = "blk-status"

	// Guessed goes before the name of a style that may not apply.
	Guessed = "maybe-"

	styleSocketOption = "socket-option"
	styleIPOption     = "ip-option"
	styleIPv6Option   = "ipv6-option"
	styleTCPOption    = "tcp-option"
)

// StyleNamed returns a style, or nil if there is none of that name.
func StyleNamed(name string) *decode.Style {
	if name, isGuess := strings.CutPrefix(name, Guessed); isGuess {
		return guessOf(exactStyle(name))
	}
	return exactStyle(name)
}

func exactStyle(name string) *decode.Style {
	switch name {
	case StyleRegister:
		return &decode.Style{Base: 16, Describe: func(word int64) string { return fmt.Sprintf("<no types; register %#x>", uint64(word)) }}
	case styleDevice:
		const minorBits = 20
		return &decode.Style{Base: 10, Describe: func(dev int64) string { return fmt.Sprintf("%d,%d", dev>>minorBits, dev%(1<<minorBits)) }}
	case styleBlockStatus: // the higher ones differ between kernels
		return &decode.Style{Base: 10, Choices: countFrom(0, "BLK_STS_",
			"OK NOTSUPP TIMEOUT NOSPC TRANSPORT TARGET RESV_CONFLICT MEDIUM PROTECTION RESOURCE IOERR DM_REQUEUE AGAIN DEV_RESOURCE")}
	case styleHex:
		return &decode.Style{Base: 16}
	case StyleAddress:
		return &decode.Style{Base: 16, Describe: negativeErrno}
	case StyleWord:
		return &decode.Style{Base: 10, AddressFrom: 1 << 44}
	case styleResult:
		return &decode.Style{Base: 10, Describe: negativeErrno}
	case styleOpen + "-amd64":
		return openStyle("DIRECT LARGEFILE DIRECTORY NOFOLLOW", 1<<16)
	case styleOpen + "-arm64":
		return openStyle("DIRECTORY NOFOLLOW DIRECT LARGEFILE", 1<<14)
	case styleDescriptor:
		return &decode.Style{Base: 16, Flags: []decode.Flag{flag(1<<11, "O_NONBLOCK"), flag(1<<19, "O_CLOEXEC")}}
	case styleMode:
		return &decode.Style{Base: 8, Mask: 0o170000, Choices: map[int64]string{
			0o010000: "S_IFIFO", 0o020000: "S_IFCHR", 0o040000: "S_IFDIR", 0o060000: "S_IFBLK",
			0o100000: "S_IFREG", 0o120000: "S_IFLNK", 0o140000: "S_IFSOCK",
		}}
	case styleDirectory:
		return &decode.Style{Base: 10, Choices: map[int64]string{-100: "AT_FDCWD"}}
	case styleAt:
		return &decode.Style{Base: 16, Flags: bitsFrom(8, "AT_", "SYMLINK_NOFOLLOW - SYMLINK_FOLLOW NO_AUTOMOUNT EMPTY_PATH STATX_FORCE_SYNC STATX_DONT_SYNC RECURSIVE")}
	case styleUnlink:
		return &decode.Style{Base: 16, Flags: bitsFrom(9, "AT_", "REMOVEDIR")}
	case styleAccess:
		return &decode.Style{Base: 16, Choices: countFrom(0, "", "F_OK"), Flags: []decode.Flag{flag(4, "R_OK"), flag(2, "W_OK"), flag(1, "X_OK")}}
	case styleWhence:
		return &decode.Style{Base: 10, Choices: countFrom(0, "SEEK_", "SET CUR END DATA HOLE")}
	case styleProtection:
		return &decode.Style{Base: 16, Choices: countFrom(0, "PROT_", "NONE"),
			Flags: append(bitsFrom(0, "PROT_", "READ WRITE EXEC SEM"), bitsFrom(24, "PROT_", "GROWSDOWN GROWSUP")...)}
	case styleMmap:
		return &decode.Style{Base: 16, Mask: 0xf, Choices: countFrom(1, "MAP_", "SHARED PRIVATE SHARED_VALIDATE - - - - DROPPABLE"),
			Flags: bitsFrom(4, "MAP_", "FIXED ANONYMOUS 32BIT - GROWSDOWN - - DENYWRITE EXECUTABLE LOCKED NORESERVE POPULATE NONBLOCK STACK HUGETLB SYNC FIXED_NOREPLACE")}
	case styleClone:
		return &decode.Style{Base: 16, Mask: 0x7f, Choices: signals(), Flags: bitsFrom(7, "CLONE_",
			"NEWTIME VM FS FILES SIGHAND PIDFD PTRACE VFORK PARENT THREAD NEWNS SYSVSEM SETTLS PARENT_SETTID CHILD_CLEARTID "+
				"DETACHED UNTRACED CHILD_SETTID NEWCGROUP NEWUTS NEWIPC NEWUSER NEWPID NEWNET IO CLEAR_SIGHAND INTO_CGROUP")}
	case styleSignal:
		return &decode.Style{Base: 10, Choices: signals()}
	case styleFamily:
		return &decode.Style{Base: 10, Choices: families}
	case styleSocket:
		return &decode.Style{Base: 16, Mask: 0xf, Choices: countFrom(1, "SOCK_", "STREAM DGRAM RAW RDM SEQPACKET DCCP - - - PACKET"),
			Flags: []decode.Flag{flag(1<<11, "SOCK_NONBLOCK"), flag(1<<19, "SOCK_CLOEXEC")}}
	case styleTCP:
		return &decode.Style{Base: 10, Choices: tcpStates}
	case styleFileMode:
		return &decode.Style{Base: 16, Flags: bitsFrom(0, "FMODE_", "READ WRITE LSEEK PREAD PWRITE EXEC")}
	case stylePort, styleInet:
		return &decode.Style{Base: 10, Network: true}
	case StyleGFP:
		return gfpStyle()
	}
	return commandStyle(name)
}

// commandStyle holds the styles that say what one system call is to do.
func commandStyle(name string) *decode.Style {
	switch name {
	case StyleFD:
		return &decode.Style{Base: 10, Choices: map[int64]string{-1: "-1", 1<<32 - 1: "-1"}}
	case styleFcntl:
		choices := countFrom(0, "F_", "DUPFD GETFD SETFD GETFL SETFL GETLK SETLK SETLKW SETOWN GETOWN SETSIG GETSIG")
		maps.Copy(choices, countFrom(36, "F_OFD_", "GETLK SETLK SETLKW"))
		maps.Copy(choices, countFrom(1024, "F_", "SETLEASE GETLEASE NOTIFY - - - DUPFD_CLOEXEC SETPIPE_SZ GETPIPE_SZ ADD_SEALS GET_SEALS"))
		return &decode.Style{Base: 10, Choices: choices}
	case styleFutex:
		return &decode.Style{Base: 16, Mask: 0x7f, Flags: bitsFrom(7, "FUTEX_", "PRIVATE_FLAG CLOCK_REALTIME"), Choices: countFrom(0, "FUTEX_",
			"WAIT WAKE FD REQUEUE CMP_REQUEUE WAKE_OP LOCK_PI UNLOCK_PI TRYLOCK_PI WAIT_BITSET WAKE_BITSET WAIT_REQUEUE_PI CMP_REQUEUE_PI LOCK_PI2")}
	case styleAdvice:
		return &decode.Style{Base: 10, Choices: countFrom(0, "MADV_", "NORMAL RANDOM SEQUENTIAL WILLNEED DONTNEED - - - FREE REMOVE DONTFORK DOFORK "+
			"MERGEABLE UNMERGEABLE HUGEPAGE NOHUGEPAGE DONTDUMP DODUMP WIPEONFORK KEEPONFORK COLD PAGEOUT POPULATE_READ POPULATE_WRITE DONTNEED_LOCKED COLLAPSE")}
	case styleClock:
		return &decode.Style{Base: 10, Choices: countFrom(0, "CLOCK_",
			"REALTIME MONOTONIC PROCESS_CPUTIME_ID THREAD_CPUTIME_ID MONOTONIC_RAW REALTIME_COARSE MONOTONIC_COARSE BOOTTIME REALTIME_ALARM BOOTTIME_ALARM - TAI")}
	case styleResource:
		return &decode.Style{Base: 10, Choices: countFrom(0, "RLIMIT_", "CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")}
	case styleSignalMask:
		return &decode.Style{Base: 10, Choices: countFrom(0, "SIG_", "BLOCK UNBLOCK SETMASK")}
	case styleWait:
		return &decode.Style{Base: 16, Flags: slices.Concat(bitsFrom(0, "W", "NOHANG UNTRACED EXITED CONTINUED"), bitsFrom(24, "W", "NOWAIT"), bitsFrom(29, "__W", "NOTHREAD ALL CLONE"))}
	case styleEpoll:
		return &decode.Style{Base: 10, Choices: countFrom(1, "EPOLL_CTL_", "ADD DEL MOD")}
	case styleMessage:
		return &decode.Style{Base: 16, Flags: append(bitsFrom(0, "MSG_", "OOB PEEK DONTROUTE CTRUNC - TRUNC DONTWAIT EOR WAITALL - - CONFIRM - ERRQUEUE NOSIGNAL MORE WAITFORONE"),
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
func openStyle(fromBit14 string, directory uint64) *decode.Style {
	flags := []decode.Flag{flag(1<<20|1<<12, "O_SYNC"), flag(1<<22|directory, "O_TMPFILE")}
	flags = append(flags, bitsFrom(6, "O_", "CREAT EXCL NOCTTY TRUNC APPEND NONBLOCK DSYNC ASYNC "+fromBit14+" NOATIME CLOEXEC - PATH")...)
	return &decode.Style{Base: 16, Mask: 3, Choices: countFrom(0, "O_", "RDONLY WRONLY RDWR"), Flags: append(flags, flag(1<<5, "__FMODE_EXEC"))}
}

func gfpStyle() *decode.Style {
	const (
		highmem, movable, high, io, fs         = 1 << 1, 1 << 3, 1 << 5, 1 << 6, 1 << 7
		atomic, direct, kswapd                 = 1 << 9, 1 << 10, 1 << 11
		nowarn, compound, noreserve, wall, sum = 1 << 13, 1 << 18, 1 << 19, 1 << 20, 1 << 22

		kernel = direct | kswapd | io | fs
		user   = kernel | wall
		huge   = (user | highmem | movable | compound | noreserve | nowarn) &^ (direct | kswapd)
	)
	flags := []decode.Flag{
		flag(huge|direct, "GFP_TRANSHUGE"), flag(huge, "GFP_TRANSHUGE_LIGHT"),
		flag(user|highmem|movable, "GFP_HIGHUSER_MOVABLE"), flag(user|highmem, "GFP_HIGHUSER"), flag(user, "GFP_USER"),
		flag(kernel|sum, "GFP_KERNEL_ACCOUNT"), flag(kernel, "GFP_KERNEL"), flag(kernel&^fs, "GFP_NOFS"),
		flag(high|kswapd|atomic, "GFP_ATOMIC"), // until 6.3
		flag(high|kswapd, "GFP_ATOMIC"), flag(direct|kswapd, "GFP_NOIO"), flag(kswapd|nowarn, "GFP_NOWAIT"),
		flag(1<<0, "GFP_DMA"), flag(1<<2, "GFP_DMA32"),
	}
	return &decode.Style{Base: 16, Flags: append(flags, bitsFrom(0, "__GFP_",
		"- HIGHMEM - MOVABLE RECLAIMABLE HIGH IO FS ZERO - DIRECT_RECLAIM KSWAPD_RECLAIM WRITE NOWARN "+
			"RETRY_MAYFAIL NOFAIL NORETRY MEMALLOC COMP NOMEMALLOC HARDWALL THISNODE ACCOUNT ZEROTAGS")...)}
}

func flag(bits uint64, name string) decode.Flag { return decode.Flag{Bits: bits, Name: name} }

// bitsFrom names consecutive bits. A "-" leaves one out.
func bitsFrom(first int, prefix, names string) []decode.Flag {
	var flags []decode.Flag
	for i, name := range strings.Fields(names) {
		if name != "-" {
			flags = append(flags, flag(1<<(first+i), prefix+name))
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

func guessOf(s *decode.Style) *decode.Style {
	if s == nil {
		return nil
	}
	return &decode.Style{Base: s.Base, Guess: s}
}

func signals() map[int64]string {
	names := map[int64]string{}
	for signal := range int64(31) {
		names[signal+1] = unix.SignalName(syscall.Signal(signal + 1))
	}
	return names
}
