package builtin

import (
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

const maxFrames = 1024

var symbols = []Builtin{
	{
		Name: "kstack", Signatures: sigs("kstack", "kstack(bpftrace | perf | raw, const int frames)"), MaxArgs: 2, Lower: kstack,
		Doc:     "The kernel's stack, or in an iterator that of its task, of up to 127 frames unless a limit is given. Both arguments are optional. See [stacks](stacks.md).",
		Example: `profile:hz:99 { @[kstack(perf, 5)] = count() }`,
	},
	{
		Name: "ustack", Signatures: sigs("ustack", "ustack(bpftrace | perf | raw | build_id | mixed, const int frames)"), MaxArgs: 2, Lower: ustack,
		Doc:     "The stack of the current thread, or of an iterator's task, by the program's unwind tables, the CPU's branch records where they work, and frame pointers. `mixed` adds the [frames of Python, Java, Node, Ruby and PHP](runtimes.md).",
		Example: `profile:hz:99 { @[ustack] = count() }`,
	},
	{
		Name: "dw_ustack", Signatures: sigs("dw_ustack", "dw_ustack(bpftrace | perf | raw | build_id | mixed, const int frames)"), MaxArgs: 2, Lower: ustack,
		Doc:     "The same as `ustack`, under bpftrace's name for a stack by unwind tables.",
		Example: `profile:hz:99 { @[dw_ustack(5)] = count() }`,
	},
	{
		Name: "branches", Signatures: sigs("branches"), Lower: branches,
		Doc:     "The last branches that the kernel took before the probe, taken ahead of the predicate. It is empty on a CPU without branch records.",
		Example: `kretprobe:vfs_open /retval < 0/ < out(branches) >`,
	},
	{
		Name: "ksym", Signatures: sigs("ksym(uint64 address)"), MinArgs: 1, MaxArgs: 1, Lower: ksym,
		Doc: "The name of a kernel address, for printing.", Example: `begin { print(ksym(kaddr("vfs_open"))); exit() }`, Output: "vfs_open\n",
	},
	{
		Name: "usym", Signatures: sigs("usym(uint64 address)"), MinArgs: 1, MaxArgs: 1, Lower: usym,
		Doc: "The name of an address in the current process, for printing.", Example: `uprobe:libc:pthread_create { print(usym(arg2)) }`,
	},
	{
		Name: "kaddr", Signatures: sigs("uint64 kaddr(const string name)"), MinArgs: 1, MaxArgs: 1, Lower: bound(object.BindKernelSymbol),
		Doc: "The address of a kernel symbol, which is looked up at the start.", Example: `interval:1s { print(*kaddr("avenrun") >> 11) }`,
	},
	perCPUValue,
	{
		Name: "uaddr", Signatures: sigs("T *uaddr(const string name)"), MinArgs: 1, MaxArgs: 1, Lower: uaddr,
		Where:   &Context{"uprobes, uretprobes and USDT probes", func(t probe.Traits) bool { return t.User }},
		Doc:     "A pointer to a symbol of the probed file, wherever that is loaded. It points at an unsigned integer of the symbol's size, else at a `uint64`.",
		Example: `uprobe:libc:getopt { print(*uaddr("optind")) }`,
	},
	{
		Name: "global", Signatures: sigs("T global(const string name)", "T global(const string file, const string name)"), MinArgs: 1, MaxArgs: 2, Lower: global,
		Doc:     "A global or thread-local variable of a program or a library, with its type. See [variables](programs.md#global-variables).",
		Example: `uprobe:./server:main.handle < out(global("os.Args")) >`,
	},
	{
		Name: "errno", Signatures: sigs("int32 errno"), Lower: errno,
		Doc:     "The current thread's `errno`, under glibc.",
		Example: `uretprobe:libc:open /(int32)retval < 0/ < out(errno) >`,
	},
}

func stackType(c Call, mark typetag.Kind) *ir.Type {
	modes := []string{"bpftrace", "perf", "raw", "build_id", object.ModeMixed}
	t := &ir.Type{Kind: ir.Marked, Mark: mark, Mode: c.Config().StackMode, Size: object.DefaultFrames}
	if mark == typetag.Kstack {
		if modes = modes[:3]; t.Mode == "build_id" {
			t.Mode = "bpftrace"
		}
	}
	next := 0
	if c.Len() == 2 || c.Len() == 1 && c.Word(0) != "" {
		t.Mode = choice(c, 0, modes...)
		next++
	}
	if next < c.Len() {
		t.Size = int(constant(c, next, 1, maxFrames))
	}
	return t
}

// visitsTasks reports whether the probe is an iterator, whose own thread is ktrace's. It fails for one that has no task.
func visitsTasks(c Call) bool {
	if traits(c).Shape != probe.Cursor {
		return false
	}
	if site := c.Site(); site != nil && !strings.HasPrefix(site.Symbol, "task") {
		c.Fail(Whole, "use iter:task, iter:task_file or iter:task_vma", "%s visits no task, so it has no stack", site.Name)
	}
	return true
}

func kstack(c Call) ir.Expr {
	t := stackType(c, typetag.Kstack)
	c.Program().Stacks |= object.UsesKernelAddresses
	if visitsTasks(c) {
		return c.OutsideLoops(codef(t, "stack_task_kernel.h", nil, "kt_task_kstack(ctx, {dst}, %d)", t.Size))
	}
	// Under a trampoline the stack would start with other frames than under a kprobe.
	c.Program().Registers = c.Program().Registers || traits(c).Shape == probe.Registers
	return codef(t, "stack_kernel.h", nil, "kt_kstack(ctx, {dst}, %d)", t.Size)
}

func ustack(c Call) ir.Expr {
	t := stackType(c, typetag.Ustack)
	c.Program().Stacks |= object.UsesUserAddresses | object.UsesUserStack
	if visitsTasks(c) {
		work := list(&ir.Work{C: "struct kt_thread_report"})
		return c.OutsideLoops(codef(t, "stack_task.h", work, "kt_task_ustack(ctx, {dst}, %d, %t, {0})", t.Size, t.Mode == object.ModeMixed))
	}
	walk := codef(t, "stack_user.h", list(&ir.Work{C: "union kt_stack_work"}), "kt_ustack(ctx, {dst}, %d, {0})", t.Size)
	if t.Mode == object.ModeMixed {
		c.Program().Stacks |= object.UsesInterpreters
		walk = codef(t, "stack_mixed.h", list(&ir.Work{C: "union kt_mixed_work"}), "kt_mixed_ustack(ctx, {dst}, %d, {0})", t.Size)
	}
	// The walk calls too deeply to be inside a loop's callback, and would find the same stack each time.
	return c.OutsideLoops(walk)
}

func branches(c Call) ir.Expr {
	c.Program().Stacks |= object.UsesKernelAddresses | object.UsesBranches
	c.Program().Prologue = ir.C(ir.VoidType, "stack_branches.h", "kt_snapshot_branches(ctx)")
	return c.Early("branches", ir.C(&ir.Type{Kind: ir.Marked, Mark: typetag.Branches}, "stack_branches.h", "kt_branches(ctx, {dst})"))
}

func ksym(c Call) ir.Expr { return kernelSymbol(c, address(c, 0)) }
func usym(c Call) ir.Expr { return userSymbol(c, address(c, 0)) }

func kernelSymbol(c Call, at ir.Expr) ir.Expr {
	c.Program().Stacks |= object.UsesKernelAddresses
	return &ir.Convert{Typed: ir.Typed{T: &ir.Type{Kind: ir.Marked, Mark: typetag.Ksym}}, X: at}
}

func userSymbol(c Call, at ir.Expr) ir.Expr {
	c.Program().Stacks |= object.UsesUserAddresses
	return ir.C(&ir.Type{Kind: ir.Marked, Mark: typetag.Usym}, "stack_usym.h", "kt_usym({dst}, {0}, {1})", at, &ir.Work{C: "struct kt_area_search"})
}

func uaddr(c Call) ir.Expr {
	name, elem := literal(c, 0), ir.Uint64
	if site := c.Site(); site != nil {
		c.NeedFact("symbol " + name)
		size, err := c.Finder().Programs().UserSymbolSize(site, name)
		if err != nil {
			c.Fail(0, "", "%v", err)
		}
		if size == 1 || size == 2 || size == 4 {
			elem = ir.Integer(int(size), false)
		}
	}
	relocation := &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationUserSymbol, Name: name}}
	if traits(c).Returns {
		return ir.C(ir.PointerTo(elem), "user_return.h", "kt_symbol_at_return(ctx, KT_RELOC({0}))", relocation)
	}
	return ir.C(ir.PointerTo(elem), "args.h", "kt_user_symbol(ctx, KT_RELOC({0}))", relocation)
}
