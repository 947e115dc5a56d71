package decode

import (
	"encoding/binary"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
)

// MapCaptures is the array in which capture.h finds its operations.
const MapCaptures = "kt_capture_ops"

// The limits of a capture plan. What lies past them shows as cut.
const (
	maxOps   = 4096
	maxSlots = 1024 // KT_CAPTURE_SLOTS
	// maxRead is the most that one operation reads: KT_CAPTURE_READ.
	maxRead = 16 << 10
)

type opCode uint8

// The operations, in the order of capture.h. Each takes a pointer from the record.
const (
	opEnd     opCode = iota
	opJump           // go on at operation Size
	opRead           // Size bytes or, should that fail and Other is not 0, Other bytes
	opString         // a string of up to Size bytes with its NUL
	opCounted        // as many bytes as the integer at Other says, up to Size
	opArgv           // each string of an array that ends with NULL
	opDataLoc        // a tracepoint's dynamic field; Other is where the record has the tracepoint's address
	opRelLoc         // likewise, counted from the end of the field
	opPath           // the path of a dentry, whose mount is at Other
	opDentry         // the path of a dentry within its file system

	// A peek reads what a struct means: see peek.go. It goes by a cursor and a count, which the operations after it set.
	opPeek   // Size bytes at Other from the cursor or, if Offset is not 0, count times that many, up to Size. Parent is its tag, and with Width a fault is none
	opRoot   // the cursor goes to the struct
	opLoad   // it follows the pointer at Other from it, but for the bits of Size
	opCount  // the count is the Width bytes at Other from the struct or, with Size, from the cursor
	opMask   // it is shifted right by Width, and keeps the bits of Size
	opSkip   // the cursor moves on by it or, with Size, back to the struct
	opSpan   // it is an address, and becomes the number of elements of Size bytes from the cursor up to that
	opWhen   // the peek is left out unless the count is Other<<32|Size
	opUnless // or if it is
	opTask   // the cursor goes to the current task
	opIndex  // it follows the count's pointer in the array that Other from it points to, whose length is at Size from it
	opLess   // the count falls by the word at Other from the cursor, and the peek is left out if nothing remains
	opLeast  // it is at most that word
)

// Op is one step of a capture plan: struct kt_capture_op.
type Op struct {
	Code opCode
	// Width is the size of an opCounted's count. On an opRead, 1 makes NULL a fault.
	Width uint8
	// Parent is the slot of the chunk that holds the pointer; slot 0 is the record itself.
	Parent uint16
	// Slot, if not 0, keeps the place of this operation's chunk for later ones.
	Slot uint16
	// Offset is where the pointer is in its parent.
	Offset uint16
	Size   uint32
	Other  int32
}

// Ops returns what the kernel has to do to capture all that the plan shows.
// Nearer values come first, so that a full record loses only the farthest.
func (p *Plan) Ops() []Op {
	list := opList{level: []region{{t: p.Root}}}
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
		return object.MaxRecord
	}
	return maxRead - 7
}

type pendingPointer struct {
	op     Op
	target *Type
}

type opList struct {
	ops      []Op
	slots    uint16
	level    []region
	pointers []pendingPointer // those of this level, which lead to the next
}

func (l *opList) scan(in region, t *Type, offset int) {
	if !t.captures || offset >= in.size() || len(l.ops)+len(l.pointers) >= maxOps {
		return
	}
	if op, ok := t.meaning.operation(); ok {
		op.Parent, op.Offset, op.Other = in.slot, op.Offset+uint16(offset), op.Other+int32(offset)
		l.ops = append(l.ops, op)
	}
	for i := range t.peeks {
		l.addPeek(&t.peeks[i], Op{Code: opRoot, Parent: in.slot, Offset: uint16(offset)})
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
	case opCounted:
		op.Other += int32(offset)
	case opDataLoc, opRelLoc:
		op.Other = int32(in.from)
	}
	if t.Kind == Pointer && !t.Implicit {
		l.pointers = append(l.pointers, pendingPointer{op, t.Elem})
	} else {
		l.follow(pendingPointer{op, t.Elem})
	}
}

func (l *opList) addPeek(p *peek, root Op) {
	if len(p.ops) == 0 { // only in a damaged recording
		return
	}
	last := len(p.ops) - 1
	read := p.ops[last]
	read.Parent = p.tag
	l.ops = append(append(l.ops, root), p.ops[:last]...)
	l.follow(pendingPointer{read, p.target})
}

func (l *opList) follow(p pendingPointer) {
	if p.target != nil && p.target.captures && l.slots+1 < maxSlots {
		l.slots++
		p.op.Slot = l.slots
		l.level = append(l.level, region{t: p.target, slot: l.slots, from: int(p.op.Offset)})
	}
	l.ops = append(l.ops, p.op)
	// A dentry's path is found from its address, which only its pointer has.
	if p.target != nil && p.target.meaning != nil && p.target.meaning.name == knownDentry && p.op.Code != opPeek {
		l.ops = append(l.ops, Op{Code: opDentry, Parent: p.op.Parent, Offset: p.op.Offset})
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
	put := func(index int, op Op) {
		table.Contents = append(table.Contents, ebpf.MapKV{Key: uint32(index), Value: op.encode(nil)})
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
			key = op.encode(key)
		}
		start, shared := starts[string(key)]
		if !shared {
			start, starts[string(key)] = next, next
			for i, op := range ops {
				put(start+i, op)
			}
			next += len(ops) + 1
		}
		put(n, Op{Code: opJump, Size: uint32(start)})
	}
	table.MaxEntries = uint32(max(next, 1))
}

func (op Op) encode(dst []byte) []byte {
	dst = append(dst, byte(op.Code), op.Width)
	for _, half := range []uint16{op.Parent, op.Slot, op.Offset} {
		dst = binary.LittleEndian.AppendUint16(dst, half)
	}
	dst = binary.LittleEndian.AppendUint32(dst, op.Size)
	return binary.LittleEndian.AppendUint32(dst, uint32(op.Other))
}
