package stack

import (
	"slices"
	"strings"

	"github.com/ktrace/ktrace/runtime/event"
)

// trimProbe drops the newest branches, which lead from the probed place to the
// snapshot. It ends with the first that neither starts nor ends in the probe's machinery.
func trimProbe(branches []event.Branch) []event.Branch {
	for i, b := range branches {
		if !isMachinery(b.From.Symbol) && !isMachinery(b.To.Symbol) {
			return branches[i:]
		}
	}
	return nil
}

// isMachinery reports whether the kernel runs a function on its way from a probe into a
// program.
func isMachinery(name string) bool {
	return slices.ContainsFunc([]string{
		"bpf_prog_", "bpf_trampoline_", "__bpf_prog_", "__bpf_tramp_", "bpf_trace_run", "__bpf_trace_", "bpf_get_branch_snapshot",
		"intel_pmu_snapshot_", "__intel_pmu_", "amd_pmu_v2_snapshot_", "__SCT__perf_snapshot", "__x86_indirect_", "__x86_return_thunk",
		"trace_call_bpf", "perf_trace_", "perf_syscall_", "perf_call_bpf_", "__traceiter_", "__SCT__tp_func_",
		"kprobe_", "kretprobe_", "__kretprobe_", "get_kprobe", "pre_handler_kretprobe", "optimized_callback", "opt_pre_handler", "aggr_pre_handler",
		"ftrace_", "__ftrace_", "arch_ftrace_", "fprobe_", "rethook_", "arch_rethook_", "function_graph_", "return_to_handler",
		"asm_exc_int3", "exc_int3", "do_int3", "migrate_disable", "__rcu_read_lock",
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
