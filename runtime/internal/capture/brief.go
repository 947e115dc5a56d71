package capture

import (
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/words"
)

// briefMembers returns what a brief view needs of a struct's bound members, and whether that leaves any out.
func briefMembers(members []btf.Member, known string) (kept []btf.Member, partial bool) {
	all := ctypes.Flatten(members, 0)
	kept = decode.SummaryFields(members)
	for _, member := range all {
		needed := known != "" && words.Has("f_path dentry mnt name d_inode", member.Name)
		if needed && !slices.ContainsFunc(kept, func(m btf.Member) bool { return m.Name == member.Name }) {
			kept = append(kept, member)
		}
	}
	slices.SortStableFunc(kept, func(a, b btf.Member) int { return int(a.Offset) - int(b.Offset) })
	return kept, len(kept) < len(all)
}

// usedSize returns how many of a struct's bytes its bound members reach, but at least a word.
func usedSize(size uint32, members []btf.Member) (used uint32) {
	for _, member := range members {
		if n, _ := btf.Sizeof(member.Type); member.Name != "@" {
			used = max(used, member.Offset.Bytes()+uint32(n))
		}
	}
	return min(max(used, 8), size)
}
