package main

import (
	"fmt"
	"slices"
	"strings"
)

// bpftraceOnly says what to do in place of each flag of bpftrace's that ktrace lacks.
var bpftraceOnly = map[string]string{
	"d":                   "--emit-c prints the generated code, --dry-run loads it, and -v shows the verifier's log",
	"emit-elf":            `"ktrace gen" writes the object, and "ktrace build" a standalone tracer`,
	"emit-llvm":           "ktrace generates C, which --emit-c prints",
	"fmt":                 "ktrace has no formatter, and runs the scripts that bpftrace formats",
	"test":                "ktrace has no test probes: use begin, with exit(1) for a failure",
	"bench":               "ktrace has no bench probes: time a loop in begin with nsecs",
	"traceable-functions": "leave it out: ktrace reads the kernel's own list",
	"btf":                 "leave it out: the kernel's types are always at hand",
}

// mechanismWithout returns the way of attaching that avoids the features of --no-feature, or "" for any.
func mechanismWithout(features []string) (mechanism string, err error) {
	batched := []string{"kprobe_multi", "uprobe_multi"}
	for _, feature := range features {
		switch {
		case slices.Contains(batched, feature):
			mechanism = "single"
		case feature != "kprobe_session": // which ktrace never uses
			return "", fmt.Errorf("--no-feature takes %s and kprobe_session, not %q", strings.Join(batched, ", "), feature)
		}
	}
	return mechanism, nil
}
