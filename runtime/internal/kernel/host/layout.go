package host

import (
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ktypes"
)

// KernelLayout gives the value of a constant whose name asks for an offset or a size.
func KernelLayout(kernel *ktypes.Kernel, name string) (value uint64, isLayout bool) {
	var number uint32
	var found bool
	if path, ok := strings.CutPrefix(name, object.OffsetPrefix); ok {
		parts := splitPath(path)
		number, found = kernel.Offset(parts[0], parts[1:]...)
	} else if path, ok := strings.CutPrefix(name, object.BitOffsetPrefix); ok {
		parts := splitPath(path)
		number, found = kernel.BitOffset(parts[0], parts[1:]...)
	} else if structName, ok := strings.CutPrefix(name, object.SizePrefix); ok {
		number, found = kernel.Size(structName)
	} else {
		return 0, false
	}
	if !found {
		return object.NoOffset, true
	}
	return uint64(number), true
}

// splitPath splits at each "__" that follows a name, so that a member's own leading underscores stay with it.
func splitPath(path string) (parts []string) {
	for {
		bare := strings.TrimLeft(path, "_")
		end := strings.Index(bare, "__")
		if end < 0 {
			return append(parts, path)
		}
		end += len(path) - len(bare)
		parts, path = append(parts, path[:end]), path[end+2:]
	}
}
