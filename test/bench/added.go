package main

var steadyWrites = load{mode: "write", calls: 600_000, kinds: 1000}

func addedRows() (rows []row) {
	const runs = 9
	var floors []row
	for _, a := range []struct{ name, action, printed string }{
		{"count", "@[comm] = count()", "@[workload]"},
		{"hist", "@ = hist(args->pos)", "[512, 1K)"},
		{"str", "@[str(args->buf)] = count()", openedName},
	} {
		title := "Time added to a syscall by `" + a.action + "`"
		traced := func(b *bench, t tracer) ([]float64, error) {
			return addedByScript(b, t, steadyWrites, a.action, a.printed)
		}
		rows = append(rows, row{name: "added-" + a.name, runs: runs, lines: []line{{title: title, unit: nanoseconds}}, compare: traced})
		floors = append(floors, row{
			name: "floor-" + a.name, runs: runs, lines: []line{{title: title + ", against hand-written BPF", unit: nanoseconds, target: 1.1}},
			pair: []func(*bench) ([]float64, error){
				func(b *bench) ([]float64, error) { return traced(b, b.ktrace) },
				func(b *bench) ([]float64, error) {
					return b.added(steadyWrites, func() (outcome, error) { return b.countByHand(a.name) })
				},
			},
		})
	}
	for _, s := range []struct{ name, mode, title string }{{"ustack", "write", "6 frames"}, {"ustack-deep", "deep", "20 frames"}} {
		rows = append(rows, row{
			name: "added-" + s.name, runs: runs,
			lines: []line{{title: "Time added to a syscall by `@[ustack] = count()`, " + s.title, unit: nanoseconds, target: 1.25}},
			compare: func(b *bench, t tracer) ([]float64, error) {
				l, printed := load{mode: s.mode, calls: 300_000, frameless: !t.isPeer}, " _start+"
				if t.isPeer {
					printed = "]: "
				}
				return addedByScript(b, t, l, "@[ustack] = count()", printed)
			},
		})
	}
	return append(append(rows, floors...),
		mechanismRow("raw-traced", "Time added by that `hist` on the raw tracepoint, against `mechanism = single`", steadyWrites, runs),
		mechanismRow("raw-other", "The same, to a call that is not traced", load{mode: "open", calls: 300_000}, runs))
}

// mechanismRow shows what the raw tracepoint of all system calls saves and costs.
func mechanismRow(name, title string, l load, runs int) row {
	r := row{name: name, runs: runs, lines: []line{{title: title, unit: nanoseconds}}}
	for _, mechanism := range []string{"auto", "single"} {
		r.pair = append(r.pair, func(b *bench) ([]float64, error) {
			return b.added(l, func() (outcome, error) {
				return b.run(b.ktrace, job{script: onWrite + "{ @ = hist(args->pos) }", load: l, env: []string{"KTRACE_MECHANISM=" + mechanism}})
			})
		})
	}
	return r
}

func (b *bench) added(l load, traced func() (outcome, error)) ([]float64, error) {
	base, err := b.untraced(l)
	if err != nil {
		return nil, err
	}
	o, err := traced()
	return []float64{o.fastest - base.fastest}, err
}

func addedByScript(b *bench, t tracer, l load, action, printed string) ([]float64, error) {
	return b.added(l, func() (outcome, error) {
		o, err := b.run(t, job{script: onWrite + "{ " + action + " }", load: l})
		if err == nil {
			_, err = b.expectLines(t, printed, 1)
		}
		return o, err
	})
}
