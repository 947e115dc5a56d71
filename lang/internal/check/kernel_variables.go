package check

import (
	"fmt"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// onCPU is in force in the first argument of per_cpu.
type onCPU struct {
	// shift turns the address of a per-CPU object into that of one CPU's copy.
	shift func(address ir.Expr) ir.Expr
	used  bool
}

// kernelVariable returns nil if the kernel has none of that name.
func (c *checker) kernelVariable(name string, span diag.Span) ir.Expr {
	variable, found := c.Finder.Kernel().Variable(name)
	if !found {
		return nil
	}
	if c.Finder.Kernel().Ambiguous(ktypes.KindVariable, name) {
		c.fail(span, "", "the kernel has several variables named %s", name)
	}
	root := &ir.Root{Kind: ktypes.KindVariable, Name: name, Type: variable.Type}
	c.assume(root, object.Assumption{}, span)
	var address ir.Expr = &ir.Bound{
		Typed: typed(ir.Uint64), Binding: object.Binding{Kind: object.BindKernelSymbol, Name: name, Type: object.Uint, Span: c.at(span)},
	}
	if variable.PerCPU {
		if c.onCPU == nil {
			c.fail(span, fmt.Sprintf("write per_cpu(%[1]s) for this CPU's, per_cpu(%[1]s, 0) for another's, or per_cpu_sum(%[1]s)", name), "each CPU has its own %s", name)
		}
		address, c.onCPU.used = c.onCPU.shift(address), true
	}
	return c.load(c.fromC(variable.Type, ir.FromKernel, root), address, span)
}

func (k *call) OnCPU(i int, shift func(address ir.Expr) ir.Expr) ir.Expr {
	outer, on := k.c.onCPU, &onCPU{shift: shift}
	k.c.onCPU = on
	x := k.InPlace(i)
	k.c.onCPU = outer
	if on.used {
		return x
	}
	// BTF does not say which pointers are __percpu, so the script does, by what it reads through one.
	load, inMemory := ir.Bare(x).(*ir.Load)
	if !inMemory || x.Type().Kind == ir.Pointer {
		k.Fail(i, "for what a __percpu pointer points at, write *pointer or pointer.member", "this is no per-CPU object")
	}
	shifted := *load
	shifted.Address = shift(load.Address)
	return &shifted
}
