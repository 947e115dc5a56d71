// Package tracefs lists the kernel's tracepoints, and reads the formats of their records.
package tracefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/printfmt"
	"github.com/ktrace/ktrace/internal/system/machine"
)

const tracefsHome = "/sys/kernel/tracing"

// FS reads the kernel's tracepoints when it is asked. It is safe for concurrent use.
type FS struct {
	kernel *ktypes.Kernel

	dir           func() (string, error)
	events        func() ([]Event, error)
	dynamicEvents func() string
}

// New returns the tracefs of a kernel.
func New(kernel *ktypes.Kernel) *FS {
	tf := &FS{kernel: kernel, dir: sync.OnceValues(mountTracefs)}
	tf.events, tf.dynamicEvents = sync.OnceValues(tf.readEvents), sync.OnceValue(tf.readDynamicEvents)
	return tf
}

// Dir returns the folder where tracefs is, and mounts it if it is missing.
// The error wraps fs.ErrPermission if that or reading it needs root.
func (tf *FS) Dir() (string, error) { return tf.dir() }

func mountTracefs() (string, error) {
	for _, dir := range []string{tracefsHome, "/sys/kernel/debug/tracing"} {
		var info unix.Statfs_t
		if unix.Statfs(dir, &info) == nil && info.Type == unix.TRACEFS_MAGIC {
			if err := unix.Faccessat(unix.AT_FDCWD, dir+"/available_events", unix.R_OK, unix.AT_EACCESS); err != nil {
				return "", fmt.Errorf("cannot read %s: %w; tracepoints need root, so run ktrace with sudo", dir, err)
			}
			// Lockdown lets root see the files, and open none.
			if file, err := os.Open(dir + "/available_events"); errors.Is(err, unix.EPERM) {
				return "", fmt.Errorf("cannot read %s: %w; rawtracepoint probes need no tracefs", dir, machine.ErrLockdown)
			} else if err == nil {
				file.Close()
			}
			return dir, nil
		}
	}
	switch err := unix.Mount("tracefs", tracefsHome, "tracefs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); {
	case err == nil || errors.Is(err, unix.EBUSY): // another process has just mounted it
		return tracefsHome, nil
	case errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("tracefs is not mounted, and mounting it failed: %w; run ktrace with sudo, "+
			"or give its container the host's %s", err, tracefsHome)
	default:
		return "", fmt.Errorf("cannot mount tracefs on %s: %w; tracepoints need a kernel built with CONFIG_FTRACE=y", tracefsHome, err)
	}
}

// Event names a tracepoint. Category is "" where it is unknown, as it is without tracefs.
type Event struct{ Category, Name string }

// Events lists the tracepoints. Without tracefs it lists those that BTF and the table of system calls suggest.
func (tf *FS) Events() ([]Event, error) { return tf.events() }

func (tf *FS) readEvents() ([]Event, error) {
	dir, err := tf.Dir()
	if err != nil {
		return tf.likelyEvents(), nil //nolint:nilerr // attaching reports it
	}
	text, err := os.ReadFile(filepath.Join(dir, "available_events"))
	if err != nil {
		return nil, fmt.Errorf("cannot list tracepoints: %w", err)
	}
	var events []Event
	for _, line := range strings.Fields(string(text)) {
		if category, name, ok := strings.Cut(line, ":"); ok {
			events = append(events, Event{category, name})
		}
	}
	return events, nil
}

func (tf *FS) eventFile(event Event, file string) ([]byte, error) {
	dir, err := tf.Dir()
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(event.Category+event.Name, "/.") {
		return nil, fs.ErrNotExist
	}
	return os.ReadFile(filepath.Join(dir, "events", event.Category, event.Name, file))
}

// IsDynamic reports whether a user has made an event, such as a kprobe's, which may have the name of a tracepoint.
func (tf *FS) IsDynamic(event Event) bool {
	return strings.Contains(tf.dynamicEvents(), ":"+event.Category+"/"+event.Name+" ")
}

func (tf *FS) readDynamicEvents() string {
	dir, _ := tf.Dir()                                           // without it no event is found in the first place
	text, _ := os.ReadFile(filepath.Join(dir, "dynamic_events")) // a kernel without the file has none
	return strings.ReplaceAll(string(text), "\n", " ")
}

// EventID returns the number that perf knows a tracepoint by.
func (tf *FS) EventID(event Event) (uint64, error) {
	text, err := tf.eventFile(event, "id")
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}

// EventSignature returns the fields of a tracepoint's record. Without tracefs
// they are a well-founded guess, good for compiling: loading checks them again.
func (tf *FS) EventSignature(event Event) (*probe.Signature, error) {
	signature, err := tf.recordSignature(event)
	call, isExit := strings.CutPrefix(event.Name, "sys_exit_")
	// After these the registers are another program's.
	if err != nil || !isExit || event.Category != probe.SyscallCategory || strings.HasPrefix(call, "execve") {
		return signature, err
	}
	entry, err := tf.recordSignature(Event{event.Category, "sys_enter_" + call})
	if err != nil {
		return signature, nil //nolint:nilerr // it still has its result
	}
	for _, member := range entry.Args.Members {
		if member.Name != probe.SyscallNumberField && member.Offset.Bytes() < probe.SyscallRecordSize-8 {
			member.Offset += 64
			signature.Args.Members, signature.Args.Size = append(signature.Args.Members, member), member.Offset.Bytes()+8
		}
	}
	return signature, nil
}

func (tf *FS) recordSignature(event Event) (*probe.Signature, error) {
	if _, err := tf.Dir(); err != nil {
		if signature := tf.likelySignature(event); signature != nil {
			return signature, nil
		}
		return nil, err
	}
	text, err := tf.eventFile(event, "format")
	if err != nil {
		return nil, err
	}
	fields, err := parseFormat(string(text))
	if err != nil {
		return nil, fmt.Errorf("the format of tracepoint %s:%s: %w", event.Category, event.Name, err)
	}
	signature := tf.recordOf(event, fields)
	if _, call, found := strings.Cut(string(text), "\nprint fmt: "); found && event.Category != probe.SyscallCategory {
		formats := sync.OnceValue(func() map[string]*printfmt.Format { return tf.formatsOf(call, fields) })
		signature.Format = func(name string) *printfmt.Format { return formats()[name] }
	}
	return signature, nil
}
