package main

import (
	"bufio"
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

//go:embed testdata
var sources embed.FS

type tracer struct {
	name, path string
	isPeer     bool
}

// bench holds the tracers, and a folder for the workload, the cache and all output.
type bench struct {
	dir    string
	ktrace tracer
	peers  []tracer
}

func newBench(dir, ktrace string, peers []string) (*bench, error) {
	b := &bench{dir: dir, ktrace: tracer{name: "ktrace", path: ktrace}}
	for _, path := range peers {
		version, err := exec.Command(path, "--version").Output()
		if err != nil {
			return nil, fmt.Errorf("cannot run the peer: %w; install bpftrace, or name one with PEER=", err)
		}
		b.peers = append(b.peers, tracer{name: strings.TrimSpace(string(version)), path: path, isPeer: true})
	}
	if err := mountTracefs(); err != nil {
		return nil, err
	}
	clang, err := findClang()
	if err != nil {
		return nil, err
	}
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	workload := []string{"-O1", "-fno-optimize-sibling-calls", b.file("testdata/workload.c")}
	for output, args := range map[string][]string{
		"workload":  append(workload, "-fno-omit-frame-pointer"),
		"frameless": append(workload, "-fomit-frame-pointer"),
		"blocked":   {"-O2", "-pthread", b.file("testdata/blocked.c")},
		"floor.o":   {"-O2", "-g", "-target", "bpf", "-mcpu=v3", "-c", b.file("testdata/floor.c")},
	} {
		if _, err := execute(exec.Command(clang, append(args, "-o", b.file(output))...), false); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// mountTracefs does for the peers what ktrace does for itself.
func mountTracefs() error {
	const place = "/sys/kernel/tracing"
	if _, err := os.Stat(place + "/events"); err == nil {
		return nil
	}
	return os.NewSyscallError("mount "+place, unix.Mount("tracefs", place, "tracefs", 0, ""))
}

func findClang() (string, error) {
	names := []string{cmp.Or(os.Getenv("KTRACE_CLANG"), "clang")}
	for version := 30; version >= 14; version-- {
		names = append(names, "clang-"+strconv.Itoa(version))
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the workload needs clang: %w", exec.ErrNotFound)
}

func (b *bench) file(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) environment() []string {
	return append(os.Environ(), "XDG_CACHE_HOME="+b.file("cache"))
}

// load is what the workload does; its source explains the fields.
type load struct {
	mode                  string
	calls, kinds, seconds int
	// frameless picks the build without frame pointers.
	frameless bool
	// program, if set, is a build of testdata/called.c to run instead.
	program string
}

func (b *bench) workloadArgs(l load) []string {
	if args := b.languageArgs(l); args != nil {
		return args
	}
	if l.program != "" {
		return []string{b.file(l.program), l.mode, strconv.Itoa(l.calls), b.file("result")}
	}
	program := "workload"
	if l.frameless {
		program = "frameless"
	}
	return []string{b.file(program), l.mode, strconv.Itoa(l.calls), strconv.Itoa(max(l.kinds, 1)), strconv.Itoa(cmp.Or(l.seconds, 100)), b.file("result")}
}

// job is one run of a tracer.
type job struct {
	args        []string // before the script
	script      string
	load        load // none if its mode is ""
	env         []string
	emptyCache  bool
	watchMemory bool
}

type outcome struct {
	usage
	calls float64
	// perCall is the workload's CPU time for one call in ns, and fastest the same in its fastest batch.
	perCall, fastest float64
}

// run runs a job. Its standard output is then in the file "output".
func (b *bench) run(t tracer, j job) (outcome, error) {
	args := slices.Clone(j.args)
	if j.load.mode != "" {
		args = append(args, "-c", strings.Join(b.workloadArgs(j.load), " "))
	}
	if j.script != "" {
		if err := os.WriteFile(b.file("script.bt"), []byte(j.script), 0o600); err != nil {
			return outcome{}, err
		}
		args = append(args, b.file("script.bt"))
	}
	if j.emptyCache {
		if err := os.RemoveAll(b.file("cache")); err != nil {
			return outcome{}, err
		}
	}
	output, err := os.Create(b.file("output"))
	if err != nil {
		return outcome{}, err
	}
	defer output.Close()
	cmd := exec.Command(t.path, args...)
	cmd.Stdout = output
	cmd.Env = append(b.environment(), j.env...)
	var o outcome
	if o.usage, err = execute(cmd, j.watchMemory); err != nil || j.load.mode == "" {
		return o, err
	}
	return o, b.takeResult(&o)
}

// untraced runs the workload alone.
func (b *bench) untraced(l load) (outcome, error) {
	args := b.workloadArgs(l)
	var o outcome
	if _, err := execute(exec.Command(args[0], args[1:]...), false); err != nil {
		return o, err
	}
	return o, b.takeResult(&o)
}

func (b *bench) takeResult(o *outcome) error {
	result, err := os.ReadFile(b.file("result"))
	if err == nil {
		_, err = fmt.Sscan(string(result), &o.calls, &o.perCall, &o.fastest)
	}
	if err != nil {
		return fmt.Errorf("the workload did not finish: %w", err)
	}
	return os.Remove(b.file("result"))
}

// beyondIdle runs a job, and takes from the tracer's CPU time that of the same job with one call.
func (b *bench) beyondIdle(t tracer, j job) (outcome, error) {
	idle := j
	idle.load.calls = 1
	if !t.isPeer {
		if _, err := b.run(t, idle); err != nil { // fills the cache
			return outcome{}, err
		}
	}
	base, err := b.run(t, idle)
	if err != nil {
		return base, err
	}
	o, err := b.run(t, j)
	o.cpu -= base.cpu
	return o, err
}

// eachLine visits the lines of the last job's output.
func (b *bench) eachLine(visit func(line []byte)) error {
	output, err := os.Open(b.file("output"))
	if err != nil {
		return err
	}
	defer output.Close()
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		visit(lines.Bytes())
	}
	return lines.Err()
}

// expectLines counts the output's lines that hold a text. Too few mean that the tracer did not do the work.
func (b *bench) expectLines(t tracer, text string, least int) (count float64, err error) {
	wanted := []byte(text)
	err = b.eachLine(func(line []byte) {
		if bytes.Contains(line, wanted) {
			count++
		}
	})
	if err == nil && count < float64(least) {
		err = fmt.Errorf("%s printed %.0f lines with %q, and at least %d were due", t.name, count, text, least)
	}
	return count, err
}
