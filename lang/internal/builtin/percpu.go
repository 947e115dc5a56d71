package builtin

import (
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var perCPUValue = Builtin{
	Name: "per_cpu", Signatures: sigs("T per_cpu(T object, int cpu = cpu)"), MinArgs: 1, MaxArgs: 2, Lower: perCPU,
	Doc: "One CPU's copy of a per-CPU variable of the kernel, or of what a `__percpu` pointer points at. " +
		"See [the kernel's data](kernel-data.md#per-cpu-data).",
	Example: `profile:hz:99 { @waiting[cpu] = max(per_cpu(runqueues.nr_running)) }`,
}

func perCPU(c Call) ir.Expr {
	var cpu ir.Expr = ir.C(ir.Uint32, "", "bpf_get_smp_processor_id()")
	if c.Len() == 2 {
		cpu = integer(c, 1)
	}
	offsets := &ir.Bound{
		Typed:   ir.Typed{T: ir.Uint64},
		Binding: object.Binding{Kind: object.BindKernelSymbol, Name: "__per_cpu_offset", Type: object.Uint, Span: c.Span()},
	}
	return c.OnCPU(0, func(address ir.Expr) ir.Expr {
		return ir.C(ir.Uint64, "percpu.h", "kt_per_cpu({0}, {1}, {2}, {3})", address, cpu, offsets, ir.Faults(c.Span()))
	})
}
