package stack

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/symbol"
)

// With the LBR forced on, the programs load, call the real helper, and fall back, since no event is open.
func TestKernelRealHelperFallsBack(t *testing.T) {
	needRoot(t)
	account, err := findAccount(ktypes.New(), symbol.NewKernel(symbol.Options{}))
	if os.Getenv("KTRACE_GUEST") != "" {
		check(t, err) // Debian's kernels show it, even without a PMU
	}
	spec := compileRig(t, false)
	check(t, spec.Variables["target_pid"].Set(uint64(os.Getpid())))
	resolver := must(Open(spec, Options{Mode: "fp"}))(t)
	defer resolver.Close()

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
		stack := resolver.Stack(object.MarkUstack, got.blob)
		isTest := func(f event.Frame) bool { return strings.HasSuffix(f.Symbol, t.Name()) }
		if stack.Source != event.SourceFP || !slices.ContainsFunc(stack.Frames, isTest) {
			t.Errorf("mode %d: got %s %q, want this test's own frames by frame pointers", mode, stack.Source, names(stack))
		}
	}

	// The self-test's program loads too, and tells that there is nothing to read.
	if _, stacks, _ := SelfTest(ktypes.New()); stacks.Missing != nil && account != nil {
		camera := must(newCamera(account))(t)
		defer camera.close()
		if taken, err := camera.take(); err == nil && taken.check(object.LBRCallStack, camera.chain[:]) == nil {
			t.Error("the self-test passed with the LBR off")
		}
	}
}

// callsSnapshot looks in what the verifier has left of a program for the argument that only the
// snapshot takes. The call itself has been rewritten, and from 6.10 on inlined.
func callsSnapshot(t *testing.T, program *ebpf.Program) bool {
	const snapshotSize = object.MostBranches * 24
	return slices.ContainsFunc(must(must(program.Info())(t).Instructions())(t), func(i asm.Instruction) bool {
		return i.OpCode.ALUOp() == asm.Mov && i.Dst == asm.R2 && i.Constant == snapshotSize
	})
}

func names(stack *event.Stack) (names []string) {
	for _, frame := range stack.Frames {
		names = append(names, frame.Symbol+frame.Marker)
	}
	return names
}
