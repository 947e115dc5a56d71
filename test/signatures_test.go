package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Functions with random signatures print their own arguments, and out(args) must show the same or nothing.
// KTRACE_SEED picks other functions.
func TestRandomSignatures(t *testing.T) {
	if os.Geteuid() != 0 || inGuest() {
		t.Skip("it needs root, and compilers that run at full speed")
	}
	seed, _ := strconv.ParseUint(os.Getenv("KTRACE_SEED"), 10, 64)
	ktrace := filepath.Join(binDir(t), "ktrace")
	for _, build := range []struct {
		language *language
		command  string
		// least is the share of the values without floats that must be available, in percent.
		least int
	}{
		{&languageC, "gcc -O0 -g", 95}, {&languageC, "gcc -O2 -g", 70}, {&languageC, "gcc -O2 -g -gdwarf-4 -gsplit-dwarf", 70},
		{&languageC, "clang-14 -O2 -g", 60}, {&languageC, "clang-19 -O0 -g", 95}, {&languageC, "clang-19 -O2 -g -gsplit-dwarf", 60},
		{&languageGo, "go build -gcflags=-N", 90}, {&languageGo, "go build", 90},
		{&languageRust, "rustc -g -Copt-level=0", 25}, {&languageRust, "rustc -g -Copt-level=3", 50},
	} {
		t.Run(build.command, func(t *testing.T) {
			words := strings.Fields(build.command)
			if _, err := exec.LookPath(words[0]); err != nil {
				t.Skip(words[0], "is not installed")
			}
			t.Parallel()
			dir, functions := t.TempDir(), randomFunctions(rand.New(rand.NewPCG(seed, 0)))
			must(t, os.WriteFile(filepath.Join(dir, build.language.file), []byte(build.language.program(functions)), 0o600))
			run := func(words ...string) string {
				command := exec.Command(words[0], words[1:]...)
				command.Dir, command.Stderr = dir, new(bytes.Buffer)
				output, err := command.Output()
				if err != nil {
					t.Fatalf("%s: %v\n%s", words[0], err, command.Stderr)
				}
				return string(output)
			}
			run(append(words, "-o", "app", build.language.file)...)
			script := "uprobe:./app:*probed* < out(args) >"
			if build.language == &languageGo {
				script += " uretprobe:./app:*probed* < out(args, retval) >"
			}
			printed := run(ktrace, "--follow", "-c", "./app", "-f", "json", "-o", "out.json", "-e", script)
			records, err := os.ReadFile(filepath.Join(dir, "out.json"))
			must(t, err)
			all, floatless := compareArguments(t, functions, printed, records)
			t.Logf("%d%% of the values are available, and %d%% of those without floats", all, floatless)
			if floatless < build.least {
				t.Errorf("only %d%% of the values are available", floatless)
			}
		})
	}
}

// A parameter is a scalar, or a struct of them. Each is called with two sets of values.
type parameter struct {
	scalars  []string
	isStruct bool
	// unused lets the compiler drop it, and constant lets it make a copy of the function for the value.
	unused, constant bool
	values           [2][]int64
}

type function struct {
	parameters []parameter
	// local is static in C, and in Go generic. method is for Go.
	local, method bool
}

func randomFunctions(random *rand.Rand) []function {
	scalars := strings.Fields("i8 u8 i16 u16 i32 u32 i64 i64 i64 ptr ptr f64")
	functions := make([]function, 80)
	for i := range functions {
		f := function{make([]parameter, 1+random.IntN(10)), random.IntN(3) > 0, random.IntN(3) == 0}
		for j := range f.parameters {
			p := parameter{scalars: make([]string, 1), isStruct: random.IntN(4) == 0, unused: random.IntN(7) == 0, constant: random.IntN(7) == 0}
			if p.isStruct {
				p.scalars = make([]string, 1+random.IntN(4))
			}
			for k := range p.scalars {
				p.scalars[k] = scalars[random.IntN(len(scalars))]
				bits, _ := strconv.Atoi(p.scalars[k][1:])
				if p.scalars[k] == "ptr" || p.scalars[k] == "f64" {
					bits = 16
				}
				for call := range p.values {
					value := int64(random.Uint64()) >> (64 - bits)
					if p.scalars[k][0] == 'u' || p.scalars[k] == "ptr" {
						value &= 1<<bits - 1
					}
					p.values[call] = append(p.values[call], value)
				}
			}
			if p.constant {
				p.values[1] = p.values[0]
			}
			f.parameters[j] = p
		}
		functions[i] = f
	}
	return functions
}

// compareArguments returns the shares of the values that are available.
func compareArguments(t *testing.T, functions []function, printed string, records []byte) (all, floatless int) {
	var want []string
	for _, f := range functions {
		for call := range 2 {
			for _, p := range f.parameters {
				for _, value := range p.values[call] {
					if !p.unused {
						want = append(want, fmt.Sprint(value))
					}
				}
			}
		}
	}
	if !slices.Equal(strings.Fields(printed), want) {
		t.Fatal("the program does not print the values that it was given")
	}

	calls, counts := map[string]int{}, map[[2]bool]int{}
	for line := range bytes.Lines(records) {
		var record struct {
			Probe string
			Data  struct {
				Args   map[string]json.RawMessage
				Retval []json.RawMessage
			}
		}
		if json.Unmarshal(line, &record) != nil || record.Probe == "" {
			continue
		}
		_, name, _ := strings.Cut(record.Probe, "probed")
		name, _, _ = strings.Cut(name, "_")
		number, _ := strconv.Atoi(name)
		key := fmt.Sprint(record.Data.Retval != nil, number)
		call := calls[key]
		if calls[key]++; call > 1 {
			t.Fatalf("%s fires more than twice", record.Probe)
		}
		for i, p := range functions[number].parameters {
			shown := []json.RawMessage{record.Data.Args[fmt.Sprint("p", i)]}
			if record.Data.Retval != nil && !p.unused {
				shown = append(shown, record.Data.Retval[i+1])
			}
			for _, value := range shown {
				got := leaves(value)
				counts[[2]bool{got != nil, slices.Contains(p.scalars, "f64")}]++
				// clang's callers do not fill in a struct on the stack that is not used.
				unfilled := p.unused && p.isStruct && strings.Contains(t.Name(), "clang")
				if got != nil && !unfilled && !slices.Equal(got, p.values[call]) {
					t.Errorf("%s: p%d (%+v) is %s", record.Probe, i, p, value)
				}
			}
		}
	}
	for number := range functions {
		if got := calls[fmt.Sprint(false, number)]; got != 2 && slices.ContainsFunc(functions[number].parameters, func(p parameter) bool { return !p.unused }) {
			t.Errorf("function %d fires %d times", number, got)
		}
	}
	have, lack := counts[[2]bool{true, false}], counts[[2]bool{false, false}]
	haveFloats, lackFloats := counts[[2]bool{true, true}], counts[[2]bool{false, true}]
	return 100 * (have + haveFloats) / (have + lack + haveFloats + lackFloats), 100 * have / (have + lack)
}

// leaves returns the numbers in a JSON value. Those of a struct are in the order of their names.
func leaves(value json.RawMessage) (numbers []int64) {
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) == nil {
		for i := 0; members[fmt.Sprint("m", i)] != nil; i++ {
			numbers = append(numbers, leaves(members[fmt.Sprint("m", i)])...)
		}
		if numbers == nil && len(members) > 0 {
			return []int64{} // such as a fault
		}
		return numbers
	}
	if value == nil {
		return nil
	}
	number, _ := strconv.ParseInt(string(value), 10, 64)
	return []int64{number}
}
