package main

func printRows() []row {
	printing := func(name, title string, run func(*bench, tracer, int, runner) (outcome, error), size int, target float64) row {
		return row{
			name: name, runs: 5, lines: []line{{title: title + ": tracer CPU", unit: nanoseconds, target: target}},
			compare: func(b *bench, t tracer) ([]float64, error) {
				o, err := run(b, t, size, b.beyondIdle)
				return []float64{o.cpu}, err
			},
		}
	}
	return []row{
		printing("print-keys", "Printing a map of 200,000 keys", printKeys, 200_000, 0.2),
		printing("print-stacks", "Naming 10,000 stacks", printStacks, 10_000, 0.2),
		pageRow(),
	}
}

// A runner is bench.run, or a way to run a job that is built on it.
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
