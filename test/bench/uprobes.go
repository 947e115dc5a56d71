package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
)

// calledBuilds has the compiler's arguments for each build of testdata/called.c.
var calledBuilds = map[string][]string{
	"called":           {"-fcf-protection=none"},
	"called-protected": {"-fcf-protection=full"},
	"called-cpp":       {"-fcf-protection=none", "-x", "c++", "-lstdc++"},
}

const calledInGo = "called-go"

// A probed is one function of a build. Its file is the build's, unless one is named.
type probed struct {
	name, title          string
	program, mode        string
	kind, file, function string
	returns              bool
	target               float64
}

func uprobeRows() (rows []row) {
	const entry, both = "Time added by a uprobe on a function that starts with ", "Time added by an entry and a return probe on "
	for _, p := range []probed{
		{name: "push", title: entry + "`push`", program: "called", mode: "small"},
		{name: "endbr", title: entry + "`endbr64`", program: "called-protected", mode: "small", target: 0.35},
		{name: "sub", title: entry + "`sub`", program: "called", mode: "roomy", target: 0.35},
		{name: "usdt", title: "Time added by a USDT probe", program: "called", mode: "marked", kind: "usdt", function: "bench:marked"},
		{name: "return", title: both + "a C function", program: "called", mode: "small", returns: true, target: 1},
		{name: "return-protected", title: "The same, built with `-fcf-protection`", program: "called-protected", mode: "small", returns: true, target: 0.7},
		{name: "malloc", title: "The same, on `malloc`", program: "called", mode: "malloc", file: "libc", returns: true},
		{name: "cpp", title: "The same, on a C++ method", program: "called-cpp", mode: "method", function: "_ZN6Ledger4postEl", returns: true},
		{name: "go", title: "The same, on a Go function", program: calledInGo, mode: "small", function: "main.small", returns: true},
	} {
		rows = append(rows, row{name: "uprobe-" + p.name, runs: 7, lines: []line{{title: p.title, unit: nanoseconds, target: p.target}}, compare: p.measure})
	}
	return rows
}

func (p probed) measure(b *bench, t tracer) ([]float64, error) {
	if t.isPeer && p.program == calledInGo { // their return probes crash it
		return []float64{absent}, nil
	}
	if err := b.buildCalled(p.program); err != nil {
		return nil, err
	}
	l := load{program: p.program, mode: p.mode, calls: 60_000}
	place := fmt.Sprintf("%s:%s /pid == cpid/", cmp.Or(p.file, b.file(p.program)), cmp.Or(p.function, p.mode))
	script, maps := fmt.Sprintf("%s:%s { @entries = count() }\n", cmp.Or(p.kind, "uprobe"), place), 1
	if p.returns {
		script, maps = script+fmt.Sprintf("uretprobe:%s { @returns = count() }\n", place), 2
	}
	return b.added(l, func() (outcome, error) {
		o, err := b.run(t, job{script: script, load: l})
		if err == nil {
			err = b.expectCounts(t, maps, l.calls)
		}
		return o, err
	})
}

func (b *bench) buildCalled(program string) error {
	if _, err := os.Stat(b.file(program)); err == nil {
		return nil
	}
	clang, err := findClang()
	if err != nil {
		return err
	}
	build := exec.Command(clang, append(calledBuilds[program], "-O2", b.file("testdata/called.c"), "-o", b.file(program))...)
	if program == calledInGo {
		build = exec.Command("go", "build", "-o", b.file(program), b.file("testdata/called.go"))
	}
	_, err = execute(build, false)
	return err
}

// expectCounts checks that so many maps have each counted every call.
func (b *bench) expectCounts(t tracer, maps, calls int) error {
	counted, whole := regexp.MustCompile(`^@\w+: (\d+)$`), 0
	err := b.eachLine(func(line []byte) {
		if match := counted.FindSubmatch(line); match != nil {
			if count, _ := strconv.Atoi(string(match[1])); count >= calls {
				whole++
			}
		}
	})
	if err == nil && whole != maps {
		err = fmt.Errorf("%s has counted all %d calls in %d of %d maps", t.name, calls, whole, maps)
	}
	return err
}
