package stack

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf/link"
	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// scenes gives, for each checkpoint of testdata/calls.c, the source and the frames after "syscall checkpoint".
var scenes = map[object.LBRMode][]string{
	object.LBRCallStack: {
		`lbr plain main \S* __libc_start_main _start $`,
		`lbr tail_callee main \S* __libc_start_main _start $`,
		`lbr compare (\S* )+sorter main \S* __libc_start_main _start $`,
		`lbr\+fp (recurse_framed ){41}main `,
		`lbr\+fp (recurse ){41}main `,
		`lbr(\+fp)? catcher `,
	},
	object.LBRReplay: {
		`lbr(\+fp)? plain main `,
		`lbr(\+fp)? tail_callee main `,
		`lbr(\+fp)? compare (\S* )+sorter main `,
		`lbr\+fp (recurse_framed ){41}main `,
		`lbr\+fp (recurse ){41}main `,
		`lbr\+fp catcher main `,
	},
	object.LBROff: {
		`fp plain main `,
		`fp tail_callee main `,
		`fp compare (\S* )+sorter main `,
		`fp (recurse_framed ){41}main `,
		`fp (recurse ){41}main `,
		`fp catcher main `,
	},
}

// A real program is stepped through one instruction at a time, to fill a model
// of the LBR and to know its true stack. After each step the shipped code takes
// a stack, which must hold no frame that the true one lacks. Only a walk that
// starts inside the C library is excused, since that code differs between machines.
func TestKernelLBRModel(t *testing.T) {
	needRoot(t)
	program, spec := buildCalls(t), compileRig(t, true)
	runtime.LockOSThread() // ptrace belongs to a thread
	defer runtime.UnlockOSThread()
	thread := startStepped(t, program)
	check(t, spec.Variables["target_pid"].Set(uint64(thread.pid)))
	resolver := must(Open(Options{Use: object.UsesUserStack, Mode: "fp", PID: thread.pid}))(t)
	defer resolver.Close()

	rigs := map[object.LBRMode]*rig{}
	for mode := range scenes {
		rigs[mode] = loadModelRig(t, spec, "user_stack", mode)
		// The signals that end a step are raised in the thread itself.
		defer must(link.AttachRawTracepoint(link.RawTracepointOptions{Name: "signal_generate", Program: rigs[mode].Programs["user_stack"]}))(t).Close()
	}
	rigs[object.LBRReplay].model.Depth = ringDepth

	stride := 1
	if os.Getenv("KTRACE_GUEST") != "" {
		stride = 7 // emulation is slow
	}
	scene, stale, changed, captures := 0, 0, true, map[object.LBRMode]uint64{}
	for steps := 1; ; steps++ {
		calls := rigs[object.LBRCallStack]
		if changed {
			calls.model.read(thread.callStack)
			calls.storeModel(t)
			rigs[object.LBRReplay].model.read(thread.ring)
			rigs[object.LBRReplay].storeModel(t)
		}
		op, number := thread.next(t)
		if op == x86asm.SYSCALL && number == unix.SYS_EXIT_GROUP {
			break
		}
		if changed = thread.step(t); changed {
			continue // the model was not yet up to date
		}
		atCheckpoint := op == x86asm.SYSCALL && number == unix.SYS_GETPPID
		if !atCheckpoint && steps%stride != 0 {
			continue
		}
		resolver.Poll()
		for mode, r := range rigs {
			got := r.result(t)
			stack := resolver.Stack(typetag.Ustack, got.blob)
			excused := stack.Source != event.SourceLBR && !atCheckpoint && stack.Frames[0].Object != program
			if got.number <= captures[mode] || !excused && !isSubsequence(addresses(stack), thread.trueStack()) {
				t.Errorf("mode %d, step %d, capture %d: got %s %q at %x, and the true stack is %x",
					mode, steps, got.number, stack.Source, names(stack), addresses(stack), thread.trueStack())
			}
			captures[mode] = got.number
			if r == calls && got.blob.info().Branches() != len(thread.callStack) {
				t.Fatalf("step %d: kept %d records, of which %d are valid", steps, got.blob.info().Branches(), len(thread.callStack))
			}
			if atCheckpoint {
				checkScene(t, mode, scene, stack)
			}
		}
		if tail := calls.model.Entries[calls.model.Count:]; len(tail) > 0 && tail[0].From != 0 {
			stale++
		}
		if atCheckpoint {
			scene++
		}
	}
	if scene != len(scenes[object.LBROff]) || stale == 0 {
		t.Errorf("saw %d scenes, and %d snapshots with a stale tail", scene, stale)
	}
}

