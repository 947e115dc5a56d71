package attach

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
)

// kernelFeatures is what a kernel can do. Its BTF tells, which is much quicker than trying.
type kernelFeatures struct {
	// kprobeMulti and uprobeMulti say why the kernel lacks them, if it does.
	kprobeMulti, uprobeMulti error
	// returnsKeepStack is set if a return probe of kprobe.multi sees the true stack pointer, which changed in 6.14.
	returnsKeepStack bool
	// multiSeesThreads is set if uprobe.multi, given a process, fires in all its threads (6.10).
	multiSeesThreads bool
	// trampolinesKeepWords is set if fentry gets the whole register of a narrow argument, as a kprobe does (6.6).
	trampolinesKeepWords bool
	// countsMisses is set if the kernel counts the firings that kprobes and tracepoints miss (6.7).
	countsMisses bool
}

func readFeatures(kernel *ktypes.Kernel) kernelFeatures {
	var a kernelFeatures
	if _, has := kernel.Size("bpf_kprobe_multi_link"); !has {
		a.kprobeMulti = errors.New("this kernel has no kprobe.multi, which needs Linux 5.18 (6.14 on arm64) and CONFIG_FPROBE=y")
	}
	if _, has := kernel.Size("bpf_uprobe_multi_link"); !has {
		a.uprobeMulti = errors.New("this kernel has no uprobe.multi, which needs Linux 6.6")
	}
	_, a.returnsKeepStack = kernel.Offset("fprobe", "rethook")
	_, a.countsMisses = kernel.Offset("bpf_link_info", "perf_event", "kprobe", "missed")
	a.multiSeesThreads, a.trampolinesKeepWords = machine.IsFrom(6, 10), machine.IsFrom(6, 6)
	return a
}

// rawTracepointsYield reports whether a raw tracepoint's program may be preempted, as it can
// be from Linux 7.0. The kernel then skips it for the next task on that CPU.
var rawTracepointsYield = sync.OnceValue(func() bool {
	if build := machine.Uname().Version; !machine.IsFrom(7, 0) || !bytes.Contains(build[:], []byte("PREEMPT")) {
		return false
	}
	options, _ := os.ReadFile("/proc/cmdline") // without it, assume the worst
	return !slices.ContainsFunc(strings.Fields(string(options)), func(o string) bool { return o == "preempt=none" || o == "preempt=voluntary" })
})

// accepts reports whether the verifier takes a program of some kind that has these instructions, and then returns.
func accepts(spec *ebpf.ProgramSpec, body ...asm.Instruction) bool {
	spec.License, spec.Instructions = "GPL", append(body, asm.Mov.Imm(asm.R0, 0), asm.Return())
	program, err := ebpf.NewProgramWithOptions(spec, ebpf.ProgramOptions{LogDisabled: true})
	return err == nil && program.Close() == nil
}

// Feature is something that a kernel may lack. Missing says why it does, or is nil.
type Feature struct {
	Name    string
	Missing error
}

// Features finds out which mechanisms work here. It traces nothing.
func Features(kernel *ktypes.Kernel) []Feature {
	a := readFeatures(kernel)
	_, noKprobes := kprobeSource()
	_, noUprobes := uprobeSource()
	return []Feature{
		{"kprobes", cmp.Or(bare(noKprobes), host.CheckLockdown())},
		{"kprobe.multi", cmp.Or(a.kprobeMulti, bare(noKprobes))},
		{"fentry", bare(tryTrampoline(kernel))},
		{"uprobes", bare(noUprobes)},
		{"uprobe.multi", cmp.Or(a.uprobeMulti, bare(noUprobes))},
		{"hardware counters", bare(tryCounter())},
		{"watchpoints", tryWatchpoints()},
	}
}

// bare gives a refusal's reason without a site.
func bare(err error) error {
	if refused := (*refusal)(nil); errors.As(err, &refused) {
		return errors.New(refused.reason)
	}
	return err
}

func tryTrampoline(kernel *ktypes.Kernel) error {
	if err := kernel.Check(); err != nil {
		return err
	}
	// The kernel has this function for its own tests, and nothing else calls it.
	program, err := loadProgram(kernel, &ebpf.ProgramSpec{
		Name: "kt_try", Type: ebpf.Tracing, AttachType: ebpf.AttachTraceFEntry, AttachTo: "bpf_fentry_test1", License: "GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	}, ebpf.ProgramOptions{})
	if err != nil {
		return explainTrampoline(err)
	}
	defer program.Close()
	attached, err := link.AttachTracing(link.TracingOptions{Program: program})
	if err != nil {
		return explainTrampoline(err)
	}
	return attached.Close()
}

func tryCounter() error {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_HARDWARE, Config: unix.PERF_COUNT_HW_CPU_CYCLES, Bits: unix.PerfBitDisabled}
	fd, err := openEvent(attr, 0, anyCPU)
	if err != nil {
		return explainCounter(attr, err)
	}
	return unix.Close(fd)
}

func tryWatchpoints() error {
	if _, err := os.Stat(eventSources + "breakpoint"); err != nil {
		return errors.New("this kernel has no hardware breakpoints")
	}
	return nil
}
