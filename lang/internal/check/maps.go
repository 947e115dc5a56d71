package check

import (
	"maps"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang/internal/ir"
	"github.com/ktrace/ktrace/lang/internal/syntax"
)

// mapState is a map, whose types are nil until its uses give them.
type mapState struct {
	ir.Map
	// keyed and keyless are where the map was first used with a key, and without.
	keyed, keyless *diag.Span
	// written is set once an assignment has been seen, even one that could not be checked yet.
	written, assigning bool
}

// finish gives defaults to what only ruled-out code would have decided, and reports whether the map exists.
func (m *mapState) finish() bool {
	if assumeZero(&m.Value); m.keyed != nil {
		assumeZero(&m.Key)
	}
	return m.written
}

func (c *checker) mapNamed(name string, span diag.Span) *mapState {
	if c.maps[name] == nil {
		c.maps[name] = &mapState{Map: ir.Map{Name: name, Span: span}}
		c.mapOrder = append(c.mapOrder, c.maps[name])
	}
	return c.maps[name]
}

func (c *checker) mapOf(e *syntax.Map) *mapState {
	f := c.scope.frame
	if f.macro == nil {
		return c.mapNamed(e.Name, e.Span())
	}
	if f.maps[e.Name] == nil {
		c.fail(e.Span(), "make it a parameter of "+f.macro.Name.Value, "a macro can only use the maps that it is given")
	}
	return f.maps[e.Name]
}

// valueType returns the type of a map's values, or waits for it.
func (c *checker) valueType(m *mapState, span diag.Span) *ir.Type {
	c.inferred++
	if m.Value == nil {
		span = c.at(span)
		panic(wait{
			circular: m.assigning,
			assume:   func() bool { return m.written && assumeZero(&m.Value) },
			message: func() *diag.Message {
				return c.message(span, diag.Suggest(m.Name, maps.Keys(c.maps), 1), "%s is never assigned", m.Name)
			},
		})
	}
	return m.Value
}

// key checks a use of a map with the key e, or with none if e is nil.
func (c *checker) key(m *mapState, e syntax.Expr, span diag.Span) ir.Expr {
	span = c.at(span)
	this, other, wording := &m.keyed, m.keyless, "%s has no keys, as its use at %s shows"
	if e == nil {
		this, other, wording = &m.keyless, m.keyed, "%s needs a key, as its use at %s shows"
	}
	if other != nil {
		c.fail(span, "", wording, m.Name, c.Sources.Place(*other))
	}
	if *this == nil {
		*this, c.changed = &span, true
	}
	if e == nil {
		return nil
	}
	if m.KeyTexts == nil {
		parts := []syntax.Expr{e}
		if tuple, isTuple := e.(*syntax.Tuple); isTuple {
			parts = tuple.Elems
		}
		for _, part := range parts {
			m.KeyTexts = append(m.KeyTexts, c.sourceText(part))
		}
	}
	key := c.asSymbol(&m.Key, c.keyOf(c.value(e), e.Span()))
	if !c.widen(&m.Key, storable(key.Type())) {
		c.fail(e.Span(), "", "the keys of %s are %s, not %s", m.Name, m.Key, key.Type())
	}
	return key
}

// storable drops from a type what only holds within one program.
func storable(t *ir.Type) *ir.Type {
	if t.Pointee != nil {
		return ir.Uint64
	}
	if t.Kind != ir.Tuple {
		return t
	}
	tuple := &ir.Type{Kind: ir.Tuple, Labels: t.Labels}
	for _, field := range t.Fields {
		tuple.Fields = append(tuple.Fields, storable(field))
	}
	return tuple
}

// reading returns the type that a map's values have in an expression.
func (c *checker) reading(m *mapState, span diag.Span) *ir.Type {
	t := c.valueType(m, span)
	m.Read = true
	if t.Kind != ir.Aggregate {
		return t
	}
	if t.Reading() == nil {
		c.fail(span, "print the whole map", "the values of %s come from %s, which is not one number", m.Name, t)
	}
	return t.Reading()
}

func (c *checker) mapGet(m *mapState, key ir.Expr, span diag.Span) ir.Expr {
	return &ir.MapGet{Typed: typed(c.reading(m, span)), Map: &m.Map, Key: key}
}

// assign runs check with the map marked as being assigned.
func (m *mapState) assign(check func() ir.Expr) ir.Expr {
	m.written, m.assigning = true, true
	defer func() { m.assigning = false }()
	return check()
}

func (c *checker) widenValue(m *mapState, t *ir.Type, span diag.Span) {
	if c.widen(&m.Value, storable(t)) {
		return
	}
	if m.Value.Kind == ir.Aggregate && m.Value.String() == t.String() {
		c.fail(span, "", "%s already holds %s with other parameters", m.Name, t)
	}
	c.fail(span, "", "%s holds %s, so it cannot take %s", m.Name, m.Value, t)
}

func (c *checker) assignMap(target *syntax.Map, e syntax.Expr) ir.Expr {
	m := c.mapOf(target)
	value := m.assign(func() ir.Expr {
		x := c.expr(e, used)
		if x.Type().Kind == ir.Aggregate {
			return x
		}
		return c.hold(c.requireValue(x, e), e)
	})
	m.Assigned, value = true, c.asSymbol(&m.Value, value)
	c.widenValue(m, value.Type(), e.Span())
	return &ir.MapSet{Map: &m.Map, Key: c.key(m, target.Key, target.Span()), Value: value}
}

// updateMap applies an operator to a map's value. It gives the value before and the value after.
func (c *checker) updateMap(target *syntax.Map, op string, operand func() ir.Expr, span diag.Span) (block *ir.Block, before, after ir.Expr) {
	m := c.mapOf(target)
	block = &ir.Block{Typed: typed(ir.VoidType)}
	y := m.assign(operand)
	if _, known := y.(*ir.Const); !known {
		y = c.hidden(block, "operand", y)
	}
	if m.Value == nil {
		c.widenValue(m, zeroType(), span)
	}
	if !m.Value.IsNumber() {
		c.fail(span, "", "%s cannot be applied to %s, which holds %s", op, m.Name, m.Value)
	}
	key := c.key(m, target.Key, target.Span())
	if op != "+" && op != "-" && op != "&" && op != "|" && op != "^" || m.Value.Kind != ir.Int || y.Type().Kind == ir.Pointer {
		if key != nil {
			key = c.hidden(block, "key", key)
		}
		before = c.hidden(block, "before", c.mapGet(m, key, span))
		after = c.hidden(block, "after", c.operate(op, before, y, span))
		block.Statements = append(block.Statements, &ir.MapSet{Map: &m.Map, Key: key, Value: after})
		m.Assigned = true
		c.widenValue(m, after.Type(), span)
		return block, before, after
	}
	// These operators are atomic, so that no CPU's update is lost.
	update := &ir.MapUpdate{Typed: typed(m.Value), Map: &m.Map, Op: op, Key: key, Value: y}
	if op == "-" {
		update.Op, update.Value = "+", c.operate("-", ir.Literal(0), y, span)
	}
	m.Added, m.Assigned = m.Added || update.Op == "+", m.Assigned || update.Op != "+"
	after = c.operate(op, update, y, span)
	c.widenValue(m, after.Type(), span)
	block.Result = update
	return block, update, after
}
