package main

const (
	exitScript = "BEGIN { exit() }"
	// onWrite sees the workload's calls, and no other process's.
	onWrite = "tracepoint:syscalls:sys_enter_pwrite64 /pid == cpid/ "
)

func startRows() []row {
	timed := func(name, title string, target float64, run func(*bench, tracer) (outcome, error)) row {
		return row{
			name: name, runs: 15, lines: []line{{title: title, unit: nanoseconds, target: target}},
			compare: func(b *bench, t tracer) ([]float64, error) {
				o, err := run(b, t)
				return []float64{o.wall}, err
			},
		}
	}
	return append([]row{
		timed("start-cold", "`BEGIN { exit() }`, empty cache", 0.3, startCold),
		timed("start-cached", "`BEGIN { exit() }`, cached", 0.054, func(b *bench, t tracer) (outcome, error) { return b.again(t, job{script: exitScript}) }),
		timed("start-built", "`BEGIN { exit() }`, built", 0.041, startBuilt),
		timed("start-tracepoint", "Tracepoint, struct access and histogram, empty cache", 0.35,
			func(b *bench, t tracer) (outcome, error) { return startTracepoint(b, t, b.cold) }),
		timed("start-tracepoint-cached", "The same, cached", 0.15,
			func(b *bench, t tracer) (outcome, error) { return startTracepoint(b, t, b.again) }),
		{
			name: "memory", runs: 3, compare: startMemory,
			lines: []line{
				{title: "Peak memory of the tracer in the first of these", unit: megabytes, target: 0.5},
				{title: "Peak memory of clang in that run", unit: megabytes},
			},
		},
	}, lineRows()...)
}

func startCold(b *bench, t tracer) (outcome, error) { return b.cold(t, job{script: exitScript}) }

func (b *bench) cold(t tracer, j job) (outcome, error) {
	j.emptyCache = true
	return b.run(t, j)
}

// again runs a job whose script is in the cache.
func (b *bench) again(t tracer, j job) (outcome, error) {
	if !t.isPeer {
		if o, err := b.run(t, j); err != nil {
			return o, err
		}
	}
	return b.run(t, j)
}

func startBuilt(b *bench, t tracer) (outcome, error) {
	if t.isPeer {
		return startCold(b, t)
	}
	built := tracer{name: "the built tracer", path: b.file("built")}
	if o, err := b.run(t, job{args: []string{"build", "-o", built.path}, script: exitScript}); err != nil {
		return o, err
	}
	return b.run(built, job{emptyCache: true})
}

func startTracepoint(b *bench, t tracer, run runner) (outcome, error) {
	o, err := run(t, job{script: onWrite + "{ @[curtask->real_parent->tgid] = hist(args->count) }", load: load{mode: "write", calls: 1}})
	if err == nil {
		_, err = b.expectLines(t, "[16, 32)", 1)
	}
	return o, err
}

func startMemory(b *bench, t tracer) ([]float64, error) {
	o, err := startTracepoint(b, t, func(t tracer, j job) (outcome, error) {
		j.watchMemory = true
		return b.cold(t, j)
	})
	if t.isPeer {
		return []float64{o.largestMemory, absent}, err // its compiler is inside it
	}
	return []float64{o.memory, o.largestMemory}, err
}
