package builtin

import (
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/binary/location"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var (
	withArguments = &Context{"function probes, tracepoints, raw tracepoints and USDT probes", func(t probe.Traits) bool {
		return t.Function || t.Shape == probe.Record || t.Shape == probe.Typed || t.Shape == probe.Operands
	}}
	withNumberedArguments = &Context{"function probes, raw tracepoints and USDT probes", func(t probe.Traits) bool {
		return t.Function || t.Shape == probe.Typed || t.Shape == probe.Operands
	}}
	inFunctions     = &Context{"function probes", func(t probe.Traits) bool { return t.Function }}
	atEntry         = &Context{"kprobes and uprobes", func(t probe.Traits) bool { return t.Shape == probe.Registers && !t.Returns }}
	inUserFunctions = &Context{"uprobes and uretprobes", func(t probe.Traits) bool { return t.Function && t.User }}
	onReturn        = &Context{"kretprobes, uretprobes and fexit", func(t probe.Traits) bool { return t.Returns }}
	withRegisters   = &Context{"kprobes, uprobes, their return probes, USDT probes and perf events", hasRegisters}
)

func hasRegisters(t probe.Traits) bool {
	return t.Shape == probe.Registers || t.Shape == probe.Operands || t.Shape == probe.Sample
}

var context = []Builtin{
	{
		Name: "args", Signatures: sigs("args", "args.name"), Where: withArguments, Lower: arguments,
		Doc: "The arguments of a function, with the names and types of its BTF or DWARF prototype, or the fields of a tracepoint. " +
			"In a return probe they are the values at entry. `ktrace -lv` lists them.",
		Example: `tracepoint:syscalls:sys_enter_openat { print(str(args.filename)) }`,
	},
	{
		Name: "locals", Signatures: sigs("locals", "locals.name"), Where: atEntry,
		Lower:   func(c Call) ir.Expr { return &ir.Arguments{Span: c.Span(), Locals: true} },
		Doc:     "The variables that are in scope at a line or an offset, by the DWARF of the program or the kernel. `ktrace -lv` lists them.",
		Example: `uprobe:libc:malloc+0 < out(locals) >`,
	},
	{
		Name: "goid", Signatures: sigs("uint64 goid"), Where: inUserFunctions, Lower: goroutineID,
		Doc:     "The id of the running goroutine, in a Go function. Key on it in place of `tid`, since a goroutine changes threads.",
		Example: `uprobe:./server:main.handle { @start[goid] = nsecs }`,
	},
	{
		Name: "task_id", Signatures: sigs("uint64 task_id"), Where: inFunctions,
		Lower:   func(Call) ir.Expr { return ir.C(ir.Uint64, "user_call.h", "kt_task_id(ctx)").Giving(ir.CurrentThread) },
		Doc:     "A number for what runs the call: the goroutine in a Go function, and otherwise the thread.",
		Example: `uprobe:libc:malloc { @[task_id] = count() }`,
	},
	{
		Name: "call_id", Signatures: sigs("uint64 call_id"), Where: inUserFunctions,
		Lower: func(c Call) ir.Expr {
			c.Program().PairsCalls = true
			return ir.C(ir.Uint64, "user_call.h", "kt_call_id(ctx)")
		},
		Doc: "A number that is the same at a function's entry and at its return, and differs between the calls that are under way, " +
			"in Go too. A block that uses it leaves out inlined calls, which have no return.",
		Example: `uprobe:libc:malloc { @start[call_id] = nsecs } uretprobe:libc:malloc { @ = hist(nsecs - @start[call_id]); delete(@start, call_id) }`,
	},
	{
		Name: "ctx", Signatures: sigs("ctx.name", "ctx"), Lower: rawContext,
		Doc: "In an iterator, the object that it has reached. In a kprobe or uprobe, the `struct pt_regs *`. In a perf event, the `struct bpf_perf_event_data *`. Elsewhere, the address of the probe's raw context.", Example: `iter:task { print(ctx.task.pid) }`,
	},
	{
		Name: "argN", Signatures: sigs("uint64 arg0, arg1, ..."), Where: withNumberedArguments, Lower: numberedArgument,
		Doc:     "An argument by position, as its raw register. A USDT probe's argument is an `int64`, extended by the sign that its note gives.",
		Example: `uprobe:libc:malloc { @bytes = hist(arg0) }`,
	},
	{
		Name: "sargN", Signatures: sigs("uint64 sarg0, sarg1, ..."), Where: atEntry, Lower: stackArgument,
		Doc: "A word of the arguments that are passed on the stack.", Example: `uprobe:libc:getnameinfo { print(sarg0) }`,
	},
	{
		Name: "retval", Signatures: sigs("retval"), Where: onReturn, Lower: returnValue, Whole: wholeReturnValue,
		Doc: "The function's result, with the type of its prototype, so that `retval < 0` works. Without a prototype it is a `uint64`. " +
			"In a kretprobe or uretprobe a pointer adds and prints as a number, as in bpftrace, and yet has its members. The results of a Go function that has several are a tuple.",
		Example: `uretprobe:libc:malloc /retval == 0/ { @failed = count() }`,
	},
	{
		Name: "reg", Signatures: sigs("uint64 reg(const string name)"), MinArgs: 1, MaxArgs: 1, Where: withRegisters, Lower: register,
		Doc: "A register, such as `ip`, `sp` or `ax`. On any CPU, `go0` to `go8` are those in which Go passes arguments.", Example: `uprobe:libc:malloc { print(usym(reg("ip"))) }`,
	},
	{
		Name: "func", Signatures: sigs("string func"), Where: inFunctions, Lower: functionName,
		Doc:     "The name of the probed function, in return probes too. It can share a map or a variable with a `ksym`, or in a uprobe with a `usym`.",
		Example: `uprobe:libc:mall* { @[func] = count() }`,
	},
	{
		Name: "probe", Signatures: sigs("string probe"), Lower: func(c Call) ir.Expr { return siteName(c, object.MapProbeNames) },
		Doc: "The full name of the probe that fired.", Example: `begin { print(probe); exit() }`, Output: "begin\n",
	},
	{
		Name: "probetype", Signatures: sigs("const string probetype"), Lower: probeType,
		Doc: "The kind of the probe, or `special` for `begin`, `end` and `self`.", Example: `begin { print(probetype); exit() }`, Output: "special\n",
	},
	{
		Name: "any_task", Signatures: sigs("bool any_task"),
		Lower: func(c Call) ir.Expr {
			c.Program().AnyTask = true
			return ir.Truth(true)
		},
		Doc: "True. A block that uses it is not filtered by `--follow` or `-p`. It is for the second half of an event, " +
			"such as a wake-up or an I/O completion, which happens while some other task runs.",
		Example: `tracepoint:sched:sched_switch { @off[tid] = nsecs } tracepoint:sched:sched_wakeup /any_task && @off[args.pid]/ { @ = hist(nsecs - @off[args.pid]) }`,
	},
	{
		Name: "is_traced", Signatures: sigs("bool is_traced(struct task_struct *task)"), MinArgs: 1, MaxArgs: 1,
		Lower: func(c Call) ir.Expr {
			return ir.C(ir.BoolType, "follow_task.h", "(kt_is_traced({0}) != 0)", address(c, 0))
		},
		Doc: "Whether a task is among those that `-p`, `--follow`, `--cgroup`, `--container` and `--pod` choose. " +
			"An iterator visits every task, and this keeps it to those.",
		Example: `iter:task /is_traced(ctx.task)/ { @[ctx.task.comm, kstack] = count() }`,
	},
	{
		Name: "usermode", Signatures: sigs("uint8 usermode"), Lower: userMode,
		Doc: "1 if the probe fired in a program's own code, as `begin` and `end` do in ktrace's, else 0.", Example: `profile:hz:99 { @[usermode] = count() }`,
	},
}

