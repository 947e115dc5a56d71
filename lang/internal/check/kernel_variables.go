package check

import (
	"errors"
	"fmt"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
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
		return c.describedVariable(name, span)
	}
	if c.Finder.Kernel().Ambiguous(ktypes.KindVariable, name) {
		c.fail(span, "", "the kernel has several variables named %s", name)
	}
	root := &ir.Root{Kind: ktypes.KindVariable, Name: name, Type: variable.Type}
	c.assume(root, object.Assumption{}, span)
	address := c.kernelSymbol(name, span)
	if variable.PerCPU {
		if c.onCPU == nil {
			c.fail(span, fmt.Sprintf("write per_cpu(%[1]s) for this CPU's, per_cpu(%[1]s, 0) for another's, or per_cpu_sum(%[1]s)", name), "each CPU has its own %s", name)
		}
		address, c.onCPU.used = c.onCPU.shift(address), true
	}
	return c.load(c.fromC(variable.Type, ir.FromKernel, root), address, span)
}

// describedVariable is kernelVariable by the debug file.
func (c *checker) describedVariable(name string, span diag.Span) ir.Expr {
	variable, err := c.Finder.Functions().Variable(name)
	missing, isMissing := errors.AsType[*find.MissingError](err)
	switch {
	case errors.Is(err, find.ErrNoVariable):
		return nil
	case c.Portable:
		c.fail(span, fmt.Sprintf("cast its address, as in *(int *)kaddr(%q)", name), "a script that is built ahead of time cannot know the type of %s", name)
	case isMissing:
		c.fail(span, missing.Hint(), "%v", err)
	case err != nil:
		c.fail(span, "", "%v", err)
	}
	var address ir.Expr = ir.Number(ir.Uint64, variable.Offset)
	if variable.From != "" {
		address = ir.Add(c.kernelSymbol(variable.From, span), address)
	}
	return c.load(c.fromC(variable.Type, ir.FromKernel, nil), address, span)
}

func (c *checker) kernelSymbol(name string, span diag.Span) ir.Expr {
	return &ir.Bound{Typed: typed(ir.Uint64), Binding: object.Binding{Kind: object.BindKernelSymbol, Name: name, Type: object.Uint, Span: c.at(span)}}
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
