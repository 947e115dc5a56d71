package main

import (
	"bytes"
	"cmp"
	"errors"
	"strconv"
)

const (
	onOpen = "tracepoint:syscalls:sys_enter_openat /pid == cpid/ "
	// printOpen gives the fields that out(args) does.
	printOpen = `{ printf("%llu %s/%d %s dfd=%d filename=\"%s\" flags=%d mode=%d\n",
		nsecs, comm, pid, probe, args->dfd, str(args->filename), args->flags, args->mode) }`
	openedName = "settings.conf"
)

var floodOfWrites = load{mode: "write", calls: 5_000_000, kinds: 5_000_000}

func eventRows() []row {
	out := func(name, title string, measure func(*bench, tracer) ([]float64, error)) row {
		return row{name: name, runs: 3, compare: measure,
			lines: []line{{title: "`out(args)` on openat, " + title + ": tracer CPU per event", unit: nanoseconds, target: 0.07}}}
	}
	return []row{
		{
			name: "printf", runs: 3, compare: flood,
			lines: []line{
				{title: "`printf` at 5 million syscalls: events lost", unit: share, none: true},
				{title: "Events out of order in that run", unit: share, none: true},
				{title: "Time of a call in that run", unit: nanoseconds},
				{title: "Tracer CPU per delivered event in that run", unit: nanoseconds, target: 0.04},
			},
		},
		{
			name: "floor-printf", runs: 5, lines: []line{{title: "Time of a call under that `printf`, against hand-written BPF that sends the same record", unit: nanoseconds, target: 1.1}},
			pair: []func(*bench) ([]float64, error){
				func(b *bench) ([]float64, error) {
					figures, err := flood(b, b.ktrace)
					if err != nil || figures[0] > 0 {
						return nil, cmp.Or(err, errors.New("ktrace has lost events"))
					}
					return figures[2:], nil
				},
				func(b *bench) ([]float64, error) {
					o, err := b.sendByHand(floodOfWrites)
					return []float64{o.perCall}, err
				},
			},
		},
		out("out-text", "as text", func(b *bench, t tracer) ([]float64, error) { return printOpens(b, t, "text") }),
		out("out-json", "as JSON", func(b *bench, t tracer) ([]float64, error) { return printOpens(b, t, "json") }),
		out("out-record", "recorded", recordOpens),
	}
}

func flood(b *bench, t tracer) ([]float64, error) {
	j := job{script: onWrite + `{ printf("%d %d %d\n", args->fd, args->count, args->pos) }`, load: floodOfWrites}
	if t.isPeer {
		j.load.seconds = 5 // all the calls can take a minute, and the figures are per event
	}
	o, err := b.beyondIdle(t, j)
	if err != nil {
		return nil, err
	}
	// The last number counts the calls. The call from site_000 comes first, and is not one of them.
	delivered, disordered, last := -1.0, 0.0, -1
	err = b.eachLine(func(line []byte) {
		number, err := strconv.Atoi(string(line[bytes.LastIndexByte(line, ' ')+1:]))
		if err != nil {
			return
		}
		if delivered++; delivered > 1 && number <= last {
			disordered++
		}
		last = number
	})
	return []float64{1 - delivered/o.calls, disordered / delivered, o.perCall, o.cpu / delivered}, err
}

func opens(t tracer, args ...string) job {
	if t.isPeer {
		return job{args: args, script: onOpen + printOpen, load: load{mode: "open", calls: 1_000_000, seconds: 2}}
	}
	return job{args: args, script: onOpen + "{ out(args) }", load: load{mode: "open", calls: 1_000_000}}
}

func printOpens(b *bench, t tracer, format string) ([]float64, error) {
	o, err := b.beyondIdle(t, opens(t, "-f", format))
	if err != nil {
		return nil, err
	}
	delivered, err := b.expectLines(t, openedName, 1000)
	return []float64{o.cpu / delivered}, err
}

func recordOpens(b *bench, t tracer) ([]float64, error) {
	if t.isPeer {
		return printOpens(b, t, "text")
	}
	recording := b.file("opens.ktr")
	o, err := b.beyondIdle(t, opens(t, "record", "-o", recording))
	if err != nil {
		return nil, err
	}
	if _, err := b.run(t, job{args: []string{"report", recording}}); err != nil {
		return nil, err
	}
	delivered, err := b.expectLines(t, openedName, 1000)
	return []float64{o.cpu / delivered}, err
}
