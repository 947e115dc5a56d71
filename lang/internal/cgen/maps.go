package cgen

import (
	"fmt"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// keyPlaces reserves a map's key and, if the key is long or a value is to be stored, a whole entry.
func (g *generator) keyPlaces(m *bpfMap, stores bool) (key, whole string) {
	keySize, entrySize := 8, m.valueSize
	switch {
	case m.digested:
		keySize, entrySize, g.needsScratch = 16, entrySize+m.Key.Storage(), true
	case m.Key != nil:
		keySize += m.Key.Storage()
	}
	key = g.reserve("struct "+m.entry.Symbol+"_key", "key", keySize)
	if m.digested || stores {
		g.needsScratch = g.needsScratch || m.Value.HasLong()
		whole = g.reserve("struct "+m.entry.Symbol+"_entry", "entry", entrySize)
	}
	return key, whole
}

func accessorArguments(key, whole string) string {
	if whole == "" {
		return "&" + key + ", 0"
	}
	return "&" + key + ", &" + whole
}

// access evaluates a key, and gives use the call of one of the map's functions. value is what a store takes.
func (g *generator) access(source *ir.Map, v verb, key, value ir.Expr, use func(call string)) {
	m := g.maps[source]
	g.noteUse(m, v, key)
	keyPlace, whole := g.keyPlaces(m, value != nil)
	if value != nil {
		g.store(whole+".value", m.Value, value)
	}
	switch {
	case m.digested:
		g.store(whole+".key", m.Key, key)
	case m.Key != nil:
		g.store(keyPlace+".key", m.Key, key)
	}
	g.whileLocked(m, v, accessorArguments(keyPlace, whole), use)
}

// withEntry gives use the name of a pointer to a key's entry, which may be null.
func (g *generator) withEntry(m *ir.Map, v verb, key ir.Expr, use func(entry string)) {
	g.access(m, v, key, nil, func(call string) {
		name := g.name("e")
		g.printf("struct %s_entry *%s = %s;", g.maps[m].entry.Symbol, name, call)
		use(name)
	})
}

func (g *generator) mapScalar(e ir.Expr) (result string) {
	switch e := e.(type) {
	case *ir.MapGet:
		g.withEntry(e.Map, verbFind, e.Key, func(entry string) {
			result = g.hold(fmt.Sprintf("%s ? %s : 0", entry, g.reading(g.maps[e.Map], entry+"->value")))
		})
		return result
	case *ir.MapUpdate:
		before := g.hold("0")
		g.mapUpdate(e, before)
		return before
	case *ir.MapHas:
		if e.Delete {
			g.access(e.Map, verbDelete, e.Key, nil, func(call string) { result = g.hold(call) })
			return result
		}
		// Chosen by a branch: the verifier allows no arithmetic on a pointer that may be null.
		found := g.hold("0")
		g.withEntry(e.Map, verbHas, e.Key, func(entry string) {
			g.branches(entry, func() { g.printf("%s = 1 + kt_unknown_zero;", found) }, func() {})
		})
		return found
	case *ir.MapLen:
		return g.mapLen(g.maps[e.Map])
	case *ir.MapGeneration:
		return g.generation(e)
	}
	panic(fmt.Sprintf("cgen: no scalar code for %T", e))
}

// rank is what turns a value into one that max and min can both raise from zero, and back.
func (m *bpfMap) rank(aggregate object.Aggregate, value string) string {
	if m.entry.Signed {
		value = "(" + value + " ^ KT_SIGN_BIT)"
	}
	if aggregate == object.Min {
		return "~" + value
	}
	return value
}

// reading returns the number that an entry's value stands for.
func (g *generator) reading(m *bpfMap, value string) string {
	count, total := value+"[0]", value+"[1]"
	switch aggregate := m.entry.Aggregate; aggregate {
	case object.Plain:
		return word(value)
	case object.Count:
		return count
	case object.Avg:
		g.include("integers.h")
		return fmt.Sprintf("kt_quotient(%s, %s, %s, 0)", total, sign(total, ir.Integer(8, m.entry.Signed)), count)
	case object.Min, object.Max:
		g.include("aggregates.h")
		return fmt.Sprintf("(%s ? %s : 0)", count, m.rank(aggregate, total))
	}
	return total
}

func (g *generator) mapSet(e *ir.MapSet) {
	if e.Map.Value.Kind != ir.Aggregate {
		g.access(e.Map, verbStore, e.Key, e.Value, func(call string) { g.printf("%s;", call) })
		return
	}
	g.include("aggregates.h")
	sample := g.sample(e.Value)
	m := g.maps[e.Map]
	g.withEntry(e.Map, verbSlot, e.Key, func(entry string) {
		g.branches(entry, func() { g.aggregate(m, m.entry.Aggregate, entry+"->value", sample) }, func() {})
	})
}

// sample evaluates what an aggregate is given, which a macro may have wrapped in a block.
func (g *generator) sample(e ir.Expr) string {
	switch e := e.(type) {
	case *ir.Block:
		g.enter(e)
		return g.sample(e.Result)
	case *ir.At:
		return g.sample(e.X)
	case *ir.Sample:
		return g.hold(g.scalar(e.X))
	}
	panic(fmt.Sprintf("cgen: %T is no sample", e))
}

func (g *generator) aggregate(m *bpfMap, aggregate object.Aggregate, value, sample string) {
	switch a := m.entry.Aggregation; aggregate {
	case object.Count:
		g.printf("kt_add(%s, 1);", value)
	case object.Min, object.Max:
		g.printf("kt_raise(%s, %s, %d);", value, m.rank(aggregate, sample), m.counters)
	case object.Hist, object.LHist, object.Quantiles:
		g.histogram(m, value, sample)
	case object.TSeries:
		g.printf("u64 *interval = kt_interval(%s, %d, %s);", value, a.Intervals, number(uint64(a.Interval)))
		g.aggregate(m, a.Inner, "interval", sample)
	case object.Plain:
		g.printf("%s[1] = %s;", value, sample)
		g.printf("kt_add(%s, 1);", value)
	default:
		g.printf("kt_sum(%s, %s, %d, %d);", value, sample, bit(m.entry.Signed), g.counter(object.Overflow, &m.Span, m.Name))
	}
}

func (g *generator) histogram(m *bpfMap, value, sample string) {
	a := m.entry.Aggregation
	buckets := a.BucketWords()
	if a.Aggregate == object.LHist {
		g.printf("kt_lhist(%s, %d, %s, %s, %s, %s);", value, buckets, sample, number(uint64(a.Min)), number(uint64(a.Max)), number(uint64(a.Step)))
	} else {
		g.printf("kt_hist(%s, %d, %s, %d);", value, buckets, sample, a.Bits)
	}
	if a.HasTotal {
		g.printf("kt_add(&%s[%d], %s);", value, buckets, sample)
	}
	if a.Aggregate == object.Quantiles {
		g.aggregate(m, object.Max, fmt.Sprintf("&%s[%d]", value, buckets+1), sample)
	}
}

// mapUpdate sets the variable before, unless that is "", to the value that it changed.
func (g *generator) mapUpdate(e *ir.MapUpdate, before string) {
	operand := g.hold(g.scalar(e.Value))
	operation := map[string]string{"+": "add", "&": "and", "|": "or", "^": "xor"}[e.Op]
	if before != "" {
		before += " = "
	}
	g.withEntry(e.Map, verbSlot, e.Key, func(entry string) {
		g.printf("if (%s)", entry)
		g.printf("\t%s__sync_fetch_and_%s(&%s, %s);", before, operation, word(entry+"->value"), operand)
	})
}

func (m *bpfMap) callbackParameters() string {
	return fmt.Sprintf("void *map, struct %s_key *key, struct %[1]s_entry *entry", m.entry.Symbol)
}

func (g *generator) mapLen(m *bpfMap) string {
	name := m.entry.Symbol + "_count"
	g.declare("function "+name, func() (string, string) {
		current := "1"
		if m.entry.Cleared {
			current = "key->generation == " + m.generation()
		}
		return name, fmt.Sprintf("static long %s(%s, u64 *count)\n{\n\t*count += %s;\n\treturn 0;\n}\n", name, m.callbackParameters(), current)
	})
	return g.hold(fmt.Sprintf("kt_len(&%s, %s)", m.entry.Symbol, name))
}

func (g *generator) mapLoop(e *ir.Loop) {
	m := g.maps[e.Map]
	g.declareVar(e.Var)
	pair, types := g.vars[e.Var], e.Var.Type.Fields
	g.noteUse(m, verbWalk, nil)
	takePair := func(key string) {
		if m.digested {
			key = "entry->key"
		}
		g.copy(pair+"._0", types[0], key, m.Key)
		if types[1].IsScalar() {
			g.printf("%s = %s;", word(pair+"._1"), g.reading(m, "entry->value"))
		} else {
			g.copy(pair+"._1", types[1], "entry->value", m.Value)
		}
	}
	body := g.callback(m.callbackParameters(), func() {
		if m.entry.Cleared {
			g.printf("if (key->generation != %s)", m.generation())
			g.printf("\treturn KT_CONTINUE;")
		}
		if m.guard.locks() {
			g.lookAgain(m, takePair)
		} else {
			takePair("key->key")
		}
		g.effect(e.Body)
	})
	g.printf("kt_for_each(&%s, %s, %s);", m.entry.Symbol, body, loopState)
}

// lookAgain finds the element that a walk has come to under its lock, and goes on to the next if it is gone.
func (g *generator) lookAgain(m *bpfMap, use func(key string)) {
	key, whole := g.keyPlaces(m, false)
	if m.digested {
		g.copy(whole+".key", m.Key, "entry->key", m.Key)
	} else {
		g.copy(key+".key", m.Key, "key->key", m.Key)
	}
	g.whileLocked(m, verbFind, accessorArguments(key, whole), func(call string) {
		g.printf("entry = %s;", call)
		g.branches("entry", func() { use(key + ".key") }, func() {})
	})
	g.printf("if (!entry)")
	g.printf("\treturn KT_CONTINUE;")
}
