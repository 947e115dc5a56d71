package attach

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// manifestOf makes a script with one block for each list of patterns, each with a program "block" for every kind.
func manifestOf(text string, blocks ...[]string) *object.Manifest {
	manifest := &object.Manifest{Sources: diag.Sources{{Name: "test.kt", Text: text}}}
	for _, patterns := range blocks {
		var block object.Block
		for _, pattern := range patterns {
			block.Probes = append(block.Probes, object.Probe{Pattern: pattern})
		}
		for _, kind := range probe.KindNames() {
			block.Programs = append(block.Programs, object.Program{Name: "block", Kind: probe.Kind(kind)})
		}
		manifest.Blocks = append(manifest.Blocks, block)
	}
	return manifest
}

func TestFilter(t *testing.T) {
	manifest := manifestOf("", []string{"begin"}, []string{"software:m*-faults:1", "interval:s:1"})
	options := Options{Finder: find.New(find.Options{}), Filter: regexp.MustCompile("minor")}
	plan, err := NewPlan(manifest, options)
	if err != nil || len(plan.Sites) != 2 || plan.Sites[0].Name != "begin" || plan.Sites[1].Name != "software:minor-faults:1" {
		t.Errorf("got %+v, %v", plan, err)
	}
	options.Filter = regexp.MustCompile("begin")
	if _, err := NewPlan(manifest, options); err == nil {
		t.Error("a filter that leaves nothing to trace is no error")
	}
}

func TestMissingProbes(t *testing.T) {
	const present, absent = "software:faults:1", "uprobe:/no/such/program:f"
	alternatives, apart := [][]string{{absent, present}}, [][]string{{absent}, {present}}
	for _, test := range []struct {
		policy string
		blocks [][]string
		want   string
	}{
		{"", alternatives, "warning"},
		{"", apart, "error"},
		{"error", alternatives, "error"},
		{"warn", apart, "warning"},
		{"ignore", apart, ""},
		{"ignore", [][]string{{absent}}, "error"},
	} {
		var got string
		_, err := NewPlan(manifestOf("", test.blocks...), Options{
			Finder: find.New(find.Options{}), Config: object.Config{MissingProbes: test.policy},
			Warn: func(*diag.Message) { got += "warning" },
		})
		if err != nil {
			got += "error"
		}
		if got != test.want {
			t.Errorf("missing_probes=%q with %v: got %q, want %q", test.policy, test.blocks, got, test.want)
		}
	}
}

func TestBlocksShareASite(t *testing.T) {
	manifest := manifestOf("", []string{"begin", "software:dummy", "s:dum*"}, []string{"begin", "s:dummy"})
	plan, err := NewPlan(manifest, Options{Finder: find.New(find.Options{})})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, site := range plan.Sites {
		got = append(got, site.Name+strings.Repeat("+", len(site.Programs)))
	}
	if want := "begin+ software:dummy:++ begin+"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestVerdictComesBeforeItsExplanation(t *testing.T) {
	const start, want, end = "4: (61) r0 = *(u32 *)(r0 +0)\n", "R0 invalid mem access 'scalar'", "\nprocessed 5 insns"
	for _, explanation := range []string{"", "\n\nVerification failed: a kind\n\nSuggestion:\n  some advice\n"} {
		if got := verdict(strings.Split(start+want+explanation+end, "\n")); got != want {
			t.Errorf("with %q: got %q", explanation, got)
		}
	}
}

func TestKernelRejectionPointsAtTheScript(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("loading a program needs root")
	}
	file, err := cc.Compile(t.Context(), cc.Support("args.h")+`
char terms[] SEC("license") = "GPL";
SEC("kprobe") int block(void *ctx)
{
#line 2 "script0"
	u64 address = bpf_get_current_task();
#line 3 "script0"
	return *(int *)address;
}`)
	if err != nil {
		t.Fatal(err)
	}
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	var log string
	plan, err := NewPlan(manifestOf("begin {\n  fine();\n  wrong();\n}", []string{"begin"}), Options{
		Finder: find.New(find.Options{}), Log: func(line string) { log += line },
	})
	if err != nil {
		t.Fatal(err)
	}
	_, err = plan.Attach(t.Context(), spec, nil, 0)
	if err == nil || !strings.HasPrefix(err.Error(), "test.kt:3:3: error: the kernel's verifier rejects this for begin: R0 invalid mem access") {
		t.Fatalf("got %v", err)
	}
	if !strings.Contains(log, "call bpf_get_current_task") || strings.Contains(err.Error(), "bpf_get_current_task") {
		t.Errorf("the verifier's log belongs in the log alone, which is %q", log)
	}
}
