package wire

import (
	"encoding/binary"
)

// The limits of a capture plan. What lies past them shows as cut.
const (
	MaxOps   = 4096
	MaxSlots = 1024 // KT_CAPTURE_SLOTS
	// MaxRead is the most that one operation reads: KT_CAPTURE_READ.
	MaxRead = 16 << 10
)

type OpCode uint8

// The operations, in the order of capture.h. Each takes a pointer from the record.
const (
	OpEnd     OpCode = iota
	OpJump           // go on at operation Size
	OpRead           // Size bytes or, should that fail and Other is not 0, Other bytes
	OpString         // a string of up to Size bytes with its NUL
	OpCounted        // as many bytes as the integer at Other says, up to Size
	OpArgv           // each string of an array that ends with NULL
	OpDataLoc        // a tracepoint's dynamic field; Other is where the record has the tracepoint's address
	OpRelLoc         // likewise, counted from the end of the field
	OpPath           // the path of a dentry, whose mount is at Other
	OpDentry         // the path of a dentry within its file system

	// An indirect capture reads what a struct means: see typetag.Indirect. It goes by a cursor and a count, which the operations after it set.
	OpIndirect // Size bytes at Other from the cursor or, if Offset is not 0, count times that many, up to Size. Parent is its tag, and with Width a fault is none
	OpRoot     // the cursor goes to the struct
	OpLoad     // it follows the pointer at Other from it, but for the bits of Size
	OpCount    // the count is the Width bytes at Other from the struct or, with Size, from the cursor
	OpMask     // it is shifted right by Width, and keeps the bits of Size
	OpSkip     // the cursor moves on by it or, with Size, back to the struct
	OpSpan     // it is an address, and becomes the number of elements of Size bytes from the cursor up to that
	OpWhen     // the indirect capture is left out unless the count is Other<<32|Size
	OpUnless   // or if it is
	OpTask     // the cursor goes to the current task
	OpIndex    // it follows the count's pointer in the array that Other from it points to, whose length is at Size from it
	OpLess     // the count falls by the word at Other from the cursor, and the indirect capture is left out if nothing remains
	OpLeast    // it is at most that word
	OpSetWalk  // Size and Other are pair Width of a Walk's numbers
	OpWalk     // the cursor goes to the entries that the Walk gathers from the map there, and the count says how many
)

// Op is one step of a capture plan: struct kt_capture_op.
type Op struct {
	Code OpCode
	// Width is the size of an OpCounted's count. On an OpRead, 1 makes NULL a fault.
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

func (op Op) Append(dst []byte) []byte {
	dst = append(dst, byte(op.Code), op.Width)
	for _, half := range []uint16{op.Parent, op.Slot, op.Offset} {
		dst = binary.LittleEndian.AppendUint16(dst, half)
	}
	dst = binary.LittleEndian.AppendUint32(dst, op.Size)
	return binary.LittleEndian.AppendUint32(dst, uint32(op.Other))
}
