// Package wire has the layouts of what a probe sends: a record's header, blobs, and the operations of a capture plan.
package wire

import (
	"encoding/binary"
)

// Offsets in the header that starts every record.
const (
	HeaderTime   = 0  // u64: boot time in ns
	HeaderSite   = 8  // u32: the site's number and, from ContextShift on, an event.Context
	HeaderRecord = 12 // u16: index into Manifest.Records
	HeaderLength = 14 // u16: the record's length in bytes, without the ring's padding
	HeaderPID    = 16 // u32
	HeaderTID    = 20 // u32
	HeaderComm   = 24 // 16 bytes
	HeaderSize   = 40

	ContextShift = 30

	// MaxRecord is the longest record, under the 65,516 bytes that a perf ring takes.
	MaxRecord = 65000
	// CaptureRoom is what a record keeps free for its capture plan.
	CaptureRoom = 32 << 10
)

// A blob is a value whose length varies: a u32 length, a u32 mark, then that
// many bytes. Bytes are zero from the length to the end of the 8-byte word after
// it starts, and the first two words are always written.
const (
	BlobHeader = 8

	// BlobWhole marks a blob that holds all of its value.
	BlobWhole = 0
	// BlobFault marks a blob that could not be read: its length is 0, and its second word is the address.
	BlobFault = 1
	// BlobCut and every greater mark say that the value was longer. Greater ones are a digest of the rest.
	BlobCut = 2
)

// PutString stores text in an inline string that fills dst, cut and marked if it is too long.
func PutString(dst []byte, text string) (whole bool) {
	clear(dst)
	n := copy(dst[BlobHeader:len(dst)-2], text)
	binary.LittleEndian.PutUint32(dst, uint32(n))
	if n < len(text) {
		binary.LittleEndian.PutUint32(dst[4:], BlobCut)
	}
	return n == len(text)
}
