package waits

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/capture"
)

// A call is the system call that a thread is in. Its name is empty if there is none.
type call struct {
	name      string
	arguments [6]uint64
	// text has the arguments by name.
	text string
}

// descriptor returns the file that the call works on, if that is its first argument.
func (c *call) descriptor() (fd uint32, has bool) {
	const calls = "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 fsync fdatasync sync_file_range fallocate ftruncate getdents64 ioctl syncfs"
	return uint32(c.arguments[0]), words.Has(calls, c.name)
}

// callNames knows the system calls of this kernel.
type callNames struct {
	tracefs          *tracefs.FS
	names64, names32 func() []string
	// arguments holds those of each call so far, as out would show them. It has nil for a call of which they are not known.
	arguments map[string]*arguments
}

type arguments struct {
	members []btf.Member
	plan    *decode.Plan
}

func newCallNames(tf *tracefs.FS) callNames {
	return callNames{tf, sync.OnceValue(probe.SyscallNames), sync.OnceValue(probe.SyscallNames32), map[string]*arguments{}}
}

func (n callNames) of(t *thread) call {
	number, arguments, inCall := t.Call()
	names := n.names64
	if t.Is32Bit() {
		names = n.names32
	}
	switch {
	case !inCall:
		return call{}
	case number >= len(names()) || names()[number] == "":
		return call{name: "syscall_" + strconv.Itoa(number), arguments: arguments}
	case names()[number] == "restart_syscall":
		return call{name: restarted(t), arguments: arguments}
	}
	return call{name: names()[number], arguments: arguments}
}

// restarted names the call that a stop has interrupted. The registers still have its arguments.
func restarted(t *thread) string {
	for _, address := range t.KernelStack() {
		switch t.process.names.Symbol(0, address-1, t.process.started).Symbol {
		case "futex_wait_restart":
			return "futex"
		case "do_restart_poll":
			return "poll"
		}
	}
	return "restart_syscall"
}

func (n callNames) argumentsOf(name string) *arguments {
	known, tried := n.arguments[name]
	if tried {
		return known
	}
	_, own, _ := strings.Cut(probe.SyscallHandler(name), "sys_")
	if signature, err := n.tracefs.EventSignature(tracefs.Event{Category: probe.SyscallCategory, Name: "sys_enter_" + own}); err == nil {
		members := signature.Args.Members[1:min(len(signature.Args.Members), 7)]
		if plan, err := capture.CallPlan(own, members); err == nil {
			known = &arguments{members, plan}
		}
	}
	n.arguments[name] = known
	return known
}

// describe returns a thread's call with its arguments, or "".
func (n callNames) describe(t *thread) string {
	if t.call.name == "" {
		return ""
	}
	known := n.argumentsOf(t.call.name)
	if known == nil {
		return fmt.Sprintf("%s(%s)", t.call.name, strings.Trim(strings.ReplaceAll(fmt.Sprintf("%#x", t.call.arguments), " ", ", "), "[]"))
	}
	record, _ := binary.Append(nil, binary.LittleEndian, t.call.arguments) // its size is fixed
	parts := make([]string, len(known.members))
	for i, member := range known.members {
		parts[i] = member.Name + "=" + describeArgument(t, member, known.plan.Value(record).Member(i))
	}
	return t.call.name + "(" + strings.Join(parts, ", ") + ")"
}

func describeArgument(t *thread, member btf.Member, v decode.Value) string {
	const longestPath = 4096
	pointer, isPointer := btf.As[*btf.Pointer](member.Type)
	switch {
	case isPointer && v.Uint() == 0:
		return "NULL"
	case isPointer && ctypes.IsChar(pointer.Target) && words.AnyIn(member.Name, "name path"):
		if text, _, ended := bytes.Cut(t.process.memory().Fresh(v.Uint(), longestPath), []byte{0}); ended {
			return strconv.Quote(string(text))
		}
		fallthrough
	case isPointer:
		return fmt.Sprintf("%#x", v.Uint())
	case words.Has("fd epfd fd_in fd_out in_fd out_fd", member.Name) && t.process.describe(t.TID, uint32(v.Uint())) != "":
		return fmt.Sprintf("%d<%s>", uint32(v.Uint()), t.process.describe(t.TID, uint32(v.Uint())))
	case v.Type.Style != nil:
		text, _ := v.Type.Style.Append(nil, v)
		return string(text)
	case v.Type.Signed:
		return strconv.FormatInt(v.Int(), 10)
	}
	return strconv.FormatUint(v.Uint(), 10)
}
