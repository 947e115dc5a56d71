package cgen

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// record is the layout of what one Emit sends: a fixed part, then the used
// words of its long values, then whatever its capture plan reads.
type record struct {
	object.Record
	index int
	// capacity is the longest that it gets, and slack the longest value that may be tried past that.
	fixed, capacity, slack int
}

// needsCapture reports whether user space wants more of a value than its own bytes.
func needsCapture(t *ir.Type, d detail) bool {
	if t.Mark == typetag.At || t.Mark == typetag.Args || t.Mark == typetag.Locals {
		return true
	}
	holdsPointers := t.Kind == ir.Pointer || t.Kind == ir.Struct || t.Mark == typetag.Retval || t.Kind == ir.Array && needsCapture(t.Elem, d)
	return d == full && (holdsPointers || slices.ContainsFunc(t.Fields, func(field *ir.Type) bool { return needsCapture(field, d) }))
}

func (u *unit) fieldType(value ir.Expr, d detail) (ctype string, size int) {
	t := value.Type()
	if whole, ok := value.(*ir.MapGeneration); ok {
		return u.typedef(typetag.Tag{Kind: typetag.Map, Number: u.maps[whole.Map].index}, "u64 %s"), 8
	}
	if t.IsLong() {
		tag := blobTag(t)
		tag.Tail = true
		return u.typedef(tag, "u32 %s"), 8
	}
	return u.ctype(t, d), t.Storage()
}

func (u *unit) record(e *ir.Emit, inCall bool) *record {
	if r, done := u.records[e]; done {
		return r
	}
	r := &record{Record: e.Record, index: len(u.manifest.Records), fixed: wire.HeaderSize}
	r.Type = fmt.Sprintf("%s_%d", r.Action, r.index)
	members, d := "\tstruct kt_header header;\n", detail(r.Action == object.Out)
	if r.Call = inCall; inCall {
		members += fmt.Sprintf("\tu64 %s[2];\n", object.CallMember)
		r.fixed += 16
	}
	for i, value := range e.Values {
		ctype, size := u.fieldType(value, d)
		members += fmt.Sprintf("\t%s _%d KT_ALIGNED;\n", ctype, i)
		r.fixed += size
		if t := value.Type(); t.IsLong() {
			r.capacity += t.Storage()
			r.slack = max(r.slack, t.Storage())
		} else if r.Capture == 0 && needsCapture(t, d) {
			u.captures++
			r.Capture = u.captures
			r.capacity += wire.CaptureRoom
		}
	}
	r.capacity = min(r.fixed+r.capacity, wire.MaxRecord)
	if r.fixed > wire.MaxRecord {
		u.errorf(r.Span, "give long strings one by one, not in a tuple", "these values take %d bytes, and a record holds %d", r.fixed, wire.MaxRecord)
	}
	if r.index == math.MaxUint16 {
		u.errorf(r.Span, "", "the script prints in more than %d places", math.MaxUint16)
	}
	u.declarations = append(u.declarations, fmt.Sprintf("// %s\nstruct %s {\n%s};\n%s", u.excerpt(r.Span), r.Type, members, keepType(r.Type)))
	u.manifest.Records = append(u.manifest.Records, r.Record)
	u.records[e] = r
	return r
}

// placesCalls reports whether a record has to say which call it belongs to: only if the script has entries and returns to pair.
func (g *generator) placesCalls(action object.Action) bool {
	has := func(returns bool) bool {
		return slices.ContainsFunc(g.script.Programs, func(p *ir.Program) bool { return p.Kind.Traits().Function && p.Kind.Traits().Returns == returns })
	}
	return g.source.Kind.Traits().Function && !action.IsControl() && has(true) && has(false)
}

// buffer reserves the room to build a record in.
func (g *generator) buffer(r *record) string {
	if r.capacity == r.fixed && r.slack == 0 {
		return g.reserve("struct "+r.Type, "record", r.fixed)
	}
	g.needsScratch = true
	room := fmt.Sprintf("u8 room[%d];", r.capacity+r.slack)
	if r.Capture > 0 {
		g.include("capture.h")
		room += fmt.Sprintf(" u8 capture_room[%d + KT_CAPTURE_SLACK];", r.capacity)
	}
	return g.reserve(fmt.Sprintf("union { struct %s fixed; %s }", r.Type, room), "record", r.capacity+r.slack) + ".fixed"
}

func (g *generator) emit(e *ir.Emit) {
	g.include("records.h")
	r := g.record(e, g.placesCalls(e.Record.Action))
	if !slices.Contains(g.entry.Records, r.index) {
		g.entry.Records = append(g.entry.Records, r.index)
	}
	buffer := g.buffer(r)
	header, length := "&"+buffer+".header", fmt.Sprint(r.fixed)
	if r.Call {
		g.include("user_call.h")
		g.printf("kt_place_call(ctx, %s.%s);", buffer, object.CallMember)
	}
	if r.slack > 0 {
		g.printf("%s.header.length = %s;", buffer, length)
		length = fmt.Sprintf("kt_at_most(kt_length(%s), %d)", header, r.capacity)
	}
	outer := g.region
	g.stamp = stamp{shown: firstClock(e.Values...)}
	for i, value := range e.Values {
		// What the capture plan will read must outlast the values after it.
		if g.region = outer; !needsCapture(value.Type(), full) {
			g.region = &region{}
			outer.inner = append(outer.inner, g.region)
		}
		if field, t := fmt.Sprintf("%s._%d", buffer, i), value.Type(); t.IsLong() {
			g.printf("%s = kt_append(%s, %d, KT_BLOB(%s), %d);", word(field), header, r.capacity, g.place(value), t.Words())
		} else {
			g.store(field, t, value)
		}
	}
	g.region = outer
	if r.Capture > 0 {
		plan := fmt.Sprintf("kt_site(ctx) * KT_CAPTURES + %d", r.Capture-1)
		used := g.hold(fmt.Sprintf("kt_capture(&%s, &%s, %d, %s, %s, %s)", g.work("struct kt_capture_work"), buffer, r.capacity, length, plan, cmp.Or(g.copied, "0")))
		length = fmt.Sprintf("kt_at_most(%s, %d)", used, r.capacity)
	}
	rings, lost := object.MapEvents, object.RingFull
	if r.Action.IsControl() {
		rings, lost = object.MapControl, object.ControlFull
	}
	g.declare(rings, func() (string, string) { return rings, "KT_RINGS(" + rings + ");\n" })
	own := -1
	if r.Action.IsOutput() && g.source.Kind.Traits().Shape != probe.None {
		own = g.counter(object.OwnOutput, nil, "")
	}
	g.printf("kt_send(ctx, &%s, %s, %d, %s, %s, %d, %d);", rings, header, r.index, length, g.takeStamp(), g.counter(lost, nil, ""), own)
}
