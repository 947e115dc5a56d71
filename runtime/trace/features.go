package trace

import (
	"cmp"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/runtime/internal/kernel/attach"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
	"github.com/ktrace/ktrace/runtime/internal/stack"
)

// Feature is something that tracing can use.
type Feature struct {
	Name string
	// Missing says why this system lacks it, or is nil.
	Missing error
	// Detail is what there is to know about one that is present.
	Detail string
	// Untested is set if finding out needs privileges that this process lacks.
	Untested bool
}

// Features finds out what this system allows. It traces no other process.
func Features(finder *find.Finder) []Feature {
	kernel := finder.Kernel()
	unprivileged := host.CheckPrivileges()
	features := []Feature{{Name: "privileges", Missing: unprivileged}, {Name: "BTF", Missing: kernel.Check()}}
	tried := func(name, detail string, missing error) {
		features = append(features, Feature{Name: name, Detail: detail, Missing: missing, Untested: missing != nil && unprivileged != nil})
	}
	if unprivileged == nil || machine.IsFrom(5, 17) {
		tried("BPF helpers", "", host.CheckKernel())
	} else {
		tried("BPF helpers", "", unprivileged)
	}
	tried("kernel memory", "", cmp.Or(unprivileged, host.CheckLockdown()))
	tracefs, err := finder.Tracefs().Dir()
	tried("tracepoints", tracefs, err)
	for _, mechanism := range attach.Features(kernel) {
		tried(mechanism.Name, "", mechanism.Missing)
	}
	symbols, stacks, branches := stack.SelfTest(kernel)
	tried("kernel symbols", symbols.Detail, symbols.Missing)
	tried("LBR stacks", stacks.Detail, stacks.Missing)
	tried("LBR branches", branches.Detail, branches.Missing)
	return features
}
