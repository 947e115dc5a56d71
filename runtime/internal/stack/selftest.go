package stack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// Finding is the outcome of one part of SelfTest: what there is, or why it is missing.
type Finding struct {
	Detail  string
	Missing error
}

// SelfTest reads the kernel's symbols, runs a known chain of calls under the
// LBR, and turns on the kernel's branch records, all in this process alone.
func SelfTest(types *ktypes.Kernel) (symbols, stacks, branches Finding) {
	kernel := symbol.NewKernel(symbol.Options{DebugInfo: true})
	defer kernel.Close()
	symbols.Detail, symbols.Missing = kernel.Sources()
	l, err := testedLBR(types, kernel)
	if stacks.Missing = err; err == nil {
		stacks.Detail = "the self-test found its known calls in " + l.String()
	}
	if l, branches.Missing = openKernelLBR(os.Getpid(), types, kernel); l != nil {
		l.close()
	}
	return symbols, stacks, branches
}

// testedLBR returns the best mode for user stacks that passes the self-test, with no event open.
func testedLBR(types *ktypes.Kernel, symbols *symbol.Kernel) (*lbr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	l := &lbr{mode: object.LBRCallStack, filter: filterCallStack}
	defer l.close()
	err := l.openOnThread(corePMUs(pmuFolder), 0, 0)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
		l.close()
		l.mode, l.filter = object.LBRReplay, filterReplay
		err = l.openOnThread(corePMUs(pmuFolder), 0, 0)
	}
	if err != nil {
		return nil, explainRefusal(err)
	}
	if l.account, err = findAccount(types, symbols); err != nil {
		return nil, err
	}
	probe, err := newSnapshotProbe(l.account)
	if err != nil {
		return nil, err
	}
	defer probe.close()
	// A context switch or a signal may spoil one try.
	for range 3 {
		var taken snapshot
		if taken, err = probe.take(); err == nil {
			err = taken.check(l.mode, probe.chain[:])
		}
		if err == nil {
			return l, nil
		}
	}
	return nil, err
}

// testKernelRecords finds out whether a probe would get the kernel's branches, and leaves no event open.
func (l *lbr) testKernelRecords(types *ktypes.Kernel, symbols *symbol.Kernel) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer l.close()
	if err := l.openOnThread(corePMUs(pmuFolder), 0, 0); err != nil {
		return explainRefusal(err)
	}
	if l.account, err = findAccount(types, symbols); err != nil {
		return err
	}
	probe, err := newSnapshotProbe(l.account)
	if err != nil {
		return err
	}
	defer probe.close()
	taken, err := probe.take()
	if err == nil && (taken.Valid == 0 || l.events.anyInError()) {
		return errTaken
	}
	return err
}

// snapshot is what the snapshotProbe's program stores.
type snapshot struct {
	Size    int64 // the helper's result
	Valid   uint64
	Records [object.MaxBranches]struct{ From, To, Flags uint64 }
}

// check looks for the calls that the return addresses belong to, in their order and with none between.
func (s *snapshot) check(mode object.LBRMode, chain []uintptr) error {
	const callSize, typeShift, typeCall = 5, 20, 4
	matched := 0
	for _, record := range s.Records[:min(s.Valid, object.MaxBranches)] {
		isCall := mode == object.LBRCallStack || record.Flags>>typeShift&15 == typeCall
		if isCall && record.From+callSize == uint64(chain[matched]) {
			if matched++; matched == len(chain) {
				return nil
			}
		} else if matched > 0 && mode == object.LBRCallStack {
			break
		}
	}
	return fmt.Errorf("the LBR failed its self-test: its %d records held %d of %d known calls; another profiler may be using it", s.Valid, matched, len(chain))
}

// snapshotProbe is a program that takes a snapshot of the LBR, as a probe would.
type snapshotProbe struct {
	result  *ebpf.Map
	program *ebpf.Program
	// run is a union bpf_attr for BPF_PROG_RUN.
	run [20]uint32
	// chain holds the return addresses of the known calls, innermost first.
	chain [3]uintptr
	// counted is set if the kernel has a count of valid records apart from the helper's result.
	counted bool
}

