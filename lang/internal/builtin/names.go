package builtin

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var numberNames = []Builtin{
	{
		Name: "strerror", Signatures: sigs("string strerror(int errno)"), MinArgs: 1, MaxArgs: 1, Lower: strerror,
		Doc: "What an error number means.", Example: `begin { print(strerror(ENOENT)); exit() }`, Output: "No such file or directory\n",
	},
	{
		Name: "signal_name", Signatures: sigs("string signal_name(int signal)"), MinArgs: 1, MaxArgs: 1, Lower: signalName,
		Doc: "What a signal means, as strsignal(3) words it, or `N/A` for a number past the last.", Example: `begin { print(signal_name(9)); exit() }`, Output: "Killed\n",
	},
	{
		Name: "syscall_name", Signatures: sigs("string syscall_name(int number)"), MinArgs: 1, MaxArgs: 1, Lower: syscallName,
		Doc: "The name of one of this CPU's system calls, or `syscall_` and the number. Inside a 32-bit call it goes by those calls' numbers, " +
			"so name a number in the probe that gets it.",
		Example: `begin { print(syscall_name(435)); exit() }`, Output: "clone3\n",
	},
	{
		Name: "syscall_number", Signatures: sigs("int32 syscall_number"), Where: inTracepoints, Lower: syscallField(probe.SyscallNumberField, ir.Int32),
		Doc:     "In a `syscalls` tracepoint, the call's number. Unlike a member of `args`, it can be read where the probes are named at load.",
		Example: `tracepoint:syscalls:sys_enter_open* { @[syscall_name(syscall_number)] = count() }`,
	},
	{
		Name: "syscall_result", Signatures: sigs("int64 syscall_result"), Where: inTracepoints, Lower: syscallField("ret", ir.Int64),
		Doc: "`args.ret` at a system call's exit. Like `syscall_number`, it can be read where the probes are named at load.", Example: `tracepoint:syscalls:sys_exit_open* /syscall_result < 0/ { @ = count() }`,
	},
	{
		Name: "syscall_has_tracepoint", Signatures: sigs("bool syscall_has_tracepoint(uint64 number)"), MinArgs: 1, MaxArgs: 1, Lower: syscallHasTracepoint,
		Doc:     "Whether this kernel has `syscalls` tracepoints for a call. One that it does not implement has none.",
		Example: `begin { print(syscall_has_tracepoint(9999)); exit() }`, Output: "false\n",
	},
	{
		Name: "in_32bit_call", Signatures: sigs("bool in_32bit_call"), Lower: in32BitCall,
		Doc:     "Whether the thread is inside a 32-bit system call. The kernel fires `raw_syscalls` for those, but no `syscalls` tracepoint.",
		Example: `begin { print(in_32bit_call); exit() }`, Output: "false\n",
	},
}

// capitalized gives back the C library's wording, which Go starts in lower case.
func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func errorTexts() []string {
	texts := make([]string, unix.EHWPOISON+1)
	texts[0] = "Success"
	for errno := unix.Errno(1); errno <= unix.EHWPOISON; errno++ {
		if unix.ErrnoName(errno) != "" {
			texts[errno] = capitalized(errno.Error())
		}
	}
	return texts
}

func signalName(c Call) ir.Expr {
	const firstRealTime, lastRealTime = 34, 64
	var texts []string
	for signal := range unix.Signal(lastRealTime + 1) {
		switch {
		case unix.SignalName(signal) != "":
			texts = append(texts, capitalized(signal.String()))
		case signal >= firstRealTime:
			texts = append(texts, "Real-time signal "+strconv.Itoa(int(signal-firstRealTime)))
		default:
			texts = append(texts, "Unknown signal "+strconv.Itoa(int(signal)))
		}
	}
	index := codef(ir.Uint64, "", list(integer(c, 0)), "({0} < %d ? {0} : %[1]d)", len(texts))
	return &ir.Lookup{Typed: ir.Typed{T: nameType}, Texts: append(texts, "N/A"), Index: index}
}

// nameType holds every text of the tables, and a prefix with any number after it.
var nameType = ir.StringOf(56)

// orNumber gives name(number) or, if that is empty, the prefix and the number, so that no two numbers look alike.
func orNumber(number ir.Expr, prefix string, name func(number ir.Expr) ir.Expr) ir.Expr {
	v := &ir.Var{Name: "number", Type: ir.Int64}
	held := &ir.Get{Var: v}
	return &ir.Block{
		Typed: ir.Typed{T: nameType}, Vars: []*ir.Var{v}, Statements: list(&ir.Assign{Var: v, Value: number}),
		Result: codef(nameType, "numbers.h", list(name(held), ir.As(nameType, ir.Text(prefix)), held), "kt_name_or_number({dst}, %d, {0}, {1}, {2})", nameType.Words()),
	}
}

func strerror(c Call) ir.Expr {
	texts, number := errorTexts(), integer(c, 0)
	if k, known := number.(*ir.Const); known && k.Bits < uint64(len(texts)) && texts[k.Bits] != "" {
		return ir.Text(texts[k.Bits])
	}
	return orNumber(number, "Unknown error ", func(index ir.Expr) ir.Expr {
		return &ir.Lookup{Typed: ir.Typed{T: nameType}, Texts: texts, Index: index}
	})
}

var inTracepoints = &Context{"tracepoints", func(t probe.Traits) bool { return t.Shape == probe.Record }}

func syscallField(name string, t *ir.Type) func(Call) ir.Expr {
	return func(Call) ir.Expr {
		return ir.Extend(t, ir.C(ir.Uint64, "args_record.h", "KT_FIELD(kt_fields(ctx), {0})", &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationField, Name: name}}))
	}
}

func in32BitCall(Call) ir.Expr { return ir.C(ir.BoolType, "compat.h", "kt_in_32bit_call()") }

// The table is filled at load, since an object may run on another CPU.
func syscallName(c Call) ir.Expr {
	binding := object.Binding{Kind: object.BindSyscallNames, Type: object.String, Span: c.Span()}
	number := integer(c, 0)
	_, isLiteral := number.(*ir.Const)
	return orNumber(number, "syscall_", func(index ir.Expr) ir.Expr {
		table := ir.Expr(ir.Literal(0))
		if !isLiteral {
			table = in32BitCall(c)
		}
		index = codef(ir.Uint64, "", list(index, table), "({0} < %d ? {0} + {1} * %[1]d : -1ULL)", object.SyscallNumbers)
		return &ir.Bound{Typed: ir.Typed{T: nameType}, Binding: binding, Index: index, Length: 2 * object.SyscallNumbers}
	})
}

func syscallHasTracepoint(c Call) ir.Expr {
	table := &ir.Bound{Typed: ir.Typed{T: ir.StringOf(object.SyscallNumbers + 1)}, Binding: object.Binding{Kind: object.BindSyscallEvents, Type: object.String, Span: c.Span()}}
	return codef(ir.BoolType, "search.h", list(table, integer(c, 0)), "(kt_character({0}, %d, {1}) == '1')", table.T.Words())
}
