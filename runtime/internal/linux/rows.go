package linux

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/words"
)

// A Row gives a struct its meaning. Each part is NAME=PATH, or just its path, in C's syntax from the struct on.
// A path may have others after it, behind "|", for other kernels; "&" before "->" clears the pointer's lowest bit,
// and "(name)" after it says what struct it points to.
// Recordings keep the names of the parts.
type Row struct {
	parts string
	// format returns "" if the struct means nothing yet. What it returns must be safe to print.
	format func(p parts) string
	// Anywhere is set if a program's struct of that name is the same.
	Anywhere bool
	// Anonymous is set if two structs can well have one meaning.
	Anonymous bool
}

// RowOf returns a struct's row, or nil.
func RowOf(name string) *Row {
	if r, known := rows[name]; known {
		return &r
	}
	return nil
}

var rows map[string]Row

func init() { //nolint:gochecknoinits // a row's format can lead to another's
	rows = map[string]Row{
		"sk_buff": {parts: "len protocol network_header tail head data dev=dev->name route=_skb_refdst&->(dst_entry)dev->name", Anonymous: true, format: packet},
		"net": {parts: "inum=ns.inum net_cookie", format: func(p parts) string {
			const firstInode = 0xeffffff9 // from Linux 6.18 on
			if p.number("net_cookie") == 1 || p.number("inum") == firstInode {
				return "init"
			}
			return p.only("inum", fmt.Sprintf("net:[%d]", p.number("inum")))
		}},
		"net_device": {parts: "name flags state", format: func(p parts) string {
			const up, noCarrier = 1, 1 << 2
			return join(p.word("name"), cmp.Or(p.lacking("flags", up, "down"), pick(p.number("state")&noCarrier, "", "no-carrier")))
		}},
		"socket": {
			parts:     "sk=sk->__sk_common family=sk->__sk_common.skc_family state=sk->__sk_common.skc_state protocol=sk->sk_protocol error=sk->sk_err",
			Anonymous: true, format: func(p parts) string {
				return join(p.meaning("sk"), socketRemark(p.number("family"), p.number("state"), p.number("protocol"), p.number("error")))
			},
		},
		SocketPointer: {parts: "kernel is_kernel", format: func(p parts) string {
			return p.only("kernel", fmt.Sprintf("%s:%#x", pick(p.number("is_kernel"), "user", "kernel"), p.number("kernel")))
		}},
		"msghdr": {parts: "count=msg_iter.count source=msg_iter.data_source msg_namelen name=msg_name->(sockaddr_in6)", format: func(p parts) string {
			text := fmt.Sprint("len=", p.number("count"))
			// On the way in, the name is yet to be filled.
			if p.number("source") != 0 && p.number("msg_namelen") != 0 && p.meaning("name") != "" {
				text += " to " + p.meaning("name")
			}
			return p.only("count", text)
		}},
		"iov_iter": {parts: "count data_source", format: func(p parts) string {
			return p.only("count", fmt.Sprintf("%s len=%d", pick(p.number("data_source"), "read", "write"), p.number("count")))
		}},
		"kiocb": {parts: "path=ki_filp->f_path ki_pos", format: func(p parts) string {
			return p.only("path", join(p.meaning("path"), fmt.Sprint("pos=", int64(p.number("ki_pos")))))
		}},

		"inode": {parts: "i_ino i_mode i_size i_nlink device=i_sb->s_id", format: func(p parts) string {
			mode, _ := StyleNamed(styleMode).AppendBits(nil, p.number("i_mode"))
			text := fmt.Sprintf("%s:%d %s size=%d", cmp.Or(p.word("device"), "?"), p.number("i_ino"), mode, p.number("i_size"))
			return p.only("i_ino", join(text, p.lacking("i_nlink", 1<<32-1, "unlinked")))
		}},
		"address_space": {parts: "ino=host->i_ino device=host->i_sb->s_id nrpages wb_err", format: func(p parts) string {
			text := fmt.Sprintf("%s:%d pages=%d", p.word("device"), p.number("ino"), p.number("nrpages"))
			return p.only("ino", join(text, errorRemark(p.number("wb_err")&decode.MaxErrno)))
		}},
		"super_block": {parts: "s_id s_flags type=s_type->name", format: func(p parts) string {
			return join(p.word("type"), p.word("s_id"), pick(p.number("s_flags")&1, "", "read-only"))
		}},
		"vfsmount": {parts: "id=mnt_sb->s_id type=mnt_sb->s_type->name mnt_flags s_flags=mnt_sb->s_flags", format: func(p parts) string {
			const readOnly = 0x40
			return join(p.word("type"), p.word("id"), pick(p.number("mnt_flags")&readOnly|p.number("s_flags")&1, "", "read-only"))
		}},
		"qstr": {parts: "len name", format: qstr},
		"bio": {
			parts: "disk=bi_bdev->bd_device.kobj.name bi_opf bi_status sector=bi_iter.bi_sector size=bi_iter.bi_size", Anonymous: true,
			format: func(p parts) string {
				return join(blockIO(p, "bi_opf", "sector", "size"), blockStatus(p.number("bi_status")))
			},
		},
		"request": {
			parts: "disk=q->disk->disk_name|rq_disk->disk_name cmd_flags __sector __data_len", Anonymous: true,
			format: func(p parts) string { return blockIO(p, "cmd_flags", "__sector", "__data_len") },
		},
		"block_device":  {parts: "name=bd_device.kobj.name", format: func(p parts) string { return p.word("name") }},
		"gendisk":       {parts: "disk_name", format: func(p parts) string { return p.word("disk_name") }},
		"request_queue": {parts: "name=disk->disk_name", format: func(p parts) string { return p.word("name") }},

		"vm_area_struct": {parts: "vm_start vm_end vm_flags path=vm_file->f_path", format: func(p parts) string {
			flags := p.number("vm_flags")
			rights := pick(flags&1, "-", "r") + pick(flags&2, "-", "w") + pick(flags&4, "-", "x") + pick(flags&0x80, "p", "s")
			return p.only("vm_start", join(fmt.Sprintf("%#x-%#x", p.number("vm_start"), p.number("vm_end")), rights, p.meaning("path")))
		}},
		"mm_struct": {parts: "total_vm path=exe_file->f_path", Anonymous: true, format: func(p parts) string {
			return p.only("total_vm", join(p.meaning("path"), fmt.Sprint("pages=", p.number("total_vm"))))
		}},
		"folio": {parts: "mapping index flags=flags.f|flags ino=mapping->host->i_ino device=mapping->host->i_sb->s_id", Anonymous: true, format: func(p parts) string {
			isUsual := func(flag string) bool { return !words.Has("locked dirty writeback error hwpoison", flag) }
			if owner := folio(p); owner != "" {
				return join(owner, strings.Join(slices.DeleteFunc(p.formatted("flags", "PG_"), isUsual), "|"))
			}
			return ""
		}},

		"task_struct": {parts: "comm pid flags", format: func(p parts) string {
			const exiting = 4
			return p.only("pid", join(fmt.Sprintf("%s/%d", p.word("comm"), p.number("pid")), pick(p.number("flags")&exiting, "", "exiting")))
		}},
		"cred": {parts: "uid=uid.val euid=euid.val gid=gid.val", format: func(p parts) string {
			return p.only("uid", fmt.Sprintf("uid=%d euid=%d gid=%d", p.number("uid"), p.number("euid"), p.number("gid")))
		}},
		"cgroup": {parts: "name=kn->name id=kn->id level", format: func(p parts) string {
			return p.only("id", fmt.Sprintf("%s id=%d", pick(p.number("level"), "/", p.word("name")), p.number("id")))
		}},
		"device":  {parts: "name=kobj.name", format: func(p parts) string { return p.word("name") }},
		"pci_dev": {parts: "name=dev.kobj.name", format: func(p parts) string { return p.word("name") }},
		"kobject": {parts: "name", format: func(p parts) string { return p.word("name") }},
		"module": {parts: "name state", format: func(p parts) string {
			return join(p.word("name"), map[uint64]string{1: "loading", 2: "unloading"}[p.number("state")])
		}},
		"work_struct": {parts: "func", Anonymous: true, format: func(p parts) string { return p.symbol("func") }},

		"timespec": seconds("tv_nsec", 9), "timespec64": seconds("tv_nsec", 9), "__kernel_timespec": seconds("tv_nsec", 9),
		"timeval": seconds("tv_usec", 6), "__kernel_old_timeval": seconds("tv_usec", 6),
		"time.Time": {parts: "wall ext", format: goTime, Anywhere: true},
		"net/http.Request": {parts: "Method path=URL->Path", Anywhere: true, format: func(p parts) string {
			// A client's request may leave its method empty.
			return p.only("Method", p.only("path", cmp.Or(p.word("Method"), "GET")+" "+p.quoted("path")))
		}},
	}
}

