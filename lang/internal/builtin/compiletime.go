package builtin

import (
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
