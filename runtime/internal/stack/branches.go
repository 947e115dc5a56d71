package stack

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/runtime/event"
)

// trimProbe drops the newest branches, which lead from the probed place to the
// snapshot: those of the program and its helpers, and then those of the probe's machinery.
func trimProbe(branches []event.Branch) []event.Branch {
	const prologue = 8 // a call may skip the endbr64
	isProgram := func(f event.Frame) bool { return strings.HasPrefix(f.Symbol, "bpf_prog_") }
	entry := slices.IndexFunc(branches, func(b event.Branch) bool { return isProgram(b.To) && b.To.Offset < prologue && !isProgram(b.From) })
	branches = branches[entry+1:]
	for len(branches) > 0 && (isMachinery(branches[0].From.Symbol) || isMachinery(branches[0].To.Symbol)) {
		branches = branches[1:]
	}
	return branches
}

// isMachinery reports whether the kernel runs a function on its way from a probe into a program.
func isMachinery(name string) bool {
	return slices.ContainsFunc([]string{
		"bpf_prog_", "bpf_trampoline_", "__bpf_prog_", "__bpf_tramp_", "bpf_trace_run", "__bpf_trace_", "bpf_get_branch_snapshot",
		"intel_pmu_snapshot_", "__intel_pmu_", "amd_pmu_v2_snapshot_", "__SCT__perf_snapshot", "__x86_indirect_", "__x86_return_thunk", "srso_",
		"trace_call_bpf", "perf_trace_", "perf_syscall_", "perf_call_bpf_", "__traceiter_", "__SCT__tp_func_",
		"kprobe_", "kretprobe_", "__kretprobe_", "get_kprobe", "pre_handler_kretprobe", "optimized_callback", "opt_pre_handler", "aggr_pre_handler",
		"ftrace_", "__ftrace_", "arch_ftrace_", "fprobe_", "rethook_", "__rethook_", "arch_rethook_", "function_graph_", "return_to_handler",
		"asm_exc_int3", "exc_int3", "do_int3", "error_entry", "poke_int3_", "smp_text_poke_int3_", "irqentry_nmi_", "ct_nmi_",
		"migrate_disable", "__rcu_read_lock", "rcu_is_watching",
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