// pick returns one text for 0, and another for any other number.
func pick(n uint64, zero, other string) string {
	if n == 0 {
		return zero
	}
	return other
}

// join leaves out the words that are empty.
func join(fields ...string) string {
	return strings.Join(slices.DeleteFunc(fields, func(word string) bool { return word == "" }), " ")
}

func seconds(fraction string, digits int) Row {
	return Row{parts: "tv_sec " + fraction, Anywhere: true, format: func(p parts) string {
		whole, part := int64(p.number("tv_sec")), fmt.Sprintf("%0*d", digits, p.number(fraction))
		if len(part) > digits || whole < 0 { // such as UTIME_NOW
			return ""
		}
		return p.only("tv_sec", strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%s", whole, part), "0"), ".")+"s")
	}}
}

func goTime(p parts) string {
	const hasMonotonic, from1885, toUnix = 1 << 63, 59453308800, 62135596800
	wall, seconds := p.number("wall"), int64(p.number("ext"))
	if wall&hasMonotonic != 0 {
		seconds = from1885 + int64(wall<<1>>31)
	}
	return p.only("ext", time.Unix(seconds-toUnix, int64(wall&(1<<30-1))).UTC().Format(time.RFC3339Nano))
}

// qstr's name ends with its path, and not with its length.
func qstr(p parts) string {
	name, read := p.bytes("name")
	if length := p.number("len"); read && length <= uint64(len(name)) {
		return strconv.Quote(string(name[:length]))
	}
	return ""
}

// blockIO takes the names of the parts.
func blockIO(p parts, flags, sector, size string) string {
	names := map[uint64]string{0: "read", 1: "write", 2: "flush", 3: "discard", 5: "secure-erase", 9: "write-zeroes"}
	operation := p.number(flags) & 0xff
	isUsual := func(flag string) bool { return !words.Has("sync meta fua preflush rahead nowait swap", flag) }
	return p.only(sector, join(p.word("disk"), cmp.Or(names[operation], fmt.Sprint("op=", operation)),
		fmt.Sprintf("sector=%d size=%d", p.number(sector), p.number(size)), strings.Join(slices.DeleteFunc(p.formatted(flags, "REQ_"), isUsual), "|")))
}

func blockStatus(status uint64) string {
	if status == 0 {
		return ""
	}
	return "error=" + cmp.Or(StyleNamed(styleBlockStatus).Choices[int64(status)], strconv.FormatUint(status, 10))
}

func folio(p parts) string {
	switch mapping := p.number("mapping"); {
	case !p.has("mapping"):
		return ""
	case mapping&3 == 1:
		return "anonymous"
	case mapping&3 == 0 && p.has("ino"):
		return fmt.Sprintf("%s:%d index=%d", p.word("device"), p.number("ino"), p.number("index"))
	case mapping == 0:
		return "no-mapping"
	}
	return ""
}
