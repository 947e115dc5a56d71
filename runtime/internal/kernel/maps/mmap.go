package maps

import (
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Mmap maps all of an array.
func Mmap(array *ebpf.Map) ([]byte, error) {
	memory, err := unix.Mmap(array.FD(), 0, int(array.ValueSize())*int(array.MaxEntries()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v: %w", array, err)
	}
	return memory, nil
}
