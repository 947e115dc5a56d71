package builtin

import (
	"errors"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

func global(c Call) ir.Expr {
	if c.Len() == 1 {
		return Global(c, "", literal(c, 0))
	}
	return Global(c, literal(c, 0), literal(c, 1))
}

// Global reads a variable of a file or, if that is "", of the program that the probe is about.
func Global(c Call, file, name string) ir.Expr {
	variable, err := c.Finder().Programs().Global(userSite(c, name), file, name)
	return readGlobal(c, variable, err)
}

func errno(c Call) ir.Expr {
	variable, err := c.Finder().Programs().Errno(userSite(c, ""))
	return readGlobal(c, variable, err)
}

// userSite returns the site of a probe in a program, or nil, and makes the program depend on what a name means there.
func userSite(c Call, name string) *probe.Site {
	if !traits(c).User || c.Site() == nil {
		return nil
	}
	c.NeedFact(find.GlobalFact(name))
	return c.Site()
}

func readGlobal(c Call, v find.Global, err error) ir.Expr {
	programs, isOwn := c.Finder().Programs(), traits(c).Shape == probe.None
	missing, isMissing := errors.AsType[*find.MissingError](err)
	switch {
	case errors.Is(err, find.ErrNoProgram):
		c.Fail(Whole, `give -p or -c, or name the file, as in global("./server", "count")`, "%v", err)
	case isMissing:
		c.Unfit(missing.Hint(), "%v", err)
	case err != nil:
		c.Unfit("", "%v", err)
	case traits(c).Shape == probe.Cursor:
		c.Fail(Whole, "use begin or interval, with -p", "an iterator cannot read a program's variables")
	case isOwn && v.IsThreadLocal():
		c.Fail(Whole, "read it in a probe that the thread fires, such as profile", "each thread has its own %s, and %s runs in none of them", v.Name, c.Program().Kind)
	case c.Program().Kind == probe.Test || c.Program().Kind == probe.Bench:
		c.Fail(Whole, "use begin or interval, with -p", "%s probes cannot read a program's variables", c.Program().Kind)
	case programs.HasCommand() && c.Program().Kind == probe.Begin:
		c.Fail(Whole, "use -p, or a later probe", "begin runs before the command starts, so %s does not exist yet", v.Name)
	}
	if size, err := btf.Sizeof(v.Type); err != nil {
		c.Unfit("", "the debug information lacks the type of %s", v.Name)
	} else if _, isArray := btf.As[*btf.Array](v.Type); size == 0 && isArray {
		c.Unfit("", "the debug information lacks the length of %s", v.Name)
	}
	header := "globals.h"
	if isOwn {
		header = "mirror.h"
	}
	task := map[bool]string{true: "kt_mirrored_task()", false: "bpf_get_current_task()"}[isOwn]
	file := &ir.Relocation{Relocation: object.Relocation{Kind: object.RelocationFile, Name: v.Build}}
	address := codef(ir.Uint64, header, list(file, &ir.Work{C: "struct kt_global"}),
		"kt_global(ctx, {1}, %s, KT_RELOC({0}), %#xULL, %#xULL, %d, %#xULL, %dLL, %#xULL)",
		task, v.Code.Offset, v.Code.Address, v.Model, v.Slot, v.Offset, v.GetAddr)
	// The search calls too deeply to be inside a loop's callback.
	return &ir.Load{Typed: ir.Typed{T: c.TypeOf(v.Type, &probe.Signature{User: true})}, Address: c.OutsideLoops(address), Span: c.Span()}
}
