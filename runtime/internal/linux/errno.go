package linux

import (
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/decode"
)

// AppendErrPtr appends an address for which IsErrPtr holds, as C would write it.
func AppendErrPtr(dst []byte, address uint64) []byte {
	dst = append(dst, "ERR_PTR(-"...)
	if name := errnoName(-int64(address)); name != "" {
		return append(append(dst, name...), ')')
	}
	return append(strconv.AppendInt(dst, -int64(address), 10), ')')
}

// kernelErrnos holds the codes that never reach user space, and those that the kernel spells differently.
var kernelErrnos = map[int64]string{
	11: "EAGAIN", 35: "EDEADLK", 95: "EOPNOTSUPP",
	512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 515: "ENOIOCTLCMD", 516: "ERESTART_RESTARTBLOCK",
	517: "EPROBE_DEFER", 518: "EOPENSTALE", 519: "ENOPARAM", 521: "EBADHANDLE", 522: "ENOTSYNC", 523: "EBADCOOKIE",
	524: "ENOTSUPP", 525: "ETOOSMALL", 526: "ESERVERFAULT", 527: "EBADTYPE", 528: "EJUKEBOX", 529: "EIOCBQUEUED",
	530: "ERECALLCONFLICT", 531: "ENOGRACE",
}

func errnoName(code int64) string {
	if code <= 0 || code > decode.MaxErrno {
		return ""
	}
	if name, ok := kernelErrnos[code]; ok {
		return name
	}
	return unix.ErrnoName(syscall.Errno(code))
}

func negativeErrno(value int64) string {
	if name := errnoName(-value); name != "" {
		return "-" + name
	}
	return ""
}
