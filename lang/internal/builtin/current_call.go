package builtin

import (
	"strconv"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var firedByThreads = &Context{"the probes that a thread fires", func(t probe.Traits) bool { return t.Shape != probe.None && t.Shape != probe.Cursor }}

var currentCall = []Builtin{
	{
		Name: "current_syscall", Signatures: sigs("int32 current_syscall"), Where: firedByThreads,
		Lower: func(c Call) ir.Expr {
			return ir.Extend(ir.Int32, ir.C(ir.Uint64, "current_call.h", "kt_current_call({0})", savedWord(c, object.SavedNumber)))
		},
		Doc:     "The number of the system call that the thread is in. It is -1 outside any, and in a 32-bit one.",
		Example: `rawtracepoint:sched_switch /current_syscall >= 0/ { @[syscall_name(current_syscall)] = count() }`,
	},
	{
		Name: "current_syscall_arg", Signatures: sigs("uint64 current_syscall_arg(const int n)"), MinArgs: 1, MaxArgs: 1, Where: firedByThreads,
		Lower: func(c Call) ir.Expr {
			const lastArgument = 5
			return ir.C(ir.Uint64, "current_call.h", "kt_saved_word({0})", savedWord(c, strconv.Itoa(int(constant(c, 0, 0, lastArgument)))))
		},
		Doc:     "An argument of that call, from 0 to 5. It means nothing while `current_syscall` is -1.",
		Example: `rawtracepoint:sched_switch /current_syscall == syscall_id("read")/ { @fds[comm, current_syscall_arg(0)] = count() }`,
	},
	{
		Name: "syscall_id", Signatures: sigs("int32 syscall_id(const string name)"), MinArgs: 1, MaxArgs: 1,
		Lower:   func(c Call) ir.Expr { return ir.As(ir.Int32, bound(object.BindSyscallNumber)(c)) },
		Doc:     "The number of a system call on the machine that runs the script.",
		Example: `begin { print(syscall_name(syscall_id("getppid"))); exit() }`, Output: "getppid\n",
	},
}

// savedWord is bound at load, since an object may run on another CPU.
func savedWord(c Call, which string) ir.Expr {
	return &ir.Bound{Typed: ir.Typed{T: ir.Uint64}, Binding: object.Binding{Kind: object.BindSavedWord, Name: which, Type: object.Uint, Span: c.Span()}}
}
