package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
)

func stuckRows() []row {
	const threads = 1000
	onThreads := func(program func(*bench) string, args ...string) func(*bench) ([]float64, error) {
		return func(b *bench) ([]float64, error) {
			u, err := b.lookAt(b.file("blocked"), threads, "blocked_thread", program(b), args...)
			return []float64{u.wall}, err
		}
	}
	ktrace := func(b *bench) string { return b.ktrace.path }
	return []row{
		{
			name: "stuck", runs: 7,
			lines: []line{{title: "`tool stuck` on 1,000 threads, against `eu-stack -p`: wall time", unit: nanoseconds, target: 0.25}},
			pair:  []func(*bench) ([]float64, error){onThreads(ktrace, "tool", "stuck"), onThreads(func(*bench) string { return "eu-stack" })},
		},
		{
			name: "growth-threads", runs: 3,
			lines: []line{{title: "`tool stuck` on 10,000 threads: CPU", unit: nanoseconds, target: 11}},
			grow: func(b *bench, scale int) ([]float64, error) {
				u, err := b.lookAt(b.file("blocked"), threads*scale, fmt.Sprint(threads*scale, " threads wait"), b.ktrace.path, "tool", "stuck")
				return []float64{u.cpu}, err
			},
		},
		{
			name: "growth-goroutines", runs: 3,
			lines: []line{
				{title: "`tool stuck` on 100,000 goroutines: CPU", unit: nanoseconds, target: 11},
				{title: "`tool stuck` on 100,000 goroutines: memory", unit: megabytes, limit: 200e6},
			},
			grow: growGoroutines,
		},
	}
}

func growGoroutines(b *bench, scale int) ([]float64, error) {
	if _, err := os.Stat(b.file("parked")); err != nil {
		if _, err := execute(exec.Command("go", "build", "-o", b.file("parked"), b.file("testdata/parked.go")), false); err != nil {
			return nil, err
		}
	}
	count := 10_000 * scale
	u, err := b.lookAt(b.file("parked"), count, fmt.Sprint(count, " goroutines wait in chan receive"), b.ktrace.path, "tool", "stuck")
	return []float64{u.cpu, u.memory}, err
}

// lookAt starts a program that blocks so many times and then writes a byte, and runs a tool with -p on it.
func (b *bench) lookAt(program string, count int, expected, tool string, args ...string) (u usage, err error) {
	target := exec.Command(program, strconv.Itoa(count))
	ready, err := target.StdoutPipe()
	if err == nil {
		err = target.Start()
	}
	if err != nil {
		return u, err
	}
	defer func() { _, _ = target.Process.Kill(), target.Wait() }() // it never ends by itself
	output, err := os.Create(b.file("output"))
	if err != nil {
		return u, err
	}
	look := exec.Command(tool, append(args, "-p", strconv.Itoa(target.Process.Pid))...)
	look.Stdout, look.Env = output, b.environment()
	if _, err = io.ReadFull(ready, make([]byte, 1)); err == nil {
		u, err = execute(look, true)
	}
	if err = errors.Join(err, output.Close()); err == nil {
		_, err = b.expectLines(tracer{name: tool}, expected, 1)
	}
	return u, err
}
