package test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/flow"
)

// A realProgram is a shell command in which $run stands for a private copy of a program.
type realProgram struct {
	name, program, build, command string
	// unwinds matches the named functions that an exception, a longjmp or the end of a thread may leave. With it, any unnamed one may be left too.
	unwinds string
	short   bool
}

const (
	threadEnds = `start_thread|clone3?$|`
	throws     = `_Unwind_|__cxa_throw|__throw_|`
)

var realPrograms = []realProgram{
	{name: "sort", program: "/usr/bin/sort", command: `seq 300 | $run -k1.2 -r`, short: true},
	{name: "xz", program: "/usr/bin/xz", command: `seq 500 | $run -T1 -1 | xz -d | cksum`, short: true},
	{name: "openssl", program: "/usr/bin/openssl", command: `for cipher in aes-256-ctr chacha20; do seq 999 | $run enc -$cipher -pbkdf2 -iter 9 -nosalt -k key | $run dgst -sha512; done`},
	{name: "python3", program: "/usr/bin/python3", command: `PYTHONHOME=/usr $run -Sc 'import json, re, zlib; print(zlib.crc32(json.dumps(sorted(re.findall(r"\w+", "to be " * 99))).encode()), 2 ** 0.5)'; echo $?`},
	{
		name: "bash", program: "/usr/bin/bash", unwinds: `longjmp|^(return_builtin|execute_.*|parse_and_execute|jump_to_top_level)$`,
		command: `$run -c 'f() { local s=$1; echo "${s^^}" $((2 ** $2)); return 1; }; for i in {1..9}; do f ab$i $i; done; [[ ab =~ a(.) ]] && echo ${BASH_REMATCH[1]}; exit 3'; echo $?`,
	},
	{
		name: "redis", program: "/usr/bin/redis-server", unwinds: threadEnds + `^(bioProcess.*|.*cond_(timed)?wait.*|.*futex.*|.*background_thread.*|.*syscall_cancel.*)$`,
		command: `$run --port 0 --unixsocket s --save '' >/dev/null & until redis-cli -s s ping >/dev/null 2>&1; do sleep 0.2; done
			printf '%s\n' 'set a 1' 'incr a' 'zadd z 1.5 x 2 y' 'zrange z 0 -1 withscores' 'eval "return 6*7" 0' shutdown | redis-cli -s s; wait $!; echo $?`,
	},
	{name: "go", build: "CGO_ENABLED=0 go build -o program $SOURCES/words.go", command: "$run", unwinds: `^(runtime\.|internal/|sync\.|gogo|_rt0_|main\.(main|digest)$)`},
	{name: "rust", build: "rustc -O -o program $SOURCES/words.rs", command: "$run", unwinds: threadEnds + throws + `panic|unwind|expect_failed|backtrace`},
	{name: "c++", build: "g++ -O2 -o program $SOURCES/words.cc", command: "$run", unwinds: threadEnds + throws + `^$`},
}

// TestEveryFunction puts entry and return probes on all functions of real programs and their libraries, the unnamed
// ones too. The output must not change, and each call must have its return, or be counted as unseen, or be known not to return.
func TestEveryFunction(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("tracing needs root, so TestGuest runs this")
	}
	for _, p := range realPrograms {
		if p.short && (!inGuest() || p.name == "sort") || os.Getenv("KTRACE_SWEEP") != "" {
			t.Run(p.name, p.check)
		}
	}
}