func traits(c Call) probe.Traits { return c.Program().Kind.Traits() }

func arguments(c Call) ir.Expr { return &ir.Arguments{Span: c.Span()} }

func rawContext(c Call) ir.Expr {
	target := ir.VoidType
	switch traits(c).Shape {
	case probe.Cursor:
		return arguments(c)
	case probe.Sample:
		t := ir.PointerTo(c.KernelType("struct", "bpf_perf_event_data"))
		return c.Early("sample", codef(t, "sample.h", list(&ir.Work{C: "struct kt_sample"}), "kt_copy_sample(ctx, {0})"))
	case probe.Record:
		c.Program().Registers = true
	case probe.Registers, probe.Operands:
		c.Program().Registers, target = true, c.KernelType("struct", "pt_regs")
	}
	return ir.C(ir.PointerTo(target), "args.h", "kt_address_of(ctx)")
}

// useArguments notes that the program reads them, which in a return probe are the values at entry.
func useArguments(c Call) {
	c.Program().EntryArgs, c.Program().Arguments = traits(c).Returns, true
}

func wholeArguments(c Call) ir.Expr {
	t := &ir.Type{Kind: ir.Marked, Mark: typetag.Args}
	switch traits(c).Shape {
	case probe.Record:
		return ir.C(t, "args_record.h", "kt_whole_record(ctx, {0})", &ir.Work{C: "struct kt_syscall"})
	case probe.Cursor:
		return ir.C(t, "args.h", "kt_address_of(ctx)")
	}
	useArguments(c)
	return ir.C(t, "args_area.h", "kt_gather_args(ctx, {entry}, {0})", &ir.Work{C: "struct kt_area"})
}

const maxArguments = 24

func numberedArgument(c Call) ir.Expr {
	n := c.Number()
	if traits(c).Shape == probe.Operands {
		form, value := object.Relocation{Kind: object.RelocationUSDTForm, Index: n}, object.Relocation{Kind: object.RelocationUSDTValue, Index: n}
		return ir.C(ir.Int64, "args.h", "kt_usdt_arg(ctx, KT_RELOC({0}), KT_RELOC({1}))", &ir.Relocation{Relocation: form}, &ir.Relocation{Relocation: value})
	}
	if n >= probe.AreaRegisters && traits(c).Shape == probe.Registers || n >= maxArguments {
		c.Fail(Whole, "use args, or sarg0 and so on for arguments on the stack", "no argument %d is passed in a register", n)
	}
	useArguments(c)
	return ir.Argument(object.Relocation{Kind: object.RelocationArg, Index: n})
}

