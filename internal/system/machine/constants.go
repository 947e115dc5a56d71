// Package machine knows the kernel's version, its lockdown, and its macros whose values differ between machines.
package machine

import (
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// Enumerators finds the constants of the kernel's enums.
type Enumerators interface {
	Enumerator(name string) (*btf.Enum, uint64, bool)
}

// Constant returns the value that a macro has on this machine.
func Constant(name string, kernel Enumerators) (value int64, known bool) {
	switch page := int64(unix.Getpagesize()); name {
	case "PAGE_SIZE":
		return page, true
	case "PAGE_SHIFT":
		return int64(bits.TrailingZeros64(uint64(page))), true
	case "PAGE_MASK":
		return -page, true
	case "O_DIRECT":
		return unix.O_DIRECT, true
	case "O_DIRECTORY":
		return unix.O_DIRECTORY, true
	case "O_NOFOLLOW":
		return unix.O_NOFOLLOW, true
	case "O_TMPFILE":
		return unix.O_TMPFILE, true
	case "HZ", "CONFIG_HZ":
		var tick unix.Timespec
		if unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &tick) != nil {
			return 0, false
		}
		return int64(math.Round(1e9 / float64(tick.Nano()))), true
	}
	return allocationFlags(name, kernel)
}

// usualBits has the __GFP_ flags in the order of the kernels that have no enum of them, which came in 6.9.
var usualBits = strings.Fields("DMA HIGHMEM DMA32 MOVABLE RECLAIMABLE HIGH IO FS ZERO ATOMIC DIRECT_RECLAIM KSWAPD_RECLAIM WRITE NOWARN " +
	"RETRY_MAYFAIL NOFAIL NORETRY MEMALLOC COMP NOMEMALLOC HARDWALL THISNODE ACCOUNT ZEROTAGS")

var combinations = map[string]string{
	"__GFP_RECLAIM": "__GFP_DIRECT_RECLAIM __GFP_KSWAPD_RECLAIM", "GFP_NOIO": "__GFP_RECLAIM", "GFP_NOFS": "GFP_NOIO __GFP_IO",
	"GFP_KERNEL": "GFP_NOFS __GFP_FS", "GFP_KERNEL_ACCOUNT": "GFP_KERNEL __GFP_ACCOUNT", "GFP_USER": "GFP_KERNEL __GFP_HARDWALL",
	"GFP_HIGHUSER": "GFP_USER __GFP_HIGHMEM", "GFP_HIGHUSER_MOVABLE": "GFP_HIGHUSER __GFP_MOVABLE", "GFP_DMA": "__GFP_DMA", "GFP_DMA32": "__GFP_DMA32",
}

func allocationFlags(name string, kernel Enumerators) (flags int64, known bool) {
	parts := combinations[name]
	switch name {
	case "GFP_ATOMIC":
		if parts = "__GFP_HIGH __GFP_KSWAPD_RECLAIM"; !IsFrom(6, 3) {
			parts += " __GFP_ATOMIC"
		}
	case "GFP_NOWAIT":
		if parts = "__GFP_KSWAPD_RECLAIM"; IsFrom(6, 8) {
			parts += " __GFP_NOWARN"
		}
	}
	for part := range strings.FieldsSeq(parts) {
		flag, _ := allocationFlags(part, kernel) // the table names only those that every kernel has
		flags |= flag
	}
	flag, isOne := strings.CutPrefix(name, "__GFP_")
	if parts != "" || !isOne {
		return flags, parts != ""
	}
	if _, bit, found := kernel.Enumerator("___GFP_" + flag + "_BIT"); found {
		return 1 << bit, true
	}
	bit := slices.Index(usualBits, flag)
	return 1 << max(bit, 0), bit >= 0 && (flag != "ATOMIC" || !IsFrom(6, 3))
}
