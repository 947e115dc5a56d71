package stack

import (
	"encoding/binary"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
)

// AtCall returns a copy of a user stack from a return probe, whose first frame is the call that has returned.
// That of the stack itself is the instruction after it, which may be of another line or inlined function.
func AtCall(data []byte) []byte {
	b := blob(slices.Clone(data))
	first := object.UserStackHeader + 2*b.info().Branches()
	if word := b.word(first); word != 0 && word&frameFlags == 0 && !isJITWord(word) {
		binary.NativeEndian.PutUint64(b[8*first:], word|object.StackReturn)
	}
	return b
}
