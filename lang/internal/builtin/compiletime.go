package builtin

import (
	"cmp"

	"github.com/ktrace/ktrace/lang/internal/ir"
)

var compileTime = []Builtin{
	{
		Name: "fail", Signatures: sigs("void fail(const string format, const ...)"), MinArgs: 1, MaxArgs: Many,
		Lower: func(c Call) ir.Expr {
			c.Fail(Whole, "", "%s", formatConstants(c))
			return nil
		},
		Doc:     "Stops the compilation with this message, unless a constant condition rules the call out.",
		Example: `begin { if ($# > 1) { fail("expected one parameter, not %d", $#) } print("fine"); exit() }`, Output: "fine\n",
	},
	{
		Name: "config", Signatures: sigs("const record config"), Lower: configRecord,
		Doc:     "The config variables, as they are when the script is compiled. A limit that ktrace chooses at run time is 0.",
		Example: `begin { print((config.max_strlen, config.stack_mode)); exit() }`, Output: "(1024, bpftrace)\n",
	},
	{
		Name: "is_literal", Signatures: sigs("const bool is_literal(value)"), MinArgs: 1, MaxArgs: 1,
		Lower: func(c Call) ir.Expr { return ir.Truth(ir.IsConstant(c.Arg(0))) },
		Doc:   "Whether a value is known when the script is compiled.", Example: `begin { print((is_literal(1 + 2), is_literal(pid))); exit() }`, Output: "(true, false)\n",
	},
	{
		Name: "is_unsigned_integer", Signatures: sigs("const bool is_unsigned_integer(value)"), MinArgs: 1, MaxArgs: 1,
		Lower: func(c Call) ir.Expr {
			t := c.Arg(0).Type()
			return ir.Truth(t.Kind == ir.Int && !t.Signed)
		},
		Doc: "Whether a value is an unsigned integer.", Example: `begin { print((is_unsigned_integer(pid), is_unsigned_integer(-1))); exit() }`, Output: "(true, false)\n",
	},
	{
		Name: "kfunc_exist", Signatures: sigs("const bool kfunc_exist(const string name)"), MinArgs: 1, MaxArgs: 1,
		Lower: func(c Call) ir.Expr { return ir.Truth(c.Finder().Kernel().HasFunc(literal(c, 0))) },
		Doc:   "Whether the BTF of the kernel that compiles the script has this function.", Example: `begin { print(kfunc_exist("no_such_function")); exit() }`, Output: "false\n",
	},
}

func configRecord(c Call) ir.Expr {
	record := &ir.MakeTuple{Typed: ir.Typed{T: &ir.Type{Kind: ir.Tuple}}}
	add := func(name string, value ir.Expr) {
		record.Elems, record.T.Fields, record.T.Labels = append(record.Elems, value), append(record.T.Fields, value.Type()), append(record.T.Labels, name)
	}
	number := func(name string, value int) { add(name, ir.Number(ir.Uint64, uint64(value))) }
	config := c.Config()
	add("cpp_demangle", ir.Truth(config.Demangle))
	add("lazy_symbolication", ir.Truth(config.LazySymbols))
	add("print_maps_on_exit", ir.Truth(config.PrintMapsOnExit))
	add("use_blazesym", ir.Truth(false))
	add("show_debug_info", ir.Truth(config.ShowDebugInfo))
	number("log_size", config.LogSize)
	number("max_bpf_progs", config.MaxPrograms)
	number("max_cat_bytes", config.MaxCatBytes)
	number("max_map_keys", config.MaxMapKeys)
	number("max_probes", config.MaxProbes)
	number("max_strlen", config.MaxStrlen)
	number("on_stack_limit", config.OnStackLimit)
	number("perf_rb_pages", config.RingPages)
	add("str_trunc_trailer", ir.Text(config.TruncTrailer))
	for _, feature := range []string{"import_statement", "tseries", "typeinfo", "dw_ustack"} {
		add("unstable_"+feature, ir.Text(cmp.Or(config.Unstable[feature], "enable")))
	}
	add("missing_probes", ir.Text(cmp.Or(config.MissingProbes, "error")))
	add("stack_mode", ir.Text(config.StackMode))
	add("license", ir.Text(config.License))
	return record
}
