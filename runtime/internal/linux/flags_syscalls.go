package linux

import (
	"maps"
	"math/bits"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/decode"
)

// syscallStyle holds the styles of what system calls take and give, beside their commands.
func syscallStyle(name string) *decode.Style {
	switch name {
	case StyleStatus:
		return &decode.Style{Base: 10, Describe: waitStatus}
	case StyleErrno:
		return &decode.Style{Base: 10, Describe: errnoName}
	case styleIoctl:
		choices := countFrom(0x5401, "", "TCGETS TCSETS TCSETSW TCSETSF - - - - TCSBRK TCXONC TCFLSH TIOCEXCL TIOCNXCL TIOCSCTTY TIOCGPGRP TIOCSPGRP "+
			"TIOCOUTQ TIOCSTI TIOCGWINSZ TIOCSWINSZ - - - - - - FIONREAD - TIOCCONS - - TIOCPKT FIONBIO TIOCNOTTY")
		maps.Copy(choices, countFrom(0x5450, "FIO", "NCLEX CLEX ASYNC"))
		maps.Copy(choices, countFrom(0x8910, "SIOC", "GIFNAME - GIFCONF GIFFLAGS SIFFLAGS GIFADDR SIFADDR"))
		maps.Copy(choices, map[int64]string{
			0x8921: "SIOCGIFMTU", 0x8927: "SIOCGIFHWADDR", 0x8933: "SIOCGIFINDEX", 0x8946: "SIOCETHTOOL", 0x1268: "BLKSSZGET", 0x80081272: "BLKGETSIZE64",
			0x80045430: "TIOCGPTN", 0x40045431: "TIOCSPTLCK", 0x802c542a: "TCGETS2", 0x40049409: "FICLONE", 0xc020660b: "FS_IOC_FIEMAP", 0x80086601: "FS_IOC_GETFLAGS",
		})
		return &decode.Style{Base: 16, Brief: &decode.Style{Base: 16, Mask: 1<<32 - 1, Choices: choices}}
	case styleLevel:
		return &decode.Style{Base: 10, Brief: syscallStyle(StyleLevelName)}
	case StyleLevelName:
		return &decode.Style{Base: 10, Choices: map[int64]string{0: "SOL_IP", 1: "SOL_SOCKET", 6: "SOL_TCP", 17: "SOL_UDP", 41: "SOL_IPV6", 270: "SOL_NETLINK"}}
	case stylePoll:
		flags := append(bitsFrom(0, "POLL", "IN PRI OUT ERR HUP NVAL RDNORM RDBAND WRNORM WRBAND MSG - - RDHUP"), bitsFrom(28, "EPOLL", "EXCLUSIVE WAKEUP ONESHOT ET")...)
		return &decode.Style{Base: 10, Brief: &decode.Style{Base: 16, Flags: flags}}
	case StyleSignals:
		return &decode.Style{Base: 10, Brief: &decode.Style{Base: 10, Describe: signalSet}}
	case styleSocketOption:
		return &decode.Style{Base: 10, Choices: countFrom(1, "SO_", "DEBUG REUSEADDR TYPE ERROR DONTROUTE BROADCAST SNDBUF RCVBUF KEEPALIVE OOBINLINE NO_CHECK PRIORITY LINGER "+
			"BSDCOMPAT REUSEPORT PASSCRED PEERCRED RCVLOWAT SNDLOWAT RCVTIMEO SNDTIMEO - - - BINDTODEVICE ATTACH_FILTER DETACH_FILTER PEERNAME TIMESTAMP ACCEPTCONN "+
			"PEERSEC SNDBUFFORCE RCVBUFFORCE PASSSEC TIMESTAMPNS MARK TIMESTAMPING PROTOCOL DOMAIN")}
	case styleIPOption:
		return &decode.Style{Base: 10, Choices: countFrom(1, "IP_", "TOS TTL HDRINCL OPTIONS ROUTER_ALERT RECVOPTS RETOPTS PKTINFO PKTOPTIONS MTU_DISCOVER RECVERR RECVTTL RECVTOS MTU FREEBIND")}
	case styleIPv6Option:
		return &decode.Style{Base: 10, Choices: countFrom(16, "IPV6_", "UNICAST_HOPS MULTICAST_IF MULTICAST_HOPS MULTICAST_LOOP ADD_MEMBERSHIP DROP_MEMBERSHIP ROUTER_ALERT MTU_DISCOVER MTU RECVERR V6ONLY")}
	case styleTCPOption:
		return &decode.Style{Base: 10, Choices: countFrom(1, "TCP_", "NODELAY MAXSEG CORK KEEPIDLE KEEPINTVL KEEPCNT SYNCNT LINGER2 DEFER_ACCEPT WINDOW_CLAMP INFO QUICKACK CONGESTION MD5SIG - - - USER_TIMEOUT")}
	}
	return nil
}

func signalText(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return "SIG" + strconv.Itoa(int(signal))
}

func waitStatus(value int64) string {
	switch status := syscall.WaitStatus(value); {
	case status.Exited():
		return "exited with " + strconv.Itoa(status.ExitStatus())
	case status.Continued():
		return "continued"
	case status.Stopped():
		return "stopped by " + signalText(status.StopSignal())
	case status.CoreDump():
		return "killed by " + signalText(status.Signal()) + " (core dumped)"
	default:
		return "killed by " + signalText(status.Signal())
	}
}

// signalSet names a set that has most signals by those that it lacks.
func signalSet(value int64) string {
	set, text := uint64(value), ""
	if bits.OnesCount64(set) > 32 {
		set, text = ^set, "all but "
	}
	var names []string
	for ; set != 0; set &= set - 1 {
		names = append(names, signalText(syscall.Signal(1+bits.TrailingZeros64(set))))
	}
	return strings.TrimSuffix(text+strings.Join(names, "|"), " but ")
}
