package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"
)

func slowRows() []row {
	side := func(tracer func(b *bench) []string) func(*bench) ([]float64, error) {
		return func(b *bench) ([]float64, error) {
			each, err := b.loadRedis(tracer(b))
			return []float64{each}, err
		}
	}
	slow := side(func(b *bench) []string { return []string{b.ktrace.path, "tool", "slow", "--slower", "1s"} })
	untraced := side(func(*bench) []string { return nil })
	perf := side(func(b *bench) []string { return []string{"perf", "sched", "record", "-o", b.file("perf.data")} })
	const title = "A request to redis at full load under `tool slow`, against "
	return []row{
		{name: "slow", runs: 5, lines: []line{{title: title + "untraced", unit: nanoseconds, target: 1.11}}, pair: []func(*bench) ([]float64, error){slow, untraced}},
		{name: "slow-perf", runs: 3, lines: []line{{title: title + "`perf sched record`", unit: nanoseconds}}, pair: []func(*bench) ([]float64, error){slow, perf}},
	}
}

// loadRedis returns the time of a request. The tracer, if any, is given the server's pid.
func (b *bench) loadRedis(tracer []string) (each float64, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	server := exec.Command("taskset", "-c", strconv.Itoa(runtime.NumCPU()-1), "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
	if err := errors.Join(listener.Close(), server.Start()); err != nil {
		return 0, err
	}
	defer func() { _, _ = server.Process.Kill(), server.Wait() }() // it never ends by itself
	const toStart = 500 * time.Millisecond
	time.Sleep(toStart)
	if tracer != nil {
		tracing := exec.Command(tracer[0], append(tracer[1:], "-p", strconv.Itoa(server.Process.Pid))...)
		var output strings.Builder
		tracing.Stdout, tracing.Stderr, tracing.Env = &output, &output, b.environment()
		if err := tracing.Start(); err != nil {
			return 0, err
		}
		defer func() {
			_, _ = tracing.Process.Signal(os.Interrupt), tracing.Wait() // its output says how it went
			if text := output.String(); !strings.Contains(text, ".count = 20000") && !strings.Contains(text, "Captured and wrote") {
				err = errors.Join(err, fmt.Errorf("%s has not traced every request:\n%s", tracer[0], text))
			}
		}()
		time.Sleep(4 * toStart)
	}
	const requests = 200_000
	load, err := execute(exec.Command("taskset", "-c", "0", "redis-benchmark", "-p", port, "-t", "get", "-c", "50", "-n", strconv.Itoa(requests)), false)
	return load.wall / requests, err
}
