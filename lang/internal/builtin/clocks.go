package builtin

import (
	"cmp"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

var clocks = []Builtin{
	{
		Name: "nsecs", Signatures: sigs("uint64 nsecs", "uint64 nsecs(boot | monotonic | tai | sw_tai)"), MaxArgs: 1, Lower: nsecs,
		Doc:     "Nanoseconds by one of the kernel's clocks. The default, `boot`, counts time suspended. `sw_tai` is `boot` plus an offset that is measured at the start.",
		Example: `begin { $start = nsecs; print(nsecs >= $start); exit() }`, Output: "true\n",
	},
	{
		Name: "elapsed", Signatures: sigs("uint64 elapsed"), Lower: func(Call) ir.Expr { return ir.C(ir.Uint64, "helpers.h", "({0} - kt_started)", bootTime()) },
		Doc: "Nanoseconds since ktrace started.", Example: `begin { print(elapsed < 1h); exit() }`, Output: "true\n",
	},
	{
		Name: "jiffies", Signatures: sigs("uint64 jiffies"), Lower: helper(ir.Uint64, "helpers.h", "kt_jiffies()"),
		Doc: "The kernel's tick count.", Example: `begin { print(jiffies > 0); exit() }`, Output: "true\n",
	},
	{
		Name: "strftime", Signatures: sigs("strftime(const string format, uint64 nsecs)"), MinArgs: 2, MaxArgs: 2, Lower: strftime,
		Doc:     "A time from `nsecs` as the local wall time, by the conversions of strftime(3) and `%f` for microseconds. It can only be printed.",
		Example: `begin { printf("%s\n", strftime("%H:%M:%S.%f", nsecs)); exit() }`,
	},
	{
		Name: "time", Signatures: sigs("void time(const string format = \"%H:%M:%S\\n\")"), MaxArgs: 1, Lower: printTime,
		Doc: "Prints the wall time of the event, by the same conversions.", Example: `begin { time("%%\n"); exit() }`, Output: "%\n",
	},
}

func bootTime() ir.Expr { return ir.C(ir.Uint64, "", "bpf_ktime_get_boot_ns()").Giving(ir.BootTime) }

func nsecs(c Call) ir.Expr {
	clock := "boot"
	if c.Len() == 1 {
		clock = choice(c, 0, "boot", "monotonic", "tai", "sw_tai")
	}
	switch clock {
	case "boot":
		return bootTime()
	case "monotonic":
		return ir.C(&ir.Type{Kind: ir.Int, Size: 8, Mode: clock}, "helpers.h", "kt_monotonic_ns()")
	}
	tai := &ir.Type{Kind: ir.Int, Size: 8, Mode: "tai"}
	if clock == "sw_tai" {
		return ir.C(tai, "helpers.h", "({0} + kt_tai_offset)", bootTime())
	}
	return ir.C(tai, "helpers.h", "kt_tai_ns()")
}

func strftime(c Call) ir.Expr {
	format, time := literal(c, 0), integer(c, 1)
	if time.Type().Mode == "monotonic" {
		c.Fail(1, "use nsecs or nsecs(tai)", "the monotonic clock stops in suspend, so it gives no wall time")
	}
	t := &ir.Type{Kind: ir.Marked, Mark: typetag.Time, Mode: cmp.Or(time.Type().Mode, "boot"), Text: format}
	return &ir.Convert{Typed: ir.Typed{T: t}, X: time}
}

func printTime(c Call) ir.Expr {
	if c.Len() == 0 {
		return emit(c, object.Time, "%H:%M:%S\n")
	}
	return emit(c, object.Time, literal(c, 0))
}
