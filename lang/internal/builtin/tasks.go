package builtin

import (
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

const commSize = 16

var tasks = []Builtin{
	{
		Name: "pid", Signatures: sigs("uint32 pid", "uint32 pid(curr_ns | init)", "uint32 pid(struct task_struct *task)"), MaxArgs: 1,
		Lower:   taskID("pid", ir.CurrentPID, "(bpf_get_current_pid_tgid() >> 32)"),
		Doc:     "The process id in ktrace's pid namespace, or 0 for a process outside it. `pid(init)` is the id in the first namespace.",
		Example: `begin { print(pid > 0); exit() }`, Output: "true\n",
	},
	{
		Name: "tid", Signatures: sigs("uint32 tid", "uint32 tid(curr_ns | init)", "uint32 tid(struct task_struct *task)"), MaxArgs: 1,
		Lower: taskID("tid", ir.CurrentThread, "bpf_get_current_pid_tgid()"),
		Doc:   "The thread id, in the same way as `pid`.", Example: `begin { print(tid(init) == curtask.pid); exit() }`, Output: "true\n",
	},
	{
		Name: "comm", Signatures: sigs("string comm", "string comm(uint32 pid)"), MaxArgs: 1, Lower: comm,
		Doc:     "The name of the current thread, or of the one with the given id.",
		Example: `begin { print(comm(tid) == comm); exit() }`, Output: "true\n",
	},
	{
		Name: "curtask", Signatures: sigs("struct task_struct *curtask"),
		Lower: func(c Call) ir.Expr {
			t := ir.PointerTo(c.KernelType("struct", "task_struct"))
			if runsInKtrace(c) {
				return ir.C(t, "task_ids.h", "kt_first_thread()")
			}
			return ir.C(t, "", "bpf_get_current_task()").Giving(ir.CurrentTask)
		},
		Doc: "The current thread.", Example: `begin { print(curtask.comm == comm); exit() }`, Output: "true\n",
	},
	{
		Name: "cpid", Signatures: sigs("uint32 cpid"),
		Lower: func(c Call) ir.Expr {
			return ir.C(ir.Uint32, "helpers.h", "kt_child_pid({0})", &ir.Counter{Kind: object.NoChild, Span: c.Span()}).Giving(ir.CommandPID)
		},
		Doc:     "The process id of the `-c` command. Without one it is 0, and the summary at exit says so.",
		Example: `tracepoint:syscalls:sys_enter_read /pid == cpid/ { @ = count() }`,
	},
	{
		Name: "has_cpid", Signatures: sigs("bool has_cpid"), Lower: helper(ir.BoolType, "helpers.h", "kt_child"),
		Doc: "Whether there is a `-c` command.", Example: `begin { print(has_cpid); exit() }`, Output: "false\n",
	},
	{
		Name: "uid", Signatures: sigs("uint64 uid"), Lower: helper(ir.Uint64, "helpers.h", "(u32)kt_uid_gid()"),
		Doc: "The real user id, as the first user namespace sees it.", Example: `begin { print(uid); exit() }`, Output: "0\n",
	},
	{
		Name: "gid", Signatures: sigs("uint64 gid"), Lower: helper(ir.Uint64, "helpers.h", "(kt_uid_gid() >> 32)"),
		Doc: "The real group id, as the first user namespace sees it.", Example: `begin { print(gid); exit() }`, Output: "0\n",
	},
	{
		Name: "username", Signatures: sigs("username"),
		Lower: func(Call) ir.Expr {
			return nameOf(typetag.Username, ir.C(ir.Uint64, "helpers.h", "(u32)kt_uid_gid()"), "")
		},
		Doc: "The name of `uid`, which is looked up when it is printed.", Example: `begin { print(username); exit() }`, Output: "root\n",
	},
	{
		Name: "cpu", Signatures: sigs("uint32 cpu"), Lower: helper(ir.Uint32, "", "bpf_get_smp_processor_id()"),
		Doc: "The CPU that the probe fired on.", Example: `begin { print(cpu < ncpus); exit() }`, Output: "true\n",
	},
	{
		Name: "irq_level", Signatures: sigs("uint32 irq_level"), Lower: helper(ir.Uint32, "irq.h", "kt_irq_context()"),
		Doc:     "0 if the probe fired in a task's own work, 1 in a softirq, 2 in a hard interrupt and 3 in an NMI. Above 0, `pid` and `comm` are those of whichever task was interrupted.",
		Example: `begin { print(irq_level); exit() }`, Output: "0\n",
	},
	{
		Name: "ncpus", Signatures: sigs("uint64 ncpus"), Lower: helper(ir.Uint64, "helpers.h", "kt_cpus"),
		Doc: "The number of CPUs that the machine can have.", Example: `begin { print(ncpus > 0); exit() }`, Output: "true\n",
	},
	{
		Name: "numaid", Signatures: sigs("uint32 numaid"), Lower: helper(ir.Uint32, "helpers.h", "kt_numa_node()"),
		Doc: "The NUMA node that the probe fired on.", Example: `profile:hz:99 { @[numaid] = count() }`,
	},
	{
		Name: "rand", Signatures: sigs("uint32 rand"), Lower: helper(ir.Uint32, "helpers.h", "kt_random()"),
		Doc: "A pseudo-random number.", Example: `begin { print(rand % 10 < 10); exit() }`, Output: "true\n",
	},
	{
		Name: "cgroup", Signatures: sigs("uint64 cgroup"), Lower: helper(ir.Uint64, "helpers.h", "kt_cgroup_id()"),
		Doc: "The id of the current thread's version 2 cgroup.", Example: `profile:hz:99 { @[cgroup] = count() }`,
	},
	{
		Name: "container", Signatures: sigs("container"), Lower: byCgroup("container"),
		Doc:     "The name of the current thread's [container](containers.md) or systemd service, which is looked up when it is printed. It is empty outside any.",
		Example: `begin { print(container); exit() }`,
	},
	{
		Name: "pod", Signatures: sigs("pod"), Lower: byCgroup("pod"),
		Doc: "The current thread's Kubernetes pod as `namespace/name`, which is looked up when it is printed. It is empty outside any.", Example: `begin { @[pod, container] = count(); exit() }`,
	},
	{
		Name: "cgroupid", Signatures: sigs("uint64 cgroupid(const string path)"), MinArgs: 1, MaxArgs: 1, Lower: bound(object.BindCgroup),
		Doc:     "The id of the version 2 cgroup at a path, which is looked up at the start.",
		Example: `profile:hz:99 /cgroup == cgroupid("/sys/fs/cgroup/system.slice")/ { @ = count() }`,
	},
	{
		Name: "cgroup_path", Signatures: sigs("cgroup_path(uint64 id, const string filter = \"*\")"), MinArgs: 1, MaxArgs: 2, Lower: cgroupPath,
		Doc:     "The paths of a cgroup, which are looked up when it is printed. The filter is a wildcard on the hierarchies, of which version 2 is `unified`.",
		Example: `begin { print(cgroup_path(cgroup, "unified")); exit() }`,
	},
}

// runsInKtrace holds in begin, end and their kin. Any of ktrace's threads may run those, and they see its first.
func runsInKtrace(c Call) bool { return traits(c).Shape == probe.None }

func taskID(id string, fact ir.Fact, first string) func(Call) ir.Expr {
	return func(c Call) ir.Expr {
		if c.Len() == 1 && (c.Word(0) == "" || c.Word(0) == "curtask") {
			task := c.Arg(0)
			if task.Type().String() != "struct task_struct *" {
				c.Fail(0, "", "expected curr_ns, init or a struct task_struct *, found %s", task.Type())
			}
			return ir.C(ir.Uint32, "task_ids.h", "kt_"+id+"_of({0})", task)
		}
		inFirst := c.Len() == 1 && choice(c, 0, "curr_ns", "init") == "init"
		switch {
		case inFirst && runsInKtrace(c):
			return ir.C(ir.Uint32, "", "(bpf_get_current_pid_tgid() >> 32)")
		case inFirst:
			return ir.C(ir.Uint32, "", first)
		case id == "tid" && runsInKtrace(c):
			return ir.C(ir.Uint32, "task.h", "kt_pid()")
		}
		return ir.C(ir.Uint32, "task.h", "kt_"+id+"()").Giving(fact)
	}
}

func comm(c Call) ir.Expr {
	t := ir.StringOf(commSize)
	if c.Len() == 0 {
		return ir.C(t, "comm.h", "kt_comm({dst})").Giving(ir.ThreadName)
	}
	name := ir.C(ir.Uint64, "task_lookup.h", "kt_comm_address({0})", integer(c, 0))
	return &ir.Load{Typed: ir.Typed{T: t}, Address: name, Span: c.Span()}
}

// bound is the lowering of a builtin whose literal argument the runtime looks up.
func bound(kind object.BindingKind) func(Call) ir.Expr {
	return func(c Call) ir.Expr {
		return &ir.Bound{Typed: ir.Typed{T: ir.Uint64}, Binding: object.Binding{Kind: kind, Name: literal(c, 0), Type: object.Uint, Span: c.Span()}}
	}
}

// nameOf makes a number print as its name. The mark is that of a row in internal/named.
func nameOf(mark typetag.Kind, number ir.Expr, text string) ir.Expr {
	return &ir.Convert{Typed: ir.Typed{T: &ir.Type{Kind: ir.Marked, Mark: mark, Text: text}}, X: number}
}

func byCgroup(mark typetag.Kind) func(Call) ir.Expr {
	return func(Call) ir.Expr { return nameOf(mark, ir.C(ir.Uint64, "helpers.h", "kt_cgroup_id()"), "") }
}

func cgroupPath(c Call) ir.Expr {
	filter := "*"
	if c.Len() == 2 {
		filter = literal(c, 1)
	}
	return nameOf(typetag.Cgroup, integer(c, 0), filter)
}