func newSnapshotProbe(account map[string]uint64) (_ *snapshotProbe, err error) {
	c := &snapshotProbe{counted: account[object.VarLBRCount] != 0}
	size := binary.Size(snapshot{})
	if c.result, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: uint32(size), MaxEntries: 1}); err != nil {
		return nil, fmt.Errorf("cannot test the LBR: %w", err)
	}
	const validAt, recordsAt = 8, 16
	// readValid replaces Valid by the word at the address in R3 plus a constant.
	readValid := func(constant string) asm.Instructions {
		return asm.Instructions{
			asm.LoadImm(asm.R1, int64(account[constant]), asm.DWord), asm.Add.Reg(asm.R3, asm.R1),
			asm.Mov.Reg(asm.R1, asm.R6), asm.Add.Imm(asm.R1, validAt), asm.Mov.Imm(asm.R2, 8), asm.FnProbeReadKernel.Call(),
			asm.LoadMem(asm.R3, asm.R6, validAt, asm.DWord),
		}
	}
	code := asm.Instructions{
		asm.LoadMapValue(asm.R6, c.result.FD(), 0),
		asm.Mov.Reg(asm.R1, asm.R6), asm.Add.Imm(asm.R1, recordsAt), asm.Mov.Imm(asm.R2, int32(size-recordsAt)), asm.Mov.Imm(asm.R3, 0),
		asm.FnGetBranchSnapshot.Call(), asm.StoreMem(asm.R6, 0, asm.R0, asm.DWord),
		asm.FnGetSmpProcessorId.Call(), asm.Mov.Reg(asm.R3, asm.R0), asm.LSh.Imm(asm.R3, 3),
	}
	code = append(append(code, readValid(object.VarPerCPUOffsets)...), readValid(object.VarLBRCount)...)
	code = append(code, asm.Mov.Imm(asm.R0, 0), asm.Return())
	c.program, err = ebpf.NewProgram(&ebpf.ProgramSpec{Name: "kt_lbr_test", Type: ebpf.RawTracepoint, Instructions: code, License: "Dual BSD/GPL"})
	if err != nil {
		c.result.Close()
		return nil, fmt.Errorf("cannot test the LBR: %w", err)
	}
	c.run[0] = uint32(c.program.FD())
	return c, nil
}

func (c *snapshotProbe) take() (taken snapshot, err error) {
	if errno := c.outer(); errno != 0 {
		return taken, fmt.Errorf("cannot test the LBR: %w", errno)
	}
	if err := c.result.Lookup(uint32(0), &taken); err != nil {
		return taken, fmt.Errorf("cannot test the LBR: %w", err)
	}
	if taken.Size < 0 {
		return taken, errors.New("this kernel cannot take a snapshot of this CPU's LBR: that takes Linux 5.16 on Intel, and 6.10 on AMD")
	}
	if !c.counted {
		taken.Valid = uint64(taken.Size) / uint64(unsafe.Sizeof(taken.Records[0]))
	}
	return taken, nil
}

//go:noinline
func (c *snapshotProbe) outer() syscall.Errno { return c.middle() }

//go:noinline
func (c *snapshotProbe) middle() syscall.Errno { return c.inner() }

// inner makes the system call by the shortest way, so that a ring of 16 still holds the chain.
//
//go:noinline
func (c *snapshotProbe) inner() syscall.Errno {
	_, _, errno := syscall.RawSyscall6(unix.SYS_BPF, unix.BPF_PROG_RUN, uintptr(unsafe.Pointer(&c.run)), unsafe.Sizeof(c.run), 0, 0, 0)
	runtime.Callers(2, c.chain[:])
	return errno
}

func (c *snapshotProbe) close() {
	c.program.Close()
	c.result.Close()
}
