package output

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
)

func negative(n uint64) uint64 { return -n }

func bar(n int) string { return " |" + strings.Repeat("@", n) + strings.Repeat(" ", 52-n) + "|\n" }

func TestMapShapes(t *testing.T) {
	const rank = 1 << 63
	of := func(aggregate object.Aggregate) object.Aggregation {
		return object.Aggregation{Aggregate: aggregate, Signed: true}
	}
	topTwoHalved := mapOf(t, of(object.Plain), signed(1), signed(-9), signed(2), signed(-20), signed(3), signed(8))
	topTwoHalved.Top, topTwoHalved.Div = 2, 2
	sharded := mapOf(t, of(object.Min), datum{}, counts(1, ^(negative(3)^rank)), datum{}, counts(0, 0), datum{}, counts(2, ^uint64(5^rank)))
	sharded.Schema.Sharded = true
	unused := mapOf(t, of(object.Count), datum{}, counts(0))
	unused.Schema.Sharded = true

	for name, test := range map[string]struct {
		m          *event.Map
		text, json string
	}{
		"by value, then by key": {
			mapOf(t, of(object.Count), tuple(str("b"), signed(1)), counts(2), tuple(str("a,"), signed(1)), counts(2), tuple(str("c"), signed(-1)), counts(1)),
			"@m[c, -1]: 1\n@m[a,, 1]: 2\n@m[b, 1]: 2\n", `{"type": "map", "data": {"@m": {"c,-1": 1, "a\\x2c,1": 2, "b,1": 2}}}`,
		},
		"top and div":     {topTwoHalved, "@m[1]: -4\n@m[3]: 4\n", `{"type": "map", "data": {"@m": {"1": -4, "3": 4}}}`},
		"one entry a CPU": {sharded, "@m: -3\n", `{"type": "map", "data": {"@m": -3}}`},
		"never updated":   {unused, "", ""},
		"zeroed":          {mapOf(t, of(object.Max), signed(1), counts(0, 0)), "@m[1]: 0\n", `{"type": "map", "data": {"@m": {"1": 0}}}`},
		"stats": {
			mapOf(t, of(object.Stats), datum{}, counts(2, negative(7))),
			"@m: { .count = 2, .average = -3, .total = -7 }\n", `{"type": "stats", "data": {"@m": {"count": 2, "average": -3, "total": -7}}}`,
		},
		"cut keys": {
			mapOf(t, of(object.Count), cutString("a", 5), counts(1), cutString("a", 6), counts(2), str("a..#2"), counts(3)),
			"@m[a..]: 1\n@m[a..#3]: 2\n@m[a..#2]: 3\n", `{"type": "map", "data": {"@m": {"a..": 1, "a..#3": 2, "a..#2": 3}}}`,
		},
		"one stack in two runs": {
			mapOf(t, of(object.Count), stackOf("", 0x1004), counts(1), stackOf("", 1<<32|0x1004), counts(2), stackOf("", 0x1008), counts(1)),
			"@m[\n        f1+8\n]: 1\n@m[\n        f1+4\n]: 3\n", `{"type": "map", "data": {"@m": {"\n        f1+8\n": 1, "\n        f1+4\n": 3}}}`,
		},
		"hist": {
			mapOf(t, of(object.Hist), datum{}, counts(1, 0, 4, 2, 0)),
			"@m:\n(..., 0)               1" + bar(13) + "[0]                    0" + bar(0) + "[1]                    4" + bar(52) + "[2, 4)                 2" + bar(26) + "\n",
			`{"type": "hist", "data": {"@m": [{"max": -1, "count": 1}, {"min": 0, "max": 0, "count": 0}, {"min": 1, "max": 1, "count": 4}, {"min": 2, "max": 3, "count": 2}]}}`,
		},
		"the last bucket of a hist": {
			mapOf(t, of(object.Hist), datum{}, counts(append(make([]uint64, 65), 1)...)),
			"@m:\n[8E, 16E)              1" + bar(52) + "\n",
			`{"type": "hist", "data": {"@m": [{"min": 9223372036854775808, "max": 18446744073709551615, "count": 1}]}}`,
		},
		"lhist": {
			mapOf(t, object.Aggregation{Aggregate: object.LHist, Max: 1024, Step: 1024}, str("k"), counts(1, 0, 1)),
			"@m[k]:\n(..., 0)               1" + bar(52) + "[0, 1K)                0" + bar(0) + "[1K, ...)              1" + bar(52) + "\n",
			`{"type": "hist", "data": {"@m": {"k": [{"max": -1, "count": 1}, {"min": 0, "max": 1023, "count": 0}, {"min": 1024, "count": 1}]}}}`,
		},
		"tseries": {
			mapOf(t, object.Aggregation{Aggregate: object.TSeries, Signed: true, Interval: 1e8, Intervals: 4}, datum{}, counts(12, 1, 5, 1, 1, 99, 10, 1, negative(5), 0, 0, 0)),
			`@m:
             -5                                                  5
hh:mm:ss.ms  |___________________________________________________|
00:00:01.000 *                         .                         | -5
00:00:01.100 |                         .                         | -
00:00:01.200 |                         .                         * 5
             v___________________________________________________v
             -5                                                  5

`,
			`{"type": "tseries", "data": {"@m": [{"interval_start": "1970-01-01T00:00:01Z", "value": -5}, {"interval_start": "1970-01-01T00:00:01.2Z", "value": 5}]}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			same(t, printed(t, "text", Options{}, test.m), test.text)
			same(t, strings.TrimSuffix(printed(t, "json", Options{}, test.m), "\n"), test.json)
		})
	}
}

func TestKeysThatDifferStayDifferentInJSON(t *testing.T) {
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{",", `\`, "x", "2c", "ff", "\xff", "\ufffd", "..", "#2", `"`, "\n"}), 0, 3)
	part := rapid.Map(pieces, func(pieces []string) string { return strings.Join(pieces, "") })
	type key struct {
		first, second string
		mark          uint32
	}
	keys := rapid.SliceOfNDistinct(rapid.Custom(func(t *rapid.T) key {
		return key{part.Draw(t, "first"), part.Draw(t, "second"), rapid.SampledFrom([]uint32{0, 0, 2, 3}).Draw(t, "mark")}
	}), 1, 60, rapid.ID)
	rapid.Check(t, func(r *rapid.T) {
		var pairs []datum
		for _, k := range keys.Draw(r, "keys") {
			pairs = append(pairs, tuple(str(k.first), cutString(k.second, k.mark)), counts(1))
		}
		line := printed(t, "json", Options{}, mapOf(t, object.Aggregation{Aggregate: object.Count}, pairs...))
		var parsed struct{ Data map[string]map[string]int }
		if err := json.Unmarshal([]byte(line), &parsed); err != nil || len(parsed.Data["@m"]) != len(pairs)/2 {
			r.Fatalf("%d keys give %s (%v)", len(pairs)/2, line, err)
		}
		for key := range parsed.Data["@m"] {
			if strings.Count(key, ",") != 1 {
				r.Fatalf("%q cannot be split", key)
			}
		}
	})
}

func BenchmarkMap(b *testing.B) {
	m := mapOf(b, object.Aggregation{Aggregate: object.Count}, unsigned(0), counts(1))
	for i := range uint64(200_000) {
		m.Entries = append(m.Entries, event.Entry{Key: words(i * 7919 % 200_003), Value: words(i % 3)})
	}
	sink, err := New("text", io.Discard, Options{})
	must(b, err)
	for b.Loop() {
		must(b, sink.Write(m))
	}
}
