package decode

import (
	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/btf/wire"
)

// MapCaptures is the array in which capture.h finds its operations.
const MapCaptures = "kt_capture_ops"

// Ops returns what the kernel has to do to capture all that the plan shows.
// Nearer values come first, so that a full record loses only the farthest.
func (p *Plan) Ops() []wire.Op {
	list := OpList{level: []region{{t: p.Root}}}
	for len(list.level) > 0 {
		// Strings and paths belong to the level of the struct that has them.
		for i := 0; i < len(list.level); i++ {
			list.scan(list.level[i], list.level[i].t, 0)
		}
		pointers := list.pointers
		list.level, list.pointers = nil, nil
		for _, pointer := range pointers {
			list.follow(pointer)
		}
	}
	return list.ops
}

// region is the record, or a chunk that has pointers in it.
type region struct {
	t    *Type
	slot uint16
	from int // where its own pointer is, in its parent
}

// size returns how many bytes of a region can hold the start of a pointer.
func (r region) size() int {
	if r.slot == 0 {
		return wire.MaxRecord
	}
	return wire.MaxRead - 7
}

type pendingPointer struct {
	op     wire.Op
	target *Type
}

type OpList struct {
	ops      []wire.Op
	slots    uint16
	level    []region
	pointers []pendingPointer // those of this level, which lead to the next
}

func (l *OpList) scan(in region, t *Type, offset int) {
	if !t.captures || offset >= in.size() || len(l.ops)+len(l.pointers) >= wire.MaxOps {
		return
	}
	if t.printer != nil && t.printer.Capture.Code != wire.OpEnd {
		op := t.printer.Capture
		op.Parent, op.Offset, op.Other = in.slot, op.Offset+uint16(offset), op.Other+int32(offset)
		l.ops = append(l.ops, op)
	}
	for i := range t.indirects {
		l.addIndirect(&t.indirects[i], wire.Op{Code: wire.OpRoot, Parent: in.slot, Offset: uint16(offset)})
	}
	for _, member := range t.Members {
		l.scan(in, member.Type, offset+member.Offset)
	}
	if t.Kind == Array {
		for i := 0; i < t.length && offset+i*t.Elem.Size < in.size(); i++ {
			l.scan(in, t.Elem, offset+i*t.Elem.Size)
		}
	}
	if t.storage != captured {
		return
	}
	op := t.capture
	op.Parent, op.Offset = in.slot, uint16(offset)
	switch op.Code {
	case wire.OpCounted:
		op.Other += int32(offset)
	case wire.OpDataLoc, wire.OpRelLoc:
		op.Other = int32(in.from)
	}
	if t.Kind == Pointer && !t.Implicit {
		l.pointers = append(l.pointers, pendingPointer{op, t.Elem})
	} else {
		l.follow(pendingPointer{op, t.Elem})
	}
}

func (l *OpList) addIndirect(p *indirect, root wire.Op) {
	if len(p.ops) == 0 { // only in a damaged recording
		return
	}
	last := len(p.ops) - 1
	read := p.ops[last]
	read.Parent = p.tag
	l.ops = append(append(l.ops, root), p.ops[:last]...)
	l.follow(pendingPointer{read, p.target})
}

func (l *OpList) follow(p pendingPointer) {
	if p.target != nil && p.target.captures && l.slots+1 < wire.MaxSlots {
		l.slots++
		p.op.Slot = l.slots
		l.level = append(l.level, region{t: p.target, slot: l.slots, from: int(p.op.Offset)})
	}
	l.ops = append(l.ops, p.op)
	if p.target != nil && p.target.printer != nil && p.target.printer.ByAddress != wire.OpEnd && p.op.Code != wire.OpIndirect {
		l.ops = append(l.ops, wire.Op{Code: p.target.printer.ByAddress, Parent: p.op.Parent, Offset: p.op.Offset})
	}
}

// SetCaptures stores the plans in an object that is about to be loaded, so that
// kt_capture's plan n runs plans[n]. A nil plan captures nothing.
func SetCaptures(spec *ebpf.CollectionSpec, plans []*Plan) {
	table := spec.Maps[MapCaptures]
	if table == nil {
		return
	}
	table.Contents = nil
	put := func(index int, op wire.Op) {
		table.Contents = append(table.Contents, ebpf.MapKV{Key: uint32(index), Value: op.Append(nil)})
	}
	// Entry n jumps to the operations of plan n. Entries left as zeros end a plan.
	next := len(plans)
	starts := map[string]int{}
	for n, plan := range plans {
		if plan == nil {
			continue
		}
		ops := plan.Ops()
		var key []byte
		for _, op := range ops {
			key = op.Append(key)
		}
		start, shared := starts[string(key)]
		if !shared {
			start, starts[string(key)] = next, next
			for i, op := range ops {
				put(start+i, op)
			}
			next += len(ops) + 1
		}
		put(n, wire.Op{Code: wire.OpJump, Size: uint32(start)})
	}
	table.MaxEntries = uint32(max(next, 1))
}
