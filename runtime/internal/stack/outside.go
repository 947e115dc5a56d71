package stack

import (
	"encoding/binary"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/unwind"
)

// A walk from outside gives the same blob as a probe's, so that it is named, recorded and printed like any other.

// OpenProcess readies a process for walks from outside. hint is an address in its code.
func (r *Resolver) OpenProcess(pid uint32, memory *proc.Memory, time, hint uint64) *unwind.Process {
	if r.sideband != nil {
		r.sideband.drain()
	}
	return r.unwinder.Open(pid, memory, time, hint)
}

// UserBlob returns a walk of a process at a boot time, as a user stack. Stacks that share their tid count once if they are incomplete.
func UserBlob(pid, tid uint32, time uint64, walk unwind.Rest, limit int) []byte {
	info := object.NewStackInfo(pid, limit, walk.Interpreted != nil, walk.End)
	data := appendWords(appendWords(nil, time&^object.StackBroken, uint64(info), uint64(tid)), walk.Frames...)
	if own := walk.Interpreted; own != nil {
		trailer := object.NewStackInfo(uint32(len(own.Words)), int(own.Build), false, own.End)
		data = appendWords(appendWords(data, own.Words...), uint64(trailer))
	}
	return data
}

// KernelBlob returns some frames of the kernel as a stack.
func KernelBlob(time uint64, frames []uint64, limit int) []byte {
	return appendWords(appendWords(nil, time, uint64(object.NewStackInfo(0, limit, false, object.EndUntold))), frames...)
}

func appendWords(dst []byte, words ...uint64) []byte {
	for _, word := range words {
		dst = binary.NativeEndian.AppendUint64(dst, word)
	}
	return dst
}
