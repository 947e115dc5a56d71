package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
)

const (
	eventSources = "/sys/bus/event_source/devices/"
	anyProcess   = -1
	anyCPU       = -1
)

// A probeLink keeps a program attached for as long as it is open.
type probeLink struct {
	link link.Link
	// event is the perf event under the link, or -1.
	event int
	// undefine, if set, removes the event's definition from tracefs.
	undefine func() error
	// site is set on a hold that serves only that one.
	site *Site
}

func wrapLink(attached link.Link, err error) ([]*probeLink, error) {
	if err != nil {
		return nil, err
	}
	return []*probeLink{{link: attached, event: -1}}, nil
}

func (h *probeLink) Close() error {
	err := h.link.Close()
	if h.event >= 0 {
		err = errors.Join(err, unix.Close(h.event))
	}
	if h.undefine != nil {
		err = errors.Join(err, h.undefine())
	}
	return err
}

// release gives up the holds of an attempt that has failed, whose own error is the one to report.
func release(links []*probeLink) {
	for _, h := range links {
		_ = h.Close()
	}
}

// eventSource returns the perf type of a source of events, such as kprobe.
func eventSource(name string) (uint32, error) {
	text, err := os.ReadFile(eventSources + name + "/type")
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	return uint32(number), err
}

func openEvent(attr unix.PerfEventAttr, pid, cpu int) (int, error) {
	attr.Size = uint32(unsafe.Sizeof(attr))
	return unix.PerfEventOpen(&attr, pid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
}

// openProbe opens a tracepoint, kprobe or uprobe, named by its function or file
// if it has one. Its program runs on every CPU although the event stays
// disabled, and so perf itself does no work when it fires.
func openProbe(attr unix.PerfEventAttr, name string, pid int) (int, error) {
	if name != "" {
		text, err := unix.BytePtrFromString(name)
		if err != nil {
			return -1, err
		}
		var pinner runtime.Pinner
		defer pinner.Unpin()
		pinner.Pin(text)
		attr.Ext1 = uint64(uintptr(unsafe.Pointer(text)))
	}
	attr.Bits |= unix.PerfBitDisabled
	if pid != everyProcess {
		return openEvent(attr, pid, anyCPU)
	}
	for cpu := 0; ; cpu++ {
		if fd, err := openEvent(attr, anyProcess, cpu); !errors.Is(err, unix.ENODEV) || cpu+1 >= possibleCPUs() {
			return fd, err
		}
	}
}

func possibleCPUs() int {
	count, err := ebpf.PossibleCPU()
	if err != nil {
		return runtime.NumCPU()
	}
	return count
}

// linkEvent puts a program on a perf event, which it owns from then on.
func linkEvent(program *ebpf.Program, event int, cookie uint64) (*probeLink, error) {
	attached, err := createPerfLink(program, event, cookie)
	if err != nil {
		return nil, errors.Join(err, unix.Close(event))
	}
	return &probeLink{link: attached, event: event}, nil
}

// createPerfLink is here since the library would fall back on probes made through tracefs, which outlive a killed process.
func createPerfLink(program *ebpf.Program, event int, cookie uint64) (link.Link, error) {
	attr := struct {
		program, target, attachType, flags uint32
		cookie                             uint64
	}{uint32(program.FD()), uint32(event), unix.BPF_PERF_EVENT, 0, cookie}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_LINK_CREATE, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	runtime.KeepAlive(program)
	if errno != 0 {
		return nil, explain(errno)
	}
	return link.NewFromFD(int(fd))
}

// linkProbe opens a probe for a site and puts a program on it.
func (p *Probes) linkProbe(program *ebpf.Program, site *Site, attr unix.PerfEventAttr, name string, pid int) ([]*probeLink, error) {
	event, err := openProbe(attr, name, pid)
	if err != nil {
		return nil, err
	}
	held, err := linkEvent(program, event, p.facts(site))
	if err != nil {
		return nil, err
	}
	held.site = site
	return []*probeLink{held}, nil
}

// explain words the failures that all mechanisms share.
func explain(err error) error {
	var known *refusal
	switch {
	case errors.As(err, &known):
	case errors.Is(err, unix.EMFILE):
		return &refusal{reason: "ktrace has run out of file descriptors", hint: "raise the limit with ulimit -n, or narrow the wildcards"}
	case errors.Is(err, unix.E2BIG):
		return &refusal{reason: "the kernel allows no more programs there", hint: "stop another tracer that uses it"}
	case errors.Is(err, unix.EPERM) && host.CheckLockdown() != nil:
		return &refusal{reason: machine.ErrLockdown.Error(), hint: machine.LockdownRemedy}
	case errors.Is(err, fs.ErrPermission):
		return &refusal{
			reason: fmt.Sprintf("the kernel refuses it (%v)", errnoOf(err)),
			hint:   "run as root, outside a user namespace; a security module can refuse root too",
		}
	}
	return err
}

// errnoOf strips the words that libraries wrap an errno in.
func errnoOf(err error) error {
	if errno := unix.Errno(0); errors.As(err, &errno) {
		return errno
	}
	return err
}
