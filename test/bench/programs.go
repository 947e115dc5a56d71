package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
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
			lines: []line{{title: "`tool strace -f calls` on 100,000 calls, against `strace -f`: wall time", unit: nanoseconds, target: 0.12}},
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

// Each of these prints the time in ms.
var nodeClock, smallClock = []string{node, "-p", "Date.now()"}, []string{"/bin/date", "+%s%3N"}

// startNode takes as the tables' share what tracing adds to node's start, less what it adds to a small program's.
func startNode(b *bench, t tracer) ([]float64, error) {
	if t.isPeer {
		took, err := untilFirstLine(b, t, nodeClock)
		return []float64{took, absent, absent}, err
	}
	if err := os.RemoveAll(b.file("cache")); err != nil {
		return nil, err
	}
	var took, added []float64
	for _, command := range [][]string{smallClock, smallClock, nodeClock, nodeClock} { // the first compiles the script
		traced, err := untilFirstLine(b, t, command)
		if err == nil {
			_, err = b.expectLines(t, " __libc_start_main", 1)
		}
		if err != nil {
			return nil, err
		}
		alone, err := untilFirstLine(b, tracer{name: "no tracer", path: command[0]}, command)
		if err != nil {
			return nil, err
		}
		took, added = append(took, traced), append(added, traced-alone)
	}
	return []float64{took[3], added[3] - added[1], added[2] - added[1]}, nil
}

// untilFirstLine runs a command that prints the time: under a tracer, or alone if it is that tracer.
func untilFirstLine(b *bench, t tracer, command []string) (took float64, err error) {
	j := job{args: []string{"-c", strings.Join(command, " ")}, script: "tracepoint:syscalls:sys_enter_write /pid == cpid/ { @[ustack] = count() }"}
	if t.path == command[0] {
		j = job{args: command[1:]}
	}
	start := time.Now()
	if _, err := b.run(t, j); err != nil {
		return 0, err
	}
	err = b.eachLine(func(line []byte) {
		if ms, err := strconv.ParseInt(string(line), 10, 64); err == nil && took == 0 {
			took = float64(time.UnixMilli(ms).Sub(start))
		}
	})
	if err == nil && took == 0 {
		err = fmt.Errorf("%s printed no time under %s", command[0], t.name)
	}
	return took, err
}
