package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"
)

const node = "/usr/bin/node"

func programRows() []row {
	calls := load{mode: "open", calls: 100_000}
	return []row{
		{
			name: "node", runs: 9, compare: startNode,
			lines: []line{
				{title: "Start of `@[ustack] = count()` on `node`, until its first line", unit: nanoseconds},
				{title: "Of which for its unwind tables, cached", unit: nanoseconds, limit: 30e6},
				{title: "The same, when they have to be built", unit: nanoseconds, limit: 300e6},
			},
		},
		{
			name: "strace", runs: 5,
			lines: []line{{title: "`tool strace -f calls` on 100,000 calls, against `strace -f`: wall time", unit: nanoseconds, target: 0.1}},
			pair: []func(*bench) ([]float64, error){
				func(b *bench) ([]float64, error) {
					return b.showCalls(b.ktrace, job{args: []string{"tool", "strace", "-f", "calls"}, load: calls}, calls)
				},
				func(b *bench) ([]float64, error) {
					args := append([]string{"-f", "-o", b.file("output")}, b.workloadArgs(calls)...)
					return b.showCalls(tracer{name: "strace", path: "strace"}, job{args: args}, calls)
				},
			},
		},
	}
}

func (b *bench) showCalls(t tracer, j job, l load) ([]float64, error) {
	o, err := b.run(t, j)
	if err == nil {
		_, err = b.expectLines(t, openedName, l.calls)
	}
	return []float64{o.wall}, err
}

// startNode takes the tables' share from the same run with frame pointers.
func startNode(b *bench, t tracer) ([]float64, error) {
	if _, err := exec.LookPath(node); err != nil {
		return nil, err
	}
	if t.isPeer {
		took, err := untilFirstLine(b, t)
		return []float64{took, absent, absent}, err
	}
	if err := os.RemoveAll(b.file("cache")); err != nil {
		return nil, err
	}
	var took []float64
	for _, stacks := range []string{"fp", "fp", "cfi", "cfi"} { // the first compiles the script
		ns, err := untilFirstLine(b, t, "--stacks", stacks)
		if err == nil && stacks == "cfi" {
			_, err = b.expectLines(t, " _start+", 1)
		}
		if err != nil {
			return nil, err
		}
		took = append(took, ns)
	}
	return []float64{took[3], took[3] - took[1], took[2] - took[1]}, nil
}

func untilFirstLine(b *bench, t tracer, args ...string) (took float64, err error) {
	start := time.Now()
	if _, err := b.run(t, job{
		args:   append(args, "-c", node+" -p Date.now()"),
		script: "tracepoint:syscalls:sys_enter_write /pid == cpid/ { @[ustack] = count() }",
	}); err != nil {
		return 0, err
	}
	err = b.eachLine(func(line []byte) {
		if ms, err := strconv.ParseInt(string(line), 10, 64); err == nil && took == 0 {
			took = float64(time.UnixMilli(ms).Sub(start))
		}
	})
	if err == nil && took == 0 {
		err = fmt.Errorf("node printed no time under %s", t.name)
	}
	return took, err
}
