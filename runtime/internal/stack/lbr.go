package stack

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/runtime/internal/kernel/ring"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// lbr keeps the CPU's last branch records on. Probes cannot ask for them, so
// it holds a hardware event open that does, and never overflows.
type lbr struct {
	mode   object.LBRMode
	filter uint64
	// account holds the constants that lead to the kernel's count of valid records.
	account map[string]uint64
	events  events
}

// The filters of the modes.
const (
	filterCallStack = unix.PERF_SAMPLE_BRANCH_USER | unix.PERF_SAMPLE_BRANCH_CALL_STACK | unix.PERF_SAMPLE_BRANCH_NO_FLAGS | unix.PERF_SAMPLE_BRANCH_NO_CYCLES
	filterReplay    = unix.PERF_SAMPLE_BRANCH_USER | unix.PERF_SAMPLE_BRANCH_ANY_CALL | unix.PERF_SAMPLE_BRANCH_ANY_RETURN | unix.PERF_SAMPLE_BRANCH_TYPE_SAVE
	filterKernel    = unix.PERF_SAMPLE_BRANCH_KERNEL | unix.PERF_SAMPLE_BRANCH_ANY
)

// chooseLBR returns nil if the run goes without.
func chooseLBR(options *Options, symbols *symbol.Kernel) (*lbr, error) {
	wantsStacks := options.Use&object.UsesUserStack != 0 && options.Mode != "fp" && options.Mode != "cfi"
	if options.Use&object.UsesBranches != 0 {
		if wantsStacks && options.Mode == "lbr" {
			return nil, errors.New("--stacks lbr cannot serve a script that uses branches: the CPU records either calls or branches")
		}
		l, err := openKernelLBR(options.PID, options.Kernel, symbols)
		if err != nil {
			say(options.Warn, "branches is empty: %v", err)
		}
		if wantsStacks {
			say(options.Warn, "ustack goes without the LBR: the CPU has one filter for its records, and this script asks for the kernel's")
		}
		return l, nil
	}
	if !wantsStacks && options.Mode != "lbr" {
		return nil, nil
	}
	l, err := testedLBR(options.Kernel, symbols)
	if err == nil && wantsStacks {
		// Before 6.15 the kernel wipes the calls of a CPU-wide event at each context switch.
		_, keepsCalls := options.Kernel.Offset("x86_pmu", "lbr_callstack_users")
		if err = l.checkPMUs(len(corePMUs(pmuFolder)), keepsCalls); err == nil {
			err = l.open(options.PID, keepsCalls || l.mode == object.LBRReplay)
		}
	}
	switch {
	case err == nil:
		say(options.Log, "user stacks start from %s", l)
		return l, nil
	case options.Mode == "lbr":
		return nil, fmt.Errorf("--stacks lbr: %w; --stacks auto does without it", err)
	default:
		say(options.Log, "user stacks go without the LBR: %v", err)
		return nil, nil
	}
}

// checkPMUs refuses a call stack on a CPU with several kinds of core, unless the kernel keeps it with its
// thread. From 6.2 to 6.14 it keeps one for each kind, so a thread that moves there and back gets an old stack.
func (l *lbr) checkPMUs(kinds int, keptWithThread bool) error {
	if l.mode == object.LBRCallStack && kinds > 1 && !keptWithThread {
		return errors.New("this CPU has several kinds of core, and before Linux 6.15 a thread's calls do not move between them")
	}
	return nil
}

func openKernelLBR(pid int, types *ktypes.Kernel, symbols *symbol.Kernel) (_ *lbr, err error) {
	l := &lbr{mode: object.LBRKernel, filter: filterKernel}
	if err := l.testKernelRecords(types, symbols); err != nil {
		return nil, err
	}
	if err := l.open(pid, true); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *lbr) String() string {
	if l.mode == object.LBRReplay {
		return "the LBR's last calls and returns"
	}
	return "the LBR's call stack"
}

// open turns on the records for a process and its descendants or, if pid is 0, for the whole system.
func (l *lbr) open(pid int, perCPU bool) (err error) {
	if pid == 0 && perCPU {
		err = l.openOnCPUs()
	} else {
		pmus := corePMUs(pmuFolder)
		err = eachThread(pid, func(tid int) error { return l.openOnThread(pmus, tid, unix.PerfBitInherit) })
	}
	if err != nil {
		err = explainRefusal(err)
	} else if l.events.anyInError() {
		err = errTaken
	}
	if err != nil {
		l.close()
	}
	return err
}

var errTaken = errors.New("another profiler is using the LBR")

