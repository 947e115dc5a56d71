package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/runtime/trace"
)

// A lack is what a missing feature costs, and how to get it.
type lack struct{ cost, remedy string }

var lacks = map[string]lack{
	"privileges":        {"only --emit-c, build, gen and report work", "run ktrace with sudo"},
	"BTF":               {"nothing can be traced", "a kernel with CONFIG_DEBUG_INFO_BTF=y, as the main distributions ship"},
	"BPF helpers":       {"nothing can be traced", "Linux 5.17 or later, or a vendor's kernel that has its helpers"},
	"kernel memory":     {"most scripts and tools are refused", machine.LockdownRemedy},
	"tracepoints":       {"no tracepoint probes; rawtracepoint ones still work", "a kernel with CONFIG_EVENT_TRACING=y, and tracefs mounted at /sys/kernel/tracing"},
	"kprobes":           {"kprobe and kretprobe probes work only where fentry can stand in", "a kernel with CONFIG_KPROBE_EVENTS=y"},
	"kprobe.multi":      {"a wildcard over many kernel functions is slow to attach and detach", "Linux 5.18 or later, or 6.14 on arm64, with CONFIG_KPROBE_EVENTS=y and CONFIG_FPROBE=y"},
	"fentry":            {"no fentry or fexit probes; kprobes cost more, and can miss returns", "a kernel that allows function tracing, with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS=y"},
	"uprobes":           {"no uprobe, uretprobe or usdt probes", "a kernel with CONFIG_UPROBE_EVENTS=y"},
	"uprobe.multi":      {"a wildcard over many of a program's functions is slow to attach and detach", "Linux 6.6 or later"},
	"hardware counters": {"no hardware probes; software and profile ones still work", "real hardware, or a virtual machine that passes the PMU on"},
	"watchpoints":       {"no watchpoint probes", "a kernel with CONFIG_HAVE_HW_BREAKPOINT=y"},
	"kernel symbols":    {"kernel stacks show bare addresses", "run as root, with the sysctl kernel.kptr_restrict below 2"},
	"LBR stacks":        {"user stacks end at code that has neither unwind tables nor frame pointers", "an Intel CPU from Haswell on or an AMD from Zen 4 on, outside a virtual machine"},
	"LBR branches":      {"the branches builtin is empty", "an Intel CPU with LBR or an AMD from Zen 4 on, outside a virtual machine"},
	"clang":             {"scripts cannot be compiled; built-in tools and built tracers still run", "install clang 14 or later, or name one in KTRACE_CLANG"},
	"compile cache":     {"every run waits for clang", "point XDG_CACHE_HOME at a folder that only you can write to"},
}

// printInfo says what this kernel, CPU and clang allow.
func printInfo(ctx context.Context, w io.Writer, run *runFlags) error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "ktrace %s, on Linux %s (%s) with %d CPUs\n\n",
		buildVersion(), unix.ByteSliceToString(system.Release[:]), unix.ByteSliceToString(system.Machine[:]), runtime.NumCPU())

	clang, clangVersion, noClang := cc.Clang(ctx)
	cache, noCache := cc.CacheDir()
	for _, feature := range append(trace.Features(find.New(find.Options{TraceableFunctions: run.traceable})),
		trace.Feature{Name: "clang", Missing: noClang, Detail: fmt.Sprintf("%s, version %d", clang, clangVersion)},
		trace.Feature{Name: "compile cache", Missing: noCache, Detail: cache},
	) {
		row := func(name, verdict, detail string) {
			fmt.Fprintln(&text, strings.TrimRight(fmt.Sprintf("  %-18s %-4s %s", name, verdict, detail), " "))
		}
		switch {
		case feature.Untested:
			row(feature.Name, "?", "only root can tell")
		case feature.Missing == nil:
			row(feature.Name, "yes", feature.Detail)
		default:
			row(feature.Name, "no", feature.Missing.Error())
			if lack, known := lacks[feature.Name]; known {
				if errors.Is(feature.Missing, machine.ErrLockdown) {
					lack.remedy = machine.LockdownRemedy
				}
				row("", "", "cost: "+lack.cost)
				row("", "", "to get it: "+lack.remedy)
			}
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