func (p realProgram) check(t *testing.T) {
	w := newWorkshop(t, "every_function")
	dir, shell := w.dir, w.run
	// The loader is a copy too. redis-server goes by its name.
	name := filepath.Base(cmp.Or(p.program, "program"))
	shell(cmp.Or(p.build, "cp "+p.program+" .") + "; mkdir files; mv " + name + " files; for f in $(ldd files/* | grep -o '/[^ ]*'); do cp $f files; done")
	run := "files/" + name
	if loaders, _ := filepath.Glob(dir + "/files/ld-*"); len(loaders) > 0 {
		run = "files/" + filepath.Base(loaders[0]) + " --library-path files " + run
	}
	w.write("run.sh", "run='"+run+"'\n"+p.command+"\n")
	script, looping := everyFunctionScript(t, dir)
	w.write("all.kt", script)

	alone := shell("bash run.sh")
	if traced := shell("ktrace --follow -c 'bash run.sh' -f json -o calls.json all.kt"); traced != alone {
		t.Errorf("alone it prints\n%s\nand traced\n%s", alone, traced)
	}
	calls := readCalls(t, dir+"/calls.json")
	var total callCounts
	var left, loops int
	for _, function := range slices.Sorted(maps.Keys(calls)) {
		c := calls[function]
		_, symbol, _ := strings.Cut(function, ":")
		unwinds := p.unwinds != "" && (regexp.MustCompile(p.unwinds).MatchString(symbol) || strings.HasPrefix(symbol, "0x"))
		switch open := c.entries - c.returns - c.unseen; {
		case open == 0:
		case strings.Contains(symbol, ".cold"): // it is jumped to, and has no return probe
			continue
		case open > 0 && looping[function]:
			loops += open
		case open > 0 && (unwinds || open <= c.atExit):
			left += open
		case open < 0 && regexp.MustCompile(`(?i)fork|clone|setjmp|^runtime\.`).MatchString(symbol): // which return twice
		default:
			t.Errorf("%s: %d entries, %d returns and %d unseen", function, c.entries, c.returns, c.unseen)
		}
		total = callCounts{total.entries + c.entries, total.returns + c.returns, total.unseen + c.unseen, 0}
	}
	t.Logf("%d functions ran; %d entries, %d returns, %d unseen, %d never returned, %d were turns of a loop",
		len(calls), total.entries, total.returns, total.unseen, left, loops)
	if total.returns < 1000 || total.unseen > total.returns/5 {
		t.Error("too few returns were seen")
	}
}

// everyFunctionScript also returns the functions that jump back to their first instruction.
func everyFunctionScript(t *testing.T, dir string) (script string, looping map[string]bool) {
	paths, err := filepath.Glob(dir + "/files/*")
	must(t, err)
	looping = map[string]bool{}
	var places []string
	for i, path := range paths {
		target := fmt.Sprint("./", i) // which keeps the script within its limit
		must(t, os.Link(path, filepath.Join(dir, target)))
		content, err := os.ReadFile(path)
		must(t, err)
		file, err := elffile.Open(bytes.NewReader(content), int64(len(content)), elffile.Options{Path: path})
		must(t, err)
		symbols, err := file.Symbols()
		must(t, err)
		code := flow.New(file, symbols)
		places = append(places, target+":*")
		for _, function := range file.DescribedFunctions(0, 1<<63) {
			named, _ := code.FunctionAt(function.Start)
			if named.Name == "" && !file.InPLT(function.Start) && function.Start != file.Entry() && file.Unwinding(function).FrameAt(function.Start) == elffile.FrameBare {
				function.Name = fmt.Sprintf("%#x", function.Start)
				places, symbols = append(places, target+":"+function.Name), append(symbols, function)
			}
		}
		for _, function := range symbols {
			if function.IsFunction() && len(code.JumpsBack(function, function.Start)) > 0 {
				looping[target+":"+function.Name] = true
			}
		}
	}
	// A call is still on the stack at the exit if its return address is.
	return fmt.Sprintf(`config = { missing_probes = "ignore" }
		uprobe:%s { @entries[probe] = count(); @open[tid, reg("sp"), probe] = *(uint64 *)reg("sp") }
		uretprobe:%s { @returns[probe] = count() }
		tracepoint:syscalls:sys_enter_exit_group {
			for ($call : @open) {
				if ($call.0.0 == tid && *(uint64 *)$call.0.1 == $call.1) { @at_exit[$call.0.2] = count() }
			}
		}
		end { clear(@open) }`, strings.Join(places, ",uprobe:"), strings.Join(places, ",uretprobe:")), looping
}

type callCounts struct{ entries, returns, unseen, atExit int }

// readCalls returns the counts by FILE:FUNCTION.
func readCalls(t *testing.T, path string) map[string]*callCounts {
	calls := map[string]*callCounts{}
	of := func(probe string) *callCounts {
		_, function, _ := strings.Cut(strings.ReplaceAll(probe, `"`, ""), ":")
		if calls[function] == nil {
			calls[function] = new(callCounts)
		}
		return calls[function]
	}
	text, err := os.ReadFile(path)
	must(t, err)
	for line := range bytes.Lines(text) {
		var record struct {
			Kind, Subject, Msg string
			Count              int
			Data               map[string]map[string]int
		}
		must(t, json.Unmarshal(line, &record))
		for probe, n := range record.Data["@entries"] {
			of(probe).entries = n
		}
		for probe, n := range record.Data["@returns"] {
			of(probe).returns = n
		}
		for probe, n := range record.Data["@at_exit"] {
			of(probe).atExit = n
		}
		if record.Kind == "return_unseen" {
			of(record.Subject).unseen = record.Count
		} else if record.Kind != "" && record.Kind != "read_fault" {
			t.Error(record.Msg)
		}
	}
	return calls
}