func (l *lbr) attr(pmu, bits uint64) unix.PerfEventAttr {
	const never = 1 << 62
	return unix.PerfEventAttr{
		Type: unix.PERF_TYPE_HARDWARE, Config: unix.PERF_COUNT_HW_CPU_CYCLES | pmu<<32, Sample: never,
		Sample_type: unix.PERF_SAMPLE_BRANCH_STACK, Branch_sample_type: l.filter, Bits: bits | unix.PerfBitPinned,
	}
}

func (l *lbr) openOnThread(pmus []uint64, tid int, bits uint64) error {
	for _, pmu := range pmus {
		if _, err := l.events.open(l.attr(pmu, bits), tid, -1); err != nil {
			return err
		}
	}
	return nil
}

func (l *lbr) openOnCPUs() error {
	cpus, err := ring.OnlineCPUs()
	if err != nil {
		return err
	}
	pmus := corePMUs(pmuFolder)
	for _, cpu := range cpus {
		for _, pmu := range pmus {
			if _, err = l.events.open(l.attr(pmu, 0), -1, cpu); err == nil {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

const pmuFolder = "/sys/bus/event_source/devices"

// corePMUs returns the type of each kind of core in a hybrid CPU, and otherwise just 0.
// It leaves out a kind whose cores are all offline, for which no event opens.
func corePMUs(folder string) (types []uint64) {
	for _, name := range []string{"cpu_core", "cpu_atom", "cpu_lowpower"} {
		text, _ := os.ReadFile(filepath.Join(folder, name, "type"))
		cpus, _ := os.ReadFile(filepath.Join(folder, name, "cpus"))
		if number, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32); err == nil && len(bytes.TrimSpace(cpus)) > 0 {
			types = append(types, number)
		}
	}
	if types == nil {
		return []uint64{0}
	}
	return types
}

func explainRefusal(err error) error {
	switch {
	case runtime.GOARCH != "amd64":
		return errors.New("ktrace reads branch records only on x86-64")
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV):
		return errors.New("the kernel sees no performance counters, and so no LBR, as in most virtual machines")
	case errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.EINVAL):
		return errors.New("this CPU has no LBR that can do it: that takes Intel from Haswell on or AMD from Zen 4 on, outside a virtual machine")
	case errors.Is(err, unix.EBUSY):
		return errors.New("another user of the CPU's tracing hardware, such as Intel PT or BTS, excludes the LBR")
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return errors.New("turning on the LBR needs root")
	}
	return fmt.Errorf("cannot turn on the LBR: %w", err)
}

// findAccount locates the kernel's count of valid records. Without that a
// snapshot cannot be told from its stale tail, which may be another process's.
func findAccount(types *ktypes.Kernel, symbols *symbol.Kernel) (map[string]uint64, error) {
	offsets, foundOffsets := symbols.Lookup("__per_cpu_offset")
	base, found := symbols.Lookup("cpu_hw_events")
	if !found || !foundOffsets {
		return nil, errors.New("the kernel does not show where it counts valid branch records: that takes CONFIG_KALLSYMS_ALL, and kernel.kptr_restrict below 2")
	}
	return accountAt(base, offsets, types.Offset)
}

// accountAt locates the members of cpu_hw_events, which is at base.
func accountAt(base, perCPUOffsets uint64, offsetOf func(structName string, path ...string) (uint32, bool)) (map[string]uint64, error) {
	account := map[string]uint64{object.VarPerCPUOffsets: perCPUOffsets}
	locate := func(name string, path ...string) bool {
		offset, found := offsetOf("cpu_hw_events", path...)
		if found {
			account[name] = base + uint64(offset)
		}
		return found
	}
	if !locate(object.VarLBRUsers, "lbr_users") || !locate(object.VarLBRFilter, "br_sel") {
		return nil, errors.New("this kernel's struct cpu_hw_events does not say who is using the LBR")
	}
	// The change that takes lbr_stack away also makes the helper's length right.
	if locate(object.VarLBRCount, "lbr_stack", "nr") && !locate(object.VarLBREntries, "lbr_entries") {
		return nil, errors.New("this kernel's struct cpu_hw_events has no member lbr_entries")
	}
	if header, found := offsetOf("x86_perf_task_context_arch_lbr_xsave", "header"); found && locate(object.VarLBRXsave, "lbr_xsave") {
		account[object.VarLBRXsaveHeader] = uint64(header)
	}
	return account, nil
}

func (l *lbr) configure(spec *ebpf.CollectionSpec) error {
	for name, variable := range spec.Variables {
		value, known := l.account[name]
		if name == object.VarLBRMode {
			value, known = uint64(l.mode), true
		}
		if known {
			if err := variable.Set(value); err != nil {
				return fmt.Errorf("the object is damaged: %w", err)
			}
		}
	}
	return nil
}

func (l *lbr) close() { l.events.close() }
