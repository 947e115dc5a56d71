package builtin

import (
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var mapFunctions = []Builtin{
	{
		Name: "clear", Signatures: sigs("void clear(@map)"), MinArgs: 1, MaxArgs: 1, Lower: advance(object.ClearMap),
		Doc:     "Removes every key. It takes effect at once, even when the output is backed up.",
		Example: `begin { @m[1] = 1; clear(@m); @m[2] = 2; exit() }`, Output: "@m[2]: 2\n",
	},
	{
		Name: "zero", Signatures: sigs("void zero(@map)"), MinArgs: 1, MaxArgs: 1, Lower: advance(object.ZeroMap),
		Doc:     "Sets every value to zero, and keeps the keys.",
		Example: `begin { @m[1] = 7; zero(@m); exit() }`, Output: "@m[1]: 0\n",
	},
	{
		Name: "delete", Signatures: sigs("bool delete(@map, key)", "bool delete(@map[key])", "bool delete(@scalar)"), MinArgs: 1, MaxArgs: 2, Lower: deleteKey,
		Doc:     "Removes a key, and gives whether it was there. Where nobody reads that, `-k` counts the keys that were not in the summary at exit.",
		Example: `begin { @m[1, "a"] = 1; print(delete(@m, (1, "a"))); exit() }`, Output: "true\n",
	},
	{
		Name: "has_key", Signatures: sigs("bool has_key(@map, key)"), MinArgs: 2, MaxArgs: 2, Lower: hasKey,
		Doc:     "Gives whether the map has the key.",
		Example: `begin { @m[1] = 0; print((has_key(@m, 1), has_key(@m, 2))); clear(@m); exit() }`, Output: "(true, false)\n",
	},
	{
		Name: "len", Signatures: sigs("int64 len(@map)", "int64 len(stack)"), MinArgs: 1, MaxArgs: 1, Lower: length,
		Doc:     "Gives the number of keys in a map, which takes a walk over it, or of frames in a stack.",
		Example: `begin { @m[1] = 0; @m[2] = 0; print(len(@m)); clear(@m); exit() }`, Output: "2\n",
	},
}

func wholeMap(c Call) *ir.Map {
	m, key := c.Map(0)
	if key != nil {
		c.Fail(0, "", "expected the whole map, without a key")
	}
	return m
}

func advance(action object.Action) func(Call) ir.Expr {
	return func(c Call) ir.Expr {
		m := wholeMap(c)
		m.Cleared = true
		return emit(c, action, "", &ir.MapGeneration{Map: m, Advance: true})
	}
}

func deleteKey(c Call) ir.Expr {
	m, key := c.Map(0)
	if key == nil {
		key = c.Key(m, 1)
	} else if c.Len() > 1 {
		c.Fail(1, "call delete once for each key", "the key is already given")
	}
	m.Read = true
	deleted := &ir.MapHas{Map: m, Key: key, Delete: true}
	if !c.Discarded() {
		return deleted
	}
	return ir.C(ir.VoidType, "counters.h", "if (!{0}) kt_count({1})", deleted, &ir.Counter{Kind: object.MissingKey, Span: c.Span(), Subject: m.Name})
}

func hasKey(c Call) ir.Expr {
	m := wholeMap(c)
	return &ir.MapHas{Map: m, Key: c.Key(m, 1)}
}

func length(c Call) ir.Expr {
	if c.IsMap(0) {
		if m := wholeMap(c); m.Key != nil {
			m.Walked = true
			return &ir.MapLen{Map: m}
		}
	}
	stack := c.Arg(0)
	switch stack.Type().Mark {
	case typetag.Kstack:
		return ir.C(ir.Int64, "stack_kernel.h", "kt_kstack_depth({0})", stack)
	case typetag.Ustack:
		return ir.C(ir.Int64, "stack_user.h", "kt_ustack_depth({0}, {1})", stack, &ir.Counter{Kind: object.DepthUnknown, Span: c.Span()})
	}
	c.Fail(0, "", "len takes a map with keys or a stack, not %s", stack.Type())
	return nil
}
