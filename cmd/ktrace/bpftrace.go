package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// bpftraceOnly says what to do in place of each flag of bpftrace's that ktrace lacks.
var bpftraceOnly = map[string]string{
	"d":         "--emit-c prints the generated code, --dry-run loads it, and -v shows the verifier's log",
	"debug":     "--emit-c prints the generated code, --dry-run loads it, and -v shows the verifier's log",
	"emit-elf":  `"ktrace gen" writes the object, and "ktrace build" a standalone tracer`,
	"emit-llvm": "ktrace generates C, which --emit-c prints",
}

// ownFlagName takes bpftrace's long names for the flags that ktrace calls otherwise.
func ownFlagName(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(cmp.Or(map[string]string{"cmd": "command", "warnings": "missing-keys"}[name], name))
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

// modeFlags choose something other than tracing, in bpftrace's two ways.
type modeFlags struct {
	name                string
	test, bench, format bool
}

const formatMode = "format"

func (f *modeFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.format, "fmt", false, "print the script in the usual layout, and stop")
	flags.BoolVar(&f.test, "test", false, "run the script's test probes")
	flags.BoolVar(&f.bench, "bench", false, "time the script's bench probes")
	flags.StringVar(&f.name, "mode", "", "the same as --fmt, --test or --bench")
	flags.Bool("btf", false, "has no effect: the kernel's types are always at hand")
	_, _ = flags.MarkHidden("mode"), flags.MarkHidden("btf") // they were defined just now
}

// chosen returns format, test, bench or "".
func (f *modeFlags) chosen() (string, error) {
	mode := f.name
	flags := map[string]bool{formatMode: f.format, "test": f.test, "bench": f.bench}
	if _, known := flags[mode]; !known && mode != "" {
		return "", fmt.Errorf("--mode is format, test or bench, not %q", mode)
	}
	for name, given := range flags {
		if given && mode != "" && mode != name {
			return "", errors.New("give only one of --fmt, --test and --bench")
		} else if given {
			mode = name
		}
	}
	return mode, nil
}
