package flow

import (
	"bufio"
	"cmp"
	"debug/elf"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// rootsVariable names folders, with colons between, in which TestAgreesWithObjdump takes every file in place of a sample.
const rootsVariable = "KTRACE_SWEEP_ROOTS"

// A listed instruction is one of objdump's. Its kind is -1 if objdump does not know it.
type listed struct {
	length int
	kind   int
	target uint64
	text   string
}

// tally counts what a sweep has seen, by a few words.
type tally struct {
	sync.Mutex
	counts map[string]int
}

func (t *tally) add(counts map[string]int) {
	t.Lock()
	defer t.Unlock()
	for what, n := range counts {
		t.counts[what] += n
	}
}

func TestAgreesWithObjdump(t *testing.T) {
	const sampleSize, largestSample = 12, 1 << 20
	roots := filepath.SplitList(os.Getenv(rootsVariable))
	paths := elfFiles(roots, 1<<40)
	if len(roots) == 0 {
		for _, folders := range [][]string{{"/usr/bin"}, {"/usr/lib/x86_64-linux-gnu"}, {"/usr/aarch64-linux-gnu/lib"}} {
			found := elfFiles(folders, largestSample)
			rand.New(rand.NewPCG(1, 2)).Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
			paths = append(paths, found[:min(len(found), sampleSize)]...)
		}
		libc, _ := filepath.Glob("/usr/*/*/libc.so.6") // it has the most assembly
		paths = append(paths, libc...)
	}
	total := tally{counts: map[string]int{}}
	var work errgroup.Group
	work.SetLimit(2)
	for _, path := range paths {
		work.Go(func() error {
			total.add(compareWithObjdump(t, path))
			return nil
		})
	}
	_ = work.Wait()
	for _, what := range slices.Sorted(maps.Keys(total.counts)) {
		t.Logf("%12d %s", total.counts[what], what)
	}
	for _, machine := range []elf.Machine{elf.EM_X86_64, elf.EM_AARCH64} {
		all, proven := total.counts[machine.String()+" returns"], total.counts[machine.String()+" returns proven"]
		if proven < all*97/100 {
			t.Errorf("%s: only %d of objdump's %d returns are proven", machine, proven, all)
		}
	}
	if x86 := elf.EM_X86_64.String(); total.counts[x86+" functions"] > 0 && total.counts[x86+" shortcuts"] == 0 {
		t.Error("no function has a shortcut")
	}
	if len(total.counts) == 0 {
		t.Skip("objdump is not installed")
	}
}

// elfFiles lists the programs and libraries under some folders, each content once.
func elfFiles(roots []string, largest int64) (paths []string) {
	seen := map[string]bool{}
	for _, root := range roots {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil
			}
			if f, err := elffile.OpenPath(path); err == nil {
				defer f.Close()
				identity := cmp.Or(f.BuildID, path)
				if len(f.CodeSegments()) > 0 && instructions.SetOf(f.Machine()) != 0 && int64(f.Size()) <= largest && !seen[identity] && !strings.HasSuffix(path, ".debug") {
					paths, seen[identity] = append(paths, path), true
				}
			}
			return nil
		})
	}
	return paths
}

func compareWithObjdump(t *testing.T, path string) map[string]int {
	f, err := elffile.OpenPath(path)
	if err != nil {
		t.Error(err)
		return nil
	}
	defer f.Close()
	symbols, _ := f.Symbols()
	p, counts := New(f, symbols), map[string]int{}
	count := func(what string, n int) { counts[f.Machine().String()+" "+what] += n }
	listing := disassemble(path, f.Machine())
	if listing == nil {
		return nil
	}
	count("files", 1)
	targets := map[uint64]bool{}
	for _, i := range listing {
		targets[i.target] = true
	}
	for _, function := range p.functionsFrom(0, 1<<63) {
		if f.InPLT(function.Start) || function.Size == 0 {
			continue
		}
		count("functions", 1)
		b := p.Walk(function).Bodies[0]
		switch {
		case b.Err != nil:
			count("functions refused", 1)
			t.Logf("%s: %s at %#x: %v", path, function.Name, function.Start, b.Err)
		case b.hidesCode():
			count("functions partly proven", 1)
		}
		// objdump sweeps, so data before a function can put it out of step. It gets a second try from there.
		theirs := listing
		if slices.ContainsFunc(b.Instructions, func(i instructions.Instruction) bool { return differs(b, i, theirs) != "" }) {
			theirs = disassembleRuns(path, f.Machine(), b)
		}
		for _, i := range b.Instructions {
			count("instructions", 1)
			if theirs[i.Address].kind < 0 {
				count("instructions that objdump does not know", 1)
			} else if how := differs(b, i, theirs); how != "" {
				count("instructions that differ", 1)
				t.Errorf("%s: %s at %#x: %s", path, function.Name, i.Address, how)
				break
			}
		}
		if shortcut, found := p.Shortcut(function, function.Start); found {
			count("shortcuts", 1)
			if how := faultOf(shortcut, function.Start, theirs, targets); how != "" {
				count("shortcuts that differ", 1)
				t.Errorf("%s: the shortcut %+v of %s at %#x: %s", path, shortcut, function.Name, function.Start, how)
			}
		}
		for address := function.Start; address < function.Start+function.Size; address++ {
			if i := listing[address]; i.kind == int(instructions.Return) {
				if count("returns", 1); b.has(address, starts) {
					count("returns proven", 1)
				}
			}
		}
	}
	return counts
}

