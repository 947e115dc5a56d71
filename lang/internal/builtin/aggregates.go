package builtin

import (
	"math"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

const maxBuckets = 1000

var aggregates = []Builtin{
	{
		Name: "count", Signatures: sigs("@map = count()"),
		Lower: func(Call) ir.Expr {
			return sampleOf(object.Aggregation{Aggregate: object.Count}, ir.Number(ir.Uint64, 1))
		},
		Doc:     "Counts calls. In an expression the map gives the count so far, as it does for `sum`, `avg`, `min` and `max`.",
		Example: `begin { @ = count(); @ = count(); exit() }`, Output: "@: 2\n",
	},
	{
		Name: "sum", Signatures: sigs("@map = sum(int64 n)"), MinArgs: 1, MaxArgs: 1, Lower: simple(object.Sum),
		Doc: "Adds up the values.", Example: `begin { @ = sum(5); @ = sum(-7); exit() }`, Output: "@: -2\n",
	},
	{
		Name: "avg", Signatures: sigs("@map = avg(int64 n)"), MinArgs: 1, MaxArgs: 1, Lower: simple(object.Avg),
		Doc: "Gives the mean, rounded toward zero.", Example: `begin { @ = avg(1); @ = avg(6); exit() }`, Output: "@: 3\n",
	},
	{
		Name: "min", Signatures: sigs("@map = min(int64 n)"), MinArgs: 1, MaxArgs: 1, Lower: simple(object.Min),
		Doc: "Keeps the least value.", Example: `begin { @ = min(5000000000); @ = min(6000000000); exit() }`, Output: "@: 5000000000\n",
	},
	{
		Name: "max", Signatures: sigs("@map = max(int64 n)"), MinArgs: 1, MaxArgs: 1, Lower: simple(object.Max),
		Doc: "Keeps the greatest value.", Example: `begin { @ = max(-9); @ = max(-4); exit() }`, Output: "@: -4\n",
	},
	{
		Name: "stats", Signatures: sigs("@map = stats(int64 n)"), MinArgs: 1, MaxArgs: 1, Lower: simple(object.Stats),
		Doc: "Keeps the count, the mean and the total.", Example: `begin { @ = stats(2); @ = stats(4); exit() }`, Output: "@: { .count = 2, .average = 3, .total = 6 }\n",
	},
	{
		Name: "hist", Signatures: sigs("@map = hist(int64 n, const int bits = 0)"), MinArgs: 1, MaxArgs: 2, Lower: hist,
		Doc:     "Makes a histogram with 2^`bits` buckets for each power of two. `bits` is from 0 to 5.",
		Example: `begin { @ = hist(5); exit() }`,
		Output:  "@:\n[4, 8)                 1 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|\n",
	},
	{
		Name: "lhist", Signatures: sigs("@map = lhist(int64 n, const int min, const int max, const int step)"), MinArgs: 4, MaxArgs: 4, Lower: lhist,
		Doc:     "Makes a histogram with up to 1,000 equal buckets over [`min`, `max`), and one on each side.",
		Example: `begin { @ = lhist(25, 0, 100, 10); exit() }`,
		Output:  "@:\n[20, 30)               1 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|\n",
	},
	{
		Name: "quantiles", Signatures: sigs("@map = quantiles(int64 n)"), MinArgs: 1, MaxArgs: 1,
		Lower: func(c Call) ir.Expr {
			return sampleOf(object.Aggregation{Aggregate: object.Quantiles, Bits: object.QuantileBits, HasTotal: true}, integer(c, 0))
		},
		Doc:     "Gives p50, p90, p99 and p99.9 [to within 1.6%](watching.md#quantiles), and the count and the maximum exactly.",
		Example: `begin { for ($i : 0..50) { @ = quantiles($i + 1) } exit() }`,
		Output:  "@: { .count = 50, .p50 = 25, .p90 = 45, .p99 = 50, .p99.9 = 50, .max = 50 }\n",
	},
	{
		Name: "tseries", Signatures: sigs("@map = tseries(int64 n, const int interval_ns, const int intervals, const string how = \"\")"), MinArgs: 3, MaxArgs: 4, Lower: tseries,
		Doc:     "Keeps a value for each of the last intervals, up to 1,000 of them: the last one given, or their `avg`, `max`, `min` or `sum`.",
		Example: `interval:10ms { @ = tseries(rand % 10, 100ms, 20, "max") }`,
	},
}

func sampleOf(aggregation object.Aggregation, x ir.Expr) ir.Expr {
	if x.Type().Kind == ir.Bool {
		x = ir.As(ir.Uint8, x)
	}
	return &ir.Sample{Typed: ir.Typed{T: &ir.Type{Kind: ir.Aggregate, Aggregation: aggregation, Elem: x.Type()}}, X: x}
}

func simple(aggregate object.Aggregate) func(Call) ir.Expr {
	return func(c Call) ir.Expr { return sampleOf(object.Aggregation{Aggregate: aggregate}, integer(c, 0)) }
}

func hist(c Call) ir.Expr {
	aggregation := object.Aggregation{Aggregate: object.Hist}
	if c.Len() == 2 {
		aggregation.Bits = int(constant(c, 1, 0, 5))
	}
	return sampleOf(aggregation, integer(c, 0))
}

func lhist(c Call) ir.Expr {
	const bound = math.MaxInt64 / 2
	a := object.Aggregation{Aggregate: object.LHist, Min: constant(c, 1, -bound, bound), Max: constant(c, 2, -bound, bound), Step: constant(c, 3, 1, bound)}
	switch {
	case a.Max <= a.Min:
		c.Fail(2, "", "max must be above min, which is %d", a.Min)
	case a.Step > a.Max-a.Min:
		c.Fail(3, "", "the step is larger than the range, which is %d", a.Max-a.Min)
	case (a.Max-a.Min)/a.Step > maxBuckets:
		c.Fail(3, "use a larger step, or hist()", "this makes %d buckets, and the limit is %d", (a.Max-a.Min)/a.Step, maxBuckets)
	}
	return sampleOf(a, integer(c, 0))
}

func tseries(c Call) ir.Expr {
	if level := c.Config().Unstable["tseries"]; level == "error" || level == "0" || level == "false" {
		c.Fail(Whole, "", "tseries is turned off by the config variable unstable_tseries")
	}
	a := object.Aggregation{Aggregate: object.TSeries, Interval: constant(c, 1, 1, math.MaxInt64), Intervals: int(constant(c, 2, 1, maxBuckets))}
	if c.Len() == 4 {
		a.Inner = object.Aggregate(literal(c, 3))
		if !slices.Contains([]object.Aggregate{object.Avg, object.Max, object.Min, object.Sum}, a.Inner) {
			c.Fail(3, "", `expected "avg", "max", "min" or "sum"`)
		}
	}
	return sampleOf(a, integer(c, 0))
}