func checkScene(t *testing.T, mode object.LBRMode, scene int, stack *event.Stack) {
	t.Helper()
	got := string(stack.Source) + " " + strings.Join(names(stack), " ") + " "
	if stack.Truncated {
		got += "truncated"
	}
	source, frames, _ := strings.Cut(scenes[mode][scene], " ")
	if want := "^" + source + " syscall checkpoint " + frames; !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("mode %d, scene %d: got %q, want %q", mode, scene, got, want)
	}
}

func addresses(stack *event.Stack) (list []uint64) {
	for _, frame := range stack.Frames {
		if frame.Marker == "" && !frame.Inlined {
			list = append(list, frame.Address)
		}
	}
	return list
}

// buildCalls uses clang, which is the compiler that runs fast in a guest too.
func buildCalls(t *testing.T) string {
	clang, _, err := cc.Clang(t.Context())
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "calls.c"), must(os.ReadFile("testdata/calls.c"))(t), 0o600))
	build := exec.Command(clang, "-O2", "-fomit-frame-pointer", "-Wl,-z,now", "calls.c", "-o", "calls")
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "calls")
}

const ringDepth = 16

// stepped is a thread under ptrace, and what its calls and returns would leave in an LBR.
type stepped struct {
	pid         int
	registers   unix.PtraceRegs
	instruction x86asm.Inst
	// These are newest first.
	callStack, ring []record
	frames          []trueFrame
}

type trueFrame struct{ slot, returnAddress uint64 }

// startStepped runs a program up to its entry point, past the dynamic loader.
func startStepped(t *testing.T, program string) *stepped {
	pid := must(syscall.ForkExec(program, []string{program}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Ptrace: true}}))(t)
	t.Cleanup(func() {
		check(t, unix.Kill(pid, unix.SIGKILL))
		must(unix.Wait4(pid, nil, 0, nil))(t)
	})
	s := &stepped{pid: pid}
	s.wait(t)
	const atEntry = 9
	auxv := blob(must(os.ReadFile("/proc/" + strconv.Itoa(pid) + "/auxv"))(t))
	var entry uintptr
	for i := 0; i < auxv.words(); i += 2 {
		if auxv.word(i) == atEntry {
			entry = uintptr(auxv.word(i + 1))
		}
	}
	original := make([]byte, 1)
	must(unix.PtracePeekText(pid, entry, original))(t)
	must(unix.PtracePokeText(pid, entry, []byte{0xcc}))(t)
	check(t, unix.PtraceCont(pid, 0))
	s.wait(t)
	must(unix.PtracePokeText(pid, entry, original))(t)
	s.registers.SetPC(uint64(entry))
	check(t, unix.PtraceSetRegs(pid, &s.registers))
	return s
}

func (s *stepped) wait(t *testing.T) {
	var status unix.WaitStatus
	if must(unix.Wait4(s.pid, &status, 0, nil))(t); status.StopSignal() != unix.SIGTRAP {
		t.Fatalf("the program has status %#x", status)
	}
	check(t, unix.PtraceGetRegs(s.pid, &s.registers))
}

// next decodes the next instruction, and gives the number that a system call would have.
func (s *stepped) next(t *testing.T) (x86asm.Op, uint64) {
	code := make([]byte, 16)
	must(unix.PtracePeekText(s.pid, uintptr(s.registers.PC()), code))(t)
	s.instruction, _ = x86asm.Decode(code, 64) // what it cannot decode is no call or return
	return s.instruction.Op, s.registers.Rax
}

// step reports whether the instruction was one that the LBR records.
func (s *stepped) step(t *testing.T) bool {
	from := s.registers.PC()
	check(t, unix.PtraceSingleStep(s.pid))
	s.wait(t)
	taken := record{from, s.registers.PC(), flagsCall}
	switch s.instruction.Op {
	case x86asm.CALL:
		s.frames = slices.Insert(s.frames, 0, trueFrame{s.registers.Rsp, from + uint64(s.instruction.Len)})
		s.callStack = slices.Insert(s.callStack[:min(len(s.callStack), object.MaxBranches-1)], 0, taken)
	case x86asm.RET:
		taken.Flags, s.callStack = flagsReturn, s.callStack[min(1, len(s.callStack)):]
	}
	// A frame ends when the stack is above it. In longjmp that is so once it has jumped.
	if op := s.instruction.Op; op == x86asm.RET || op == x86asm.JMP {
		s.frames = slices.DeleteFunc(s.frames, func(f trueFrame) bool { return f.slot < s.registers.Rsp })
	}
	if s.instruction.Op != x86asm.CALL && s.instruction.Op != x86asm.RET {
		return false
	}
	s.ring = slices.Insert(s.ring[:min(len(s.ring), ringDepth-1)], 0, taken)
	return true
}

func (s *stepped) trueStack() []uint64 {
	stack := []uint64{s.registers.PC()}
	for _, frame := range s.frames {
		stack = append(stack, frame.returnAddress)
	}
	return stack
}