func differs(b *Body, i instructions.Instruction, listing map[uint64]listed) string {
	const wait = 0x9b
	theirs, found := listing[i.Address]
	isWait := func(address uint64) bool {
		return b.program.set != instructions.ARM64 && b.holds(address) && b.code[address-b.Start] == wait
	}
	kind := i.Kind
	switch {
	case isWait(i.Address), !found && isWait(i.Address-1), b.has(i.Address, continues):
		return "" // objdump joins wait to the next instruction, and has no second one after a lock prefix
	case !found:
		return "objdump has no instruction there"
	case theirs.length != int(i.Len):
		return fmt.Sprintf("its length is %d, and for objdump %d", i.Len, theirs.length)
	case kind == instructions.Trap:
		kind = instructions.Plain
	}
	if theirs.kind != int(kind) || theirs.target != i.Target {
		return fmt.Sprintf("it is of kind %d to %#x, and for objdump of kind %d to %#x", kind, i.Target, theirs.kind, theirs.target)
	}
	return ""
}

// disassembleRuns has objdump start at the function, and again after each gap or unknown instruction at which it loses step.
func disassembleRuns(path string, machine elf.Machine, b *Body) map[uint64]listed {
	listing := map[uint64]listed{}
	for n, i := range b.Instructions {
		if _, inStep := listing[i.Address]; !inStep && (n == 0 || b.Instructions[n-1].End() != i.Address || listing[b.Instructions[n-1].Address].kind < 0) {
			maps.Copy(listing, disassemble(path, machine, fmt.Sprint("--start-address=", i.Address), fmt.Sprint("--stop-address=", b.Start+b.Size), "-D"))
		}
	}
	return listing
}

func disassemble(path string, machine elf.Machine, flags ...string) map[uint64]listed {
	cmd := exec.Command("objdump", append(flags, "-dz", "--insn-width=16", path)...)
	if machine == elf.EM_AARCH64 {
		cmd = exec.Command("aarch64-linux-gnu-objdump", append(flags, "-dz", path)...)
	}
	output, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	defer cmd.Wait() //nolint:errcheck // what it has listed is compared
	listing := map[uint64]listed{}
	lines := bufio.NewScanner(output)
	for lines.Buffer(nil, 1<<24); lines.Scan(); {
		place, rest, _ := strings.Cut(lines.Text(), ":\t")
		bytes, text, _ := strings.Cut(rest, "\t")
		if address, err := strconv.ParseUint(strings.TrimSpace(place), 16, 64); err == nil && text != "" {
			i := listed{length: (len(bytes) - strings.Count(bytes, " ")) / 2, text: text}
			i.kind, i.target = classify(text, machine == elf.EM_AARCH64)
			listing[address] = i
		}
	}
	return listing
}

func classify(text string, isARM64 bool) (kind int, target uint64) {
	text, _, _ = strings.Cut(text, "<")
	text, _, _ = strings.Cut(text, "//")
	if strings.Contains(text, "(bad)") || strings.HasPrefix(text, ".") {
		return -1, 0
	}
	words := strings.Fields(text)
	for len(words) > 1 && (slices.Contains([]string{"bnd", "notrack", "repz", "repnz", "data16", "addr32", "addr16", "cs", "ds", "es", "ss", "fs", "gs", "lock"}, words[0]) || strings.HasPrefix(words[0], "rex")) {
		words = words[1:]
	}
	name, last := words[0], words[len(words)-1]
	target, _ = strconv.ParseUint(strings.TrimPrefix(last, "0x"), 16, 64)
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
	indirect := len(words) > 1 && strings.HasPrefix(words[1], "*")
	switch {
	case isARM64 && name == "ret" && len(words) > 1, isARM64 && (name == "br" || starts("bra")), !isARM64 && (starts("jmp") && indirect || starts("ljmp", "lret", "iret")):
		return int(instructions.IndirectJump), 0
	case starts("ret"):
		return int(instructions.Return), 0
	case starts("blr", "lcall"), starts("call") && indirect:
		return int(instructions.IndirectCall), 0
	case name == "bl", starts("call"):
		return int(instructions.Call), target
	case name == "b", starts("jmp"):
		return int(instructions.Jump), target
	case isARM64 && starts("b.", "bc.", "cbz", "cbnz", "tbz", "tbnz"), !isARM64 && starts("j", "loop", "xbegin"):
		return int(instructions.Conditional), target
	}
	return int(instructions.Plain), 0
}
