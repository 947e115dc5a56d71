package main

func mapRows() []row {
	added := func(name, action, printed string, target float64) row {
		return row{
			name: "added-" + name, runs: 5,
			lines:   []line{{title: "Time added to a syscall by `" + action + "`", unit: nanoseconds, target: target}},
			compare: func(b *bench, t tracer) ([]float64, error) { return addedTime(b, t, action, printed) },
		}
	}
	printing := func(name, title string, run func(*bench, tracer, int, runner) (outcome, error), size int) row {
		return row{
			name: name, runs: 3, lines: []line{{title: title + ": tracer CPU", unit: nanoseconds, target: 0.3}},
			compare: func(b *bench, t tracer) ([]float64, error) {
				o, err := run(b, t, size, b.beyondIdle)
				return []float64{o.cpu}, err
			},
		}
	}
	return []row{
		added("count", "@[comm] = count()", "@[workload]", 1),
		added("hist", "@ = hist(args->pos)", "[512, 1K)", 1),
		added("ustack", "@[ustack] = count()", "]: ", 0.8),
		added("str", "@[str(args->buf)] = count()", openedName, 0.8),
		printing("print-keys", "Printing a map of 200,000 keys", printKeys, 200_000),
		printing("print-stacks", "Symbolizing 10,000 stacks", printStacks, 10_000),
	}
}

func addedTime(b *bench, t tracer, action, printed string) ([]float64, error) {
	l := load{mode: "write", calls: 500_000, kinds: 1000}
	base, err := b.untraced(l)
	if err != nil {
		return nil, err
	}
	o, err := b.run(t, job{script: onWrite + "{ " + action + " }", load: l})
	if err == nil {
		_, err = b.expectLines(t, printed, 1)
	}
	return []float64{o.fastest - base.fastest}, err
}

// runner is bench.run or bench.beyondIdle.
type runner func(tracer, job) (outcome, error)

// roomyMaps raises a peer's limit on keys, under both names that it has had. ktrace keeps its defaults.
func roomyMaps(t tracer) []string {
	if !t.isPeer {
		return nil
	}
	return []string{"BPFTRACE_MAP_KEYS_MAX=262144", "BPFTRACE_MAX_MAP_KEYS=262144"}
}

func printKeys(b *bench, t tracer, keys int, run runner) (outcome, error) {
	o, err := run(t, job{script: onWrite + "{ @[args->pos] = count() }", load: load{mode: "write", calls: keys, kinds: keys}, env: roomyMaps(t)})
	if err == nil {
		_, err = b.expectLines(t, "@[", keys)
	}
	return o, err
}

func printStacks(b *bench, t tracer, stacks int, run runner) (outcome, error) {
	o, err := run(t, job{
		script: onWrite + "{ @[ustack] = count() }\ntracepoint:syscalls:sys_enter_getppid /pid == cpid/ { print(@); clear(@); exit() }",
		load:   load{mode: "nested", calls: stacks, kinds: stacks}, env: roomyMaps(t),
	})
	if err == nil {
		// bpftrace loses some stacks to collisions in its stack map.
		_, err = b.expectLines(t, " main+", stacks*9/10)
	}
	return o, err
}
