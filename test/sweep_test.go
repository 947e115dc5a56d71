package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/btf/ktypes"
)

// The sweep puts out(args) on every tracepoint and on a seeded draw of kernel functions.
const (
	sweepVariable = "KTRACE_SWEEP"
	// partVariable tells a guest which part of the full sweep to run. Each has its own time limit.
	partVariable = "KTRACE_SWEEP_PART"
	sweepParts   = 10

	sweepFunctions = 500
	sampleSize     = 25
)

// TestSweep is the full sweep, which make sweep runs.
func TestSweep(t *testing.T) {
	if os.Getenv(sweepVariable) == "" {
		t.Skip("the full sweep takes minutes; make sweep runs it, and TestGuest a sample")
	}
	self, err := os.Executable()
	must(t, err)
	machine := &lazyGuest{kernel: "6.12"}
	defer machine.close()
	for part := range sweepParts {
		t.Run(fmt.Sprint(part), func(t *testing.T) {
			machine.runTests(t, self, ".", "^TestKernelSweep$", fmt.Sprintf("%s=%d", partVariable, part))
		})
	}
}

func TestKernelSweep(t *testing.T) {
	if !inGuest() {
		t.Skip("it traces the whole system, so TestGuest runs it")
	}
	var tracepoints, functions []string
	for _, event := range fieldsOf(t, "/sys/kernel/tracing/available_events") {
		tracepoints = append(tracepoints, "tracepoint:"+event)
	}
	for module, name := range ktypes.New().Funcs {
		if module == ktypes.Core {
			functions = append(functions, "kprobe:"+name)
		}
	}
	tracepoints, functions = shuffled(tracepoints), shuffled(functions)[:sweepFunctions]
	for _, probes := range [][]string{tracepoints, functions} {
		from, to := 0, sampleSize
		var part int
		if _, err := fmt.Sscan(os.Getenv(partVariable), &part); err == nil {
			from, to = part*len(probes)/sweepParts, (part+1)*len(probes)/sweepParts
		}
		sweep(t, probes[from:to])
	}
}

func fieldsOf(t *testing.T, path string) []string {
	text, err := os.ReadFile(path)
	must(t, err)
	return strings.Fields(string(text))
}

func shuffled(names []string) []string {
	slices.Sort(names)
	names = slices.Compact(names)
	rand.New(rand.NewPCG(2, 4)).Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names
}

var (
	refusalLine  = regexp.MustCompile(`warning: cannot attach \w+:([^ ]+): (.*)`)
	attachedLine = regexp.MustCompile(`Attached (\d+) probe`)
)

// sweep runs the probes briefly, and checks that each is attached or is one that the kernel's own lists rule out.
func sweep(t *testing.T, probes []string) {
	script := `config = { missing_probes = "warn" } ` + strings.Join(probes, ",\n") + " < out(args) >"
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(binDir(t), "ktrace"), "-f", "json", "--duration", "200ms", "--count", "500", "-e", script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	attached := 0
	for line := range bytes.Lines(stdout.Bytes()) {
		var event struct {
			Type string
			Data json.RawMessage
		}
		must(t, json.Unmarshal(line, &event))
		if event.Type == "attached_probes" {
			var data struct{ Probes int }
			must(t, json.Unmarshal(event.Data, &data))
			attached = data.Probes
		}
	}
	if match := attachedLine.FindSubmatch(stderr.Bytes()); match != nil {
		_, err := fmt.Sscan(string(match[1]), &attached)
		must(t, err)
	}
	refusals := refusalLine.FindAllStringSubmatch(stderr.String(), -1)
	if len(refusals) > 0 {
		traceable, banned := fieldsOf(t, "/sys/kernel/tracing/available_filter_functions"), fieldsOf(t, "/sys/kernel/debug/kprobes/blacklist")
		for _, refusal := range refusals {
			if name := refusal[1]; strings.Contains(name, ":") || slices.Contains(traceable, name) && !slices.Contains(banned, name) {
				t.Errorf("the kernel allows %s, and ktrace says: %s", name, refusal[2])
			}
		}
	}
	if attached+len(refusals) != len(probes) {
		t.Errorf("of %d probes, %d are attached and %d refused\n%s", len(probes), attached, len(refusals), &stderr)
	}
	kind, _, _ := strings.Cut(probes[0], ":")
	t.Logf("%s: %d attached, %d refused, %d lines of output", kind, attached, len(refusals), bytes.Count(stdout.Bytes(), []byte("\n")))
}
