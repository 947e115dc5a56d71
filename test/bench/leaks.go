package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// peerLeaks does for malloc and free what tool leaks --exact does.
const peerLeaks = `
uprobe:libc:malloc { @asked[tid] = arg0; }
uretprobe:libc:malloc /@asked[tid]/ { @size[retval] = @asked[tid]; @stack[retval] = ustack; delete(@asked[tid]); }
uprobe:libc:free /@size[arg0]/ { delete(@size[arg0]); delete(@stack[arg0]); }
END { clear(@asked); clear(@size); clear(@stack); }`

func leaksRows() []row {
	const long, short = 1000, 20
	namesLeak := regexp.MustCompile(`resident memory.*\n.* parse_header@`)
	sampled := func(b *bench) ([]float64, error) {
		each, output, err := b.churn(long, []string{b.ktrace.path, "tool", "leaks"})
		if err == nil && !namesLeak.MatchString(output) {
			err = fmt.Errorf("the leak is not named first:\n%s", output)
		}
		return []float64{each}, err
	}
	untraced := func(b *bench) ([]float64, error) {
		each, _, err := b.churn(long, nil)
		return []float64{each}, err
	}
	exact := func(b *bench, t tracer) ([]float64, error) {
		command, due := []string{t.path, "tool", "leaks", "--exact"}, fmt.Sprintf(" in %d blocks ", short)
		if t.isPeer {
			command, due = []string{"env", "BPFTRACE_MAX_MAP_KEYS=200000", "BPFTRACE_MAP_KEYS_MAX=200000", t.path, "-e", peerLeaks}, "Attach"
		}
		each, output, err := b.churn(short, command)
		if err == nil && (!strings.Contains(output, due) || strings.Contains(output, " lost")) {
			err = fmt.Errorf("%s has not followed every block:\n%s", t.name, output)
		}
		return []float64{each}, err
	}
	const title = "A block, and a microsecond's work, under `tool leaks"
	return []row{
		{name: "leaks", runs: 3, lines: []line{{title: title + "`, against untraced", unit: nanoseconds, target: 1.11}}, pair: []func(*bench) ([]float64, error){sampled, untraced}},
		{name: "leaks-exact", runs: 3, lines: []line{{title: title + " --exact`", unit: nanoseconds}}, compare: exact},
	}
}

// churn returns the wall time of one block of testdata/churn.c, and what the tracer has printed. That, if any, is given the pid.
func (b *bench) churn(rounds int, tracer []string) (each float64, output string, err error) {
	clang, err := findClang()
	if err != nil {
		return 0, "", err
	}
	if _, err := execute(exec.Command(clang, "-O2", "-g", "-fno-omit-frame-pointer", b.file("testdata/churn.c"), "-o", b.file("churn")), false); err != nil {
		return 0, "", err
	}
	dir, err := os.MkdirTemp(b.dir, "churn")
	if err != nil {
		return 0, "", err
	}
	var result strings.Builder
	program := exec.Command("taskset", "-c", strconv.Itoa(runtime.NumCPU()-1), b.file("churn"), strconv.Itoa(rounds))
	program.Dir, program.Stdout = dir, &result
	if err := program.Start(); err != nil {
		return 0, "", err
	}
	defer func() { _, _ = program.Process.Kill(), program.Wait() }() // in case it has not been let go
	if err := awaitText(dir+"/ready", ""); err != nil {
		return 0, "", err
	}
	if tracer != nil {
		log, err := os.Create(dir + "/log")
		if err != nil {
			return 0, "", err
		}
		defer log.Close()
		tracing := exec.Command(tracer[0], append(tracer[1:], "-p", strconv.Itoa(program.Process.Pid))...)
		tracing.Stdout, tracing.Stderr, tracing.Env = log, log, b.environment()
		if err := tracing.Start(); err != nil {
			return 0, "", err
		}
		defer func() {
			_ = tracing.Wait() // it ends with the program, and its output says how it went
			text, _ := os.ReadFile(log.Name())
			output = string(text)
		}()
		if err := awaitText(log.Name(), "Attach"); err != nil {
			return 0, "", errors.Join(err, tracing.Process.Kill())
		}
		if strings.Contains(strings.Join(tracer, " "), peerLeaks) { // it speaks before it attaches
			time.Sleep(time.Second)
		}
	}
	if err := errors.Join(os.WriteFile(dir+"/go", nil, 0o600), program.Wait()); err != nil {
		return 0, "", err
	}
	const blocksInRound = 10_000
	took, err := strconv.ParseFloat(strings.TrimSpace(result.String()), 64)
	return took / float64(rounds*blocksInRound), "", err
}

// awaitText waits until a file is there, and holds a text.
func awaitText(path, text string) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if content, err := os.ReadFile(path); err == nil && strings.Contains(string(content), text) {
			return nil
		}
	}
	return fmt.Errorf("%s has not come to hold %q", path, text)
}
