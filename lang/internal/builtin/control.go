package builtin

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var control = []Builtin{
	{
		Name: "exit", Signatures: sigs("void exit(int code = 0)"), MaxArgs: 1, Lower: exit,
		Doc:     "Ends the block and the run. No probe fires after it; then `end` runs and the maps are printed.",
		Example: `begin { exit(); print("never") } end { print("done") }`, Output: "done\n",
	},
	{
		Name: "signal", Signatures: sigs("void signal(const string name)", "void signal(uint32 number)"), MinArgs: 1, MaxArgs: 1, Unsafe: true,
		Lower: signal("signal", "kt_send_signal"),
		Doc:   "Sends a signal to the current process.", Example: `tracepoint:syscalls:sys_enter_reboot { signal("SIGSTOP") }`,
	},
	{
		Name: "signal_thread", Signatures: sigs("void signal_thread(const string name)", "void signal_thread(uint32 number)"), MinArgs: 1, MaxArgs: 1, Unsafe: true,
		Lower: signal("signal_thread", "kt_send_signal_thread"),
		Doc:   "Sends a signal to the current thread.", Example: `tracepoint:syscalls:sys_enter_reboot { signal_thread(19) }`,
	},
	{
		Name: "override", Signatures: sigs("void override(uint64 result)"), MinArgs: 1, MaxArgs: 1, Unsafe: true, Lower: override,
		Where:   &Context{"kprobes", func(t probe.Traits) bool { return atEntry.Allows(t) && !t.User }},
		Doc:     "Makes the function return at once with this result. The kernel must be built for it, and must allow error injection in that function.",
		Example: `kprobe:__x64_sys_getuid /comm == "id"/ { override(4242) }`,
	},
	{
		Name: "write_user", Signatures: sigs("bool write_user(T *to, T *from, const int length)"), MinArgs: 3, MaxArgs: 3, Unsafe: true, Lower: writeUser,
		Doc:     "Writes the bytes of a value, or of what a pointer points at, into the current process. It gives whether that worked.",
		Example: `tracepoint:syscalls:sys_enter_chdir /pid == cpid/ { write_user(args.filename, "/", 2) }`,
	},
	{
		Name: "unwatch", Signatures: sigs("void unwatch(uint64 address)"), MinArgs: 1, MaxArgs: 1,
		Lower: func(c Call) ir.Expr { return emit(c, object.Unwatch, "", ir.As(ir.Uint64, address(c, 0))) },
		Doc:   "Removes the watchpoints on an address.", Example: `watchpoint:0x10000000:8:w { unwatch(0x10000000) }`,
	},
	{
		Name: "speculate", Signatures: sigs("void speculate()"), Lower: bare(object.Speculate),
		Doc:     "Holds back what this thread, or goroutine, prints from here on, until its `commit()` or `discard()`. See [calls](calls.md#speculation).",
		Example: `begin { speculate(); print(1); discard(); speculate(); print(2); commit(); exit() }`, Output: "2\n",
	},
	{
		Name: "commit", Signatures: sigs("void commit()"), Lower: bare(object.Commit),
		Doc: "Prints what `speculate()` has held back.", Example: `begin { speculate(); print(1); commit(); print(2); exit() }`, Output: "1\n2\n",
	},
	{
		Name: "commit_on_error", Signatures: sigs("void commit_on_error()"), Lower: bare(object.CommitOnError),
		Doc:     "In a return probe that has just called `out(retval)`: `commit()` if that is a Go `error` or a Rust `Err`, and otherwise `discard()`.",
		Example: `uprobe:libc:open { speculate() } uretprobe:libc:open { out(retval); commit_on_error() }`,
	},
	{
		Name: "discard", Signatures: sigs("void discard()"), Lower: bare(object.Discard),
		Doc: "Drops what `speculate()` has held back.", Example: `begin { speculate(); print(1); discard(); print(2); exit() }`, Output: "2\n",
	},
	{
		Name: "snapshot", Signatures: sigs("void snapshot()"), Lower: bare(object.Snapshot),
		Doc:     "Has the [flight recorder](recording.md#the-flight-recorder) write the latest events to a file.",
		Example: `tracepoint:syscalls:sys_exit_fsync /args.ret < 0/ { snapshot() }`,
	},
	{
		Name: "getopt", Signatures: sigs("bool getopt(const string name)", "T getopt(const string name, const T default, const string help = \"\")"), MinArgs: 1, MaxArgs: 3, Lower: getopt,
		Doc:     "The value of `-- --name=value` on the command line. Its type is the default's: a bool, an integer or a string. `-- --help` lists a script's options.",
		Example: `begin { print((getopt("depth", 3, "how deep"), getopt("all"))); exit() }`, Output: "(3, false)\n",
	},
}

