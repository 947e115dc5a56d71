package stack

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// With the LBR forced on, the programs load, call the real helper, and fall back, since no event is open.
func TestKernelRealHelperFallsBack(t *testing.T) {
	needRoot(t)
	spec := compileRig(t, false)
	check(t, spec.Variables["target_pid"].Set(uint64(os.Getpid())))
	resolver := must(Open(Options{Mode: "fp"}))(t)
	check(t, resolver.Configure(spec))
	defer resolver.Close()
	types := ktypes.New()
	account, err := findAccount(types, resolver.kernel)
	if os.Getenv("KTRACE_GUEST") != "" && runtime.GOARCH == "amd64" {
		check(t, err) // Debian's kernels for x86-64 show it, even without a PMU
	}

	for _, mode := range []object.LBRMode{object.LBROff, object.LBRCallStack, object.LBRReplay, object.LBRKernel} {
		check(t, (&lbr{mode: mode, account: account}).configure(spec))
		name := "user_stack"
		if mode == object.LBRKernel {
			name = "branches"
		}
		r := loadRig(t, spec, name, nil)
		if calls := callsSnapshot(t, r.Programs[name]); calls != (mode != object.LBROff) {
			t.Errorf("mode %d: the verified program calls the helper: %v", mode, calls)
		}
		r.run(t)
		got := r.result(t)
		if mode == object.LBRKernel {
			if branches := resolver.Branches(got.blob); got.number != 1 || len(branches) != 0 {
				t.Errorf("%d captures gave the branches %v", got.number, branches)
			}
			continue
		}
		stack := resolver.Stack(typetag.Ustack, got.blob)
		isTest := func(f event.Frame) bool { return strings.HasSuffix(f.Symbol, t.Name()) }
		if stack.Source != event.SourceFP || !slices.ContainsFunc(stack.Frames, isTest) {
			t.Errorf("mode %d: got %s %q, want this test's own frames by frame pointers", mode, stack.Source, names(stack))
		}
	}

	// The self-test's program loads too, and tells that there is nothing to read.
	if _, err := testedLBR(types, resolver.kernel); err != nil && account != nil {
		probe := must(newSnapshotProbe(account))(t)
		defer probe.close()
		if taken, err := probe.take(); err == nil && taken.check(object.LBRCallStack, probe.chain[:]) == nil {
			t.Error("the self-test passed with the LBR off")
		}
	}
}

// The LBR's code passes the verifier in every kind of probe that can reach it.
func TestKernelLBRLoadsInEveryProbe(t *testing.T) {
	needRoot(t)
	inGuest := os.Getenv("KTRACE_GUEST") != ""
	compiled := compileRig(t, false)
	for _, kind := range []struct {
		program ebpf.ProgramType
		context int64
		mode    object.LBRMode
	}{
		{ebpf.TracePoint, 0, object.LBRCallStack},
		{ebpf.Kprobe, 0, object.LBRReplay},
		{ebpf.Tracing, object.ContextTrampoline, object.LBRCallStack},
		{ebpf.PerfEvent, object.ContextSample | object.ContextHardware, object.LBRReplay},
	} {
		for program, mode := range map[string]object.LBRMode{"user_stack": kind.mode, "branches": object.LBRKernel} {
			spec := placed(compiled, program, kind.context)
			p := spec.Programs[program]
			if p.Type = kind.program; p.Type == ebpf.Tracing {
				if !inGuest {
					continue // function probes belong in a guest
				}
				p.AttachType, p.AttachTo = ebpf.AttachTraceFEntry, "vfs_read"
			}
			check(t, (&lbr{mode: mode}).configure(spec))
			if !callsSnapshot(t, loadRig(t, spec, program, nil).Programs[program]) {
				t.Errorf("%s in a %s does not read the LBR", program, p.Type)
			}
		}
	}
}