func stackArgument(c Call) ir.Expr {
	if c.Number() >= maxArguments {
		c.Fail(Whole, "", "only the first %d words on the stack can be read so", maxArguments)
	}
	c.Program().Registers = true
	return ir.Argument(object.Relocation{Kind: object.RelocationStackArg, Index: c.Number()})
}

func rawReturnValue() ir.Expr { return ir.Argument(object.Relocation{Kind: object.RelocationReturn}) }

func wholeReturnValue(c Call) ir.Expr {
	t := &ir.Type{Kind: ir.Marked, Mark: typetag.Retval}
	if traits(c).User {
		c.Program().Values = true
		return ir.C(t, "locate.h", "kt_whole_result(ctx, {values})")
	}
	return ir.As(t, rawReturnValue())
}

// readsResults reports whether retval is more than a register. Of a struct in C, C++ or Rust, it is the first register.
func readsResults(site *probe.Site, signature *probe.Signature) bool {
	return signature != nil && signature.Results != nil && (site.Go || site.Narrow || signature.Results.Unavailable["0"] == location.InFloat)
}

func goroutineID(c Call) ir.Expr {
	offset := &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationGoroutineID}}
	goroutine := ir.C(ir.Uint64, "args.h", "KT_FIELD(ctx, KT_RELOC_GOROUTINE) + KT_RELOC({0})", offset)
	return &ir.Load{Typed: ir.Typed{T: ir.Uint64}, Address: goroutine, Span: c.Span()}
}

func returnValue(c Call) ir.Expr {
	if c.Site() == nil {
		return ir.C(ir.Int64, "args_area.h", "kt_site_retval(ctx)")
	}
	signature := c.Signature(object.NeedReturnClass)
	if readsResults(c.Site(), signature) {
		return c.Results()
	}
	if signature == nil || signature.Return == nil {
		return rawReturnValue()
	}
	exact := func() *ir.Type { return c.TypeOf(signature.Return, c.Signature(object.NeedReturn)) }
	var t *ir.Type
	switch result := btf.UnderlyingType(signature.Return).(type) {
	case *btf.Void:
		c.Unfit("", "%s returns nothing, so it has no retval", c.Site().Func)
	case *btf.Pointer:
		t = &ir.Type{Kind: ir.Int, Size: 8, Pointee: exact}
		if traits(c).Shape == probe.Typed {
			t = exact()
		}
	case *btf.Enum:
		t = ir.Integer(int(result.Size), result.Signed)
	default:
		if t = c.TypeOf(result, signature); !t.IsScalar() {
			return rawReturnValue()
		}
	}
	return &ir.From{X: ir.Extend(t, rawReturnValue()), Owner: "retval"}
}

func register(c Call) ir.Expr {
	name := literal(c, 0)
	if !probe.HasRegister(name) {
		c.Fail(0, `"ip" and "sp" work on every CPU`, "this CPU has no register %q", name)
	}
	return ir.Argument(object.Relocation{Kind: object.RelocationRegister, Name: name})
}

func siteName(c Call, table string) *ir.Call {
	t := ir.StringOf(c.NameSize())
	site := ir.C(ir.Uint32, "args.h", "kt_site(ctx)")
	return codef(t, "helpers.h", list(&ir.Names{Map: table, Element: t}, site), "kt_name({dst}, %d, {0}, {1})", t.Words())
}

func functionName(c Call) ir.Expr {
	name, kind := siteName(c, object.MapFuncNames), traits(c)
	here := func() ir.Expr {
		return ir.Argument(object.Relocation{Kind: object.RelocationRegister, Name: "ip"})
	}
	switch {
	case !kind.User && (kind.Returns || kind.Shape == probe.Typed):
		name.Symbol = func() ir.Expr { return kernelSymbol(c, ir.C(ir.Uint64, "args.h", "kt_get_func_ip(ctx)")) }
	case !kind.User: // the kernel does not tell it inside a function
		name.Symbol = func() ir.Expr {
			return kernelSymbol(c, ir.C(ir.Uint64, "args.h", "(kt_get_func_ip(ctx) ?: {0})", here()))
		}
	case !kind.Returns:
		name.Symbol = func() ir.Expr { return userSymbol(c, here()) }
	}
	return name
}

func probeType(c Call) ir.Expr {
	if kind := c.Program().Kind; traits(c).Shape != probe.None || kind == probe.Interval {
		return ir.Text(string(kind))
	}
	return ir.Text("special")
}

func userMode(c Call) ir.Expr {
	if traits(c).Shape != probe.Sample {
		return ir.As(ir.Uint8, ir.Truth(traits(c).User || traits(c).Shape == probe.None && c.Program().Kind != probe.Interval))
	}
	return ir.C(ir.Uint8, "", "!kt_in_kernel({0})", ir.Argument(object.Relocation{Kind: object.RelocationRegister, Name: "ip"}))
}
