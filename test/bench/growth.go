package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

func growthRows() []row {
	growth := func(name, title string, memory line, run func(*bench, int) (usage, error)) row {
		memory.title, memory.unit = title+": memory", megabytes
		return row{
			name: "growth-" + name, runs: 3,
			lines: []line{{title: title + ": CPU", unit: nanoseconds, target: 11}, memory},
			grow: func(b *bench, scale int) ([]float64, error) {
				u, err := run(b, scale)
				return []float64{u.cpu, u.memory}, err
			},
		}
	}
	return []row{
		growth("probes", "1,000 uprobes", line{target: 11}, growProbes),
		growth("keys", "250,000 keys", line{target: 11}, func(b *bench, scale int) (usage, error) {
			o, err := printKeys(b, b.ktrace, 25_000*scale, b.watched)
			return o.usage, err
		}),
		growth("stacks", "100,000 stacks", line{limit: 80e6}, func(b *bench, scale int) (usage, error) {
			o, err := printStacks(b, b.ktrace, 10_000*scale, b.watched)
			return o.usage, err
		}),
		growth("script", "A script of 1,000 lines, with clang", line{target: 11}, growScript),
		growth("report", "Reporting 10 million records", line{target: 1.2}, growReport),
		{
			name: "growth-scrape", runs: 3, grow: growScrape,
			lines: []line{
				{title: "A scrape of 10,000 series: wall time", unit: nanoseconds, target: 11},
				{title: "Events lost meanwhile", unit: share, none: true},
			},
		},
	}
}

func (b *bench) watched(t tracer, j job) (outcome, error) {
	j.watchMemory = true
	return b.run(t, j)
}

func growProbes(b *bench, scale int) (usage, error) {
	sites := map[int]string{1: "site_0*", 10: "site_*"}[scale]
	o, err := b.watched(b.ktrace, job{
		script: fmt.Sprintf("uprobe:%s:%s /pid == cpid/ { @[func] = count() }", b.file("workload"), sites),
		load:   load{mode: "write", calls: 1},
	})
	if err == nil {
		_, err = b.expectLines(b.ktrace, "@[site_000]: 1", 1)
	}
	return o.usage, err
}

func growScript(b *bench, scale int) (usage, error) {
	var script strings.Builder
	blocks := 10 * scale
	for block := range blocks {
		fmt.Fprintf(&script, `%s{
			$n = args->count + %[2]d;
			$name = str(args->buf);
			if ($n > args->pos) {
				@sizes[comm] = hist($n);
			} else {
				@names[$name] = sum($n);
			}
			printf("block %[2]d: %%s %%d\n", $name, curtask->prio);
		}
		`, onWrite, block)
	}
	o, err := b.run(b.ktrace, job{script: script.String(), load: load{mode: "write"}, emptyCache: true})
	if err == nil {
		_, err = b.expectLines(b.ktrace, openedName, blocks)
	}
	return usage{cpu: o.cpuWithChildren, memory: o.largestMemory}, err
}

func growReport(b *bench, scale int) (usage, error) {
	records := 1_000_000 * scale
	recording := b.file(fmt.Sprintf("%d.ktr", records))
	if _, err := os.Stat(recording); err != nil {
		// Twice the calls leave room for losses on a busy machine; --count ends the run.
		record := exec.Command(b.ktrace.path, "record", "-o", recording, "--count", fmt.Sprint(records),
			"-e", onWrite+"{ out(args.fd, args.count, args.pos) }",
			"-c", strings.Join(b.workloadArgs(load{mode: "write", calls: 2 * records, kinds: records}), " "))
		record.Env = b.environment()
		if _, err := execute(record, false); err != nil {
			return usage{}, err
		}
	}
	var lines lineCounter
	report := exec.Command(b.ktrace.path, "report", recording)
	report.Stdout = &lines
	u, err := execute(report, true)
	if err == nil && int(lines) != records {
		err = fmt.Errorf("the report has %d lines for %d records", lines, records)
	}
	return u, err
}

type lineCounter int

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, []byte{'\n'}))
	return len(text), nil
}