// bare lowers a builtin that only tells user space of itself.
func bare(action object.Action) func(Call) ir.Expr {
	return func(c Call) ir.Expr { return emit(c, action, "") }
}

func exit(c Call) ir.Expr {
	code := ir.Expr(ir.Literal(0))
	if c.Len() == 1 {
		code = integer(c, 0)
	}
	stop := ir.C(ir.VoidType, "", "kt_exit({0})", code)
	return &ir.Block{Typed: ir.Typed{T: ir.NeverType}, Statements: list(stop, &ir.Jump{Keyword: "return"})}
}

func failures(c Call, name string) ir.Expr {
	return &ir.Counter{Kind: object.HelperFailed, Span: c.Span(), Subject: name}
}

func signal(name, function string) func(Call) ir.Expr {
	return func(c Call) ir.Expr {
		const maxSignal = 64
		number := c.Arg(0)
		if number.Type().Kind == ir.String {
			word := "SIG" + strings.TrimPrefix(strings.ToUpper(literal(c, 0)), "SIG")
			if unix.SignalNum(word) == 0 {
				c.Fail(0, "kill -l lists them", "there is no signal %s", word)
			}
			number = ir.Literal(int64(unix.SignalNum(word)))
		} else if _, known := integer(c, 0).(*ir.Const); known {
			constant(c, 0, 1, maxSignal)
		}
		return ir.C(ir.VoidType, "helpers.h", "kt_succeeded("+function+"({0}), {1})", number, failures(c, name))
	}
}

func override(c Call) ir.Expr {
	c.Program().Registers = true
	return ir.C(ir.VoidType, "helpers.h", "kt_override_return(ctx, {0})", address(c, 0))
}

func writeUser(c Call) ir.Expr {
	to, size := address(c, 0), constant(c, 2, 1, object.LongestString)
	bytes := &ir.Load{Typed: ir.Typed{T: ir.ArrayOf(ir.Uint8, int(size))}, Address: bytesOf(c, 1), Span: c.Span()}
	return codef(ir.BoolType, "helpers.h", list(to, bytes, failures(c, "write_user")), "kt_succeeded(kt_write_user({0}, {1}, %d), {2})", size)
}

func getopt(c Call) ir.Expr {
	option := object.Option{Name: literal(c, 0), Type: object.Bool, Default: "false"}
	t := ir.BoolType
	if option.Name == "" || option.Name == "help" || strings.ContainsAny(option.Name, "= ") {
		c.Fail(0, "", "an option cannot be named %q", option.Name)
	}
	if c.Len() > 1 {
		k, known := c.Arg(1).(*ir.Const)
		switch {
		case !known:
			c.Fail(1, "", "the default must be a literal")
		case k.T.Kind == ir.Bool:
			option.Default = strconv.FormatBool(k.Bits != 0)
		case k.T.Kind == ir.String:
			t, option.Type, option.Default = ir.StringOf(max(c.Config().MaxStrlen, k.T.Size)), object.String, k.CString()
		case k.T.Signed:
			t, option.Type, option.Default = ir.Int64, object.Int, strconv.FormatInt(int64(k.Bits), 10)
		default:
			t, option.Type, option.Default = ir.Uint64, object.Uint, strconv.FormatUint(k.Bits, 10)
		}
	}
	if c.Len() == 3 {
		option.Help = literal(c, 2)
	}
	c.DeclareOption(option)
	return &ir.Bound{Typed: ir.Typed{T: t}, Binding: object.Binding{Kind: object.BindOption, Name: option.Name, Type: option.Type, Span: c.Span()}}
}
