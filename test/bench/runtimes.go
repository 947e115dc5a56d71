package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A language has a program in testdata that takes a number of batches and a file for its result. Most of its time is in traverse.
type language struct{ name, title, runtime, program string }

// Debian's builds: stripped, and without frame pointers.
var languages = []language{
	{"python", "Python", "/usr/bin/python3", "busy.py"},
	{"java", "Java", "/usr/bin/java", "Busy.java"},
	{"node", "Node", node, "busy.js"},
	{"ruby", "Ruby", "/usr/bin/ruby", "busy.rb"},
	{"php", "PHP", "/usr/bin/php", "busy.php"},
}

// languageArgs returns nil unless the load's mode is a language.
func (b *bench) languageArgs(l load) []string {
	i := slices.IndexFunc(languages, func(candidate language) bool { return candidate.name == l.mode })
	if i < 0 {
		return nil
	}
	return []string{languages[i].runtime, b.file("testdata/" + languages[i].program), strconv.Itoa(l.calls), b.file("result")}
}

func runtimeRows() (rows []row) {
	for _, l := range languages {
		busy := load{mode: l.name, calls: 25}
		profiled := func(b *bench) ([]float64, error) {
			o, err := b.run(b.ktrace, job{args: []string{"tool", "profile", "--follow"}, load: busy})
			if err == nil {
				_, err = b.expectLines(b.ktrace, "traverse@", 100)
			}
			if err != nil {
				return nil, err
			}
			attach, err := b.attach(l)
			return []float64{o.fastest, attach}, err
		}
		untraced := func(b *bench) ([]float64, error) {
			o, err := b.untraced(busy)
			return []float64{o.fastest, absent}, err
		}
		rows = append(rows, row{
			name: "profile-" + l.name, runs: 7, pair: []func(*bench) ([]float64, error){profiled, untraced},
			lines: []line{
				{title: "CPU time of " + l.title + "'s work under `tool profile`, against untraced", unit: nanoseconds, target: 1.01},
				{title: "Attaching to a running " + l.title, unit: nanoseconds, limit: 500e6},
			},
		})
	}
	return rows
}

// attach returns how long tool profile takes until it samples a process that runs already.
func (b *bench) attach(l language) (took float64, err error) {
	const forLong, toStart = 100_000, 300 * time.Millisecond
	args := b.languageArgs(load{mode: l.name, calls: forLong})
	target := exec.Command(args[0], args[1:]...)
	if err := target.Start(); err != nil {
		return 0, err
	}
	defer func() { _, _ = target.Process.Kill(), target.Wait() }() // it would go on for an hour
	time.Sleep(toStart)
	tracing := exec.Command(b.ktrace.path, "tool", "profile", "-p", strconv.Itoa(target.Process.Pid))
	tracing.Env = b.environment()
	messages, err := tracing.StderrPipe()
	start := time.Now()
	if err = errors.Join(err, tracing.Start()); err != nil {
		return 0, err
	}
	first, _ := bufio.NewReader(messages).ReadString('\n') // its text says how it went
	took = float64(time.Since(start))
	err = tracing.Process.Signal(os.Interrupt)
	_, _ = io.Copy(io.Discard, messages) // so that it can end
	if err = errors.Join(err, tracing.Wait()); !strings.HasPrefix(first, "Attached") {
		err = errors.Join(err, fmt.Errorf("ktrace said %q", first))
	}
	return took, err
}