// Records are dropped when they are left from another time, or were made for another user of the LBR.
func TestKernelForeignRecords(t *testing.T) {
	needRoot(t)
	r := loadModelRig(t, compileRig(t, true), "open_calls", object.LBRCallStack)
	ours := r.model
	foreign := []record{{0x7000, 0x7100, 0}, {0x7200, 0x7300, 0}, {0x7400, 0x7500, 0}}
	for _, c := range []struct {
		name   string
		change func(*model)
		want   []branch
	}{
		{"a stale tail", func(m *model) { m.read([]record{{0x1000, 0x2000, 0}}) }, []branch{{0x1000, 0x2000}}},
		{"nothing but a stale tail", func(m *model) { m.read(nil) }, nil},
		{"no event is on", func(m *model) { m.Users = 0 }, nil},
		{"a profiler has the filter", func(m *model) { m.Filter = selectKernel }, nil},
		{"XSAVES has left the last snapshot", func(m *model) { m.Xsave = m.Address }, nil},
		{"XSAVES has written", func(m *model) { m.Xsave, m.XsaveHeader, m.Count = m.Address, 1<<15, 1 }, []branch{{0x7000, 0x7100}}},
	} {
		r.model = ours
		r.model.read(foreign)
		c.change(&r.model)
		r.storeModel(t)
		r.run(t)
		if got, _ := r.result(t).blob.split(object.UserStackHeader); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %x, want %x", c.name, got, c.want)
		}
	}
}

// A kernel that keeps no count gives the true length.
func TestKernelRecordsWithoutACount(t *testing.T) {
	needRoot(t)
	r := loadModelRig(t, compileRig(t, true), "open_calls", object.LBRCallStack, object.VarLBRCount, object.VarLBREntries)
	r.model.read([]record{{0x1000, 0x2000, 0}, {0x7200, 0x7300, 0}})
	r.model.Count, r.model.Depth = 0, 1
	r.storeModel(t)
	r.run(t)
	if got, _ := r.result(t).blob.split(object.UserStackHeader); !slices.Equal(got, []branch{{0x1000, 0x2000}}) {
		t.Errorf("got %x", got)
	}
}

// In the middle of a context switch the records may be those of the thread before.
func TestKernelNoRecordsInASwitch(t *testing.T) {
	needRoot(t)
	for context, want := range map[int64]int{object.ContextRaw: 1, object.ContextRaw | object.ContextSwitch: 0} {
		spec := placed(compileRig(t, true), "", context)
		check(t, spec.Variables["target_pid"].Set(uint64(os.Getpid())))
		r := loadModelRig(t, spec, "user_stack", object.LBRCallStack)
		if got := r.feed(t, []record{{0x1000, 0x2000, 0}}).blob.info().Branches(); got != want {
			t.Errorf("context %#x: kept %d records, want %d", context, got, want)
		}
	}
}

// The kernel's branches get names, without those of the probe and of user code.
func TestKernelBranches(t *testing.T) {
	needRoot(t)
	spec := compileRig(t, true)
	resolver := must(Open(Options{Mode: "fp"}))(t)
	check(t, resolver.Configure(spec))
	defer resolver.Close()
	at := func(name string, offset uint64) uint64 {
		address, found := resolver.kernel.Lookup(name)
		if !found {
			t.Fatalf("the kernel has no %s", name)
		}
		return address + offset
	}
	got := loadModelRig(t, spec, "branches", object.LBRKernel).feed(t, []record{
		{at("bpf_trace_run2", 9), at("bpf_get_branch_snapshot", 0), 0},
		{at("vfs_read", 8), at("bpf_trace_run2", 0), 0},
		{at("rw_verify_area", 7), at("vfs_read", 6), 0},
		{at("ksys_read", 5), at("vfs_read", 0), 0},
		{0x401000, at("ksys_read", 0), 0},
	})
	var lines []string
	for _, b := range resolver.Branches(got.blob) {
		lines = append(lines, fmt.Sprintf("%s+%d → %s+%d", b.From.Symbol, b.From.Offset, b.To.Symbol, b.To.Offset))
	}
	if want := []string{"rw_verify_area+7 → vfs_read+6", "ksys_read+5 → vfs_read+0"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}

// callsSnapshot looks in what the verifier has left of a program for the argument that only the
// snapshot takes. The call itself has been rewritten, and from 6.10 on inlined.
func callsSnapshot(t *testing.T, program *ebpf.Program) bool {
	const snapshotSize = object.MaxBranches * 24
	return slices.ContainsFunc(must(must(program.Info())(t).Instructions())(t), func(i asm.Instruction) bool {
		return i.OpCode.ALUOp() == asm.Mov && (i.Dst == asm.R2 || i.Dst == asm.R3) && i.Constant == snapshotSize
	})
}

func names(stack *event.Stack) (names []string) {
	for _, frame := range stack.Frames {
		names = append(names, frame.Symbol+frame.Marker)
	}
	return names
}
