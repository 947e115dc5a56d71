// Package nofile keeps the limit on open files that this process started with.
//
// Package syscall raises the limit as it is initialised, and gives the old one back only to the
// processes that it starts itself. This package imports nothing, so by the language's rules it is initialised earlier.
package nofile

import _ "unsafe" // for linkname

// Limit is struct rlimit.
type Limit struct{ Soft, Hard uint64 }

// Original is the limit at the start.
var Original = read()

// The standard library keeps this function for golang.org/x/sys.
//
//go:linkname prlimit syscall.prlimit
func prlimit(pid, resource int, set, old *Limit) error

func read() (limit Limit) {
	const files = 7
	_ = prlimit(0, files, nil, &limit) // then it is zero, and nothing is restored
	return limit
}
