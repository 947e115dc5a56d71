package find

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
	"github.com/ktrace/ktrace/internal/lazy"
)

// kernelCode is the running kernel's, as /proc/kcore shows it.
type kernelCode struct {
	set      instructions.Set
	segments []*elf.Prog
	// symbols has the functions, by address.
	symbols   []kernelSymbol
	traceable map[function]bool
}

func (k *KernelFunctions) readKernelCode() (*kernelCode, error) {
	symbols, err := k.symbols()
	if err != nil {
		return nil, err
	}
	traceable, err := k.traceable()
	if err != nil {
		return nil, err
	}
	core, err := elf.Open("/proc/kcore") // the finalizer closes it
	if err != nil {
		return nil, fmt.Errorf("%w; it needs CAP_SYS_RAWIO, and a kernel that is not locked down", err)
	}
	code := &kernelCode{set: instructions.SetOf(core.Machine), segments: core.Progs, traceable: map[function]bool{}}
	code.symbols = slices.DeleteFunc(slices.Clone(symbols.all), func(s kernelSymbol) bool { return !s.code || s.address == 0 })
	if len(code.symbols) == 0 {
		return nil, errHiddenAddresses
	}
	slices.SortStableFunc(code.symbols, func(a, b kernelSymbol) int { return cmp.Compare(a.address, b.address) })
	for _, function := range traceable {
		code.traceable[function] = true
	}
	return code, nil
}

// at returns the symbols that start at an address or nearest below it, and where the next starts.
func (c *kernelCode) at(address uint64) (aliases []kernelSymbol, end uint64) {
	search := func(address uint64) int {
		i, _ := slices.BinarySearchFunc(c.symbols, address, func(s kernelSymbol, address uint64) int { return cmp.Compare(s.address, address) })
		return i
	}
	next := search(address + 1)
	if next == 0 || next == len(c.symbols) {
		return nil, 0
	}
	return c.symbols[search(c.symbols[next-1].address):next], c.symbols[next].address
}

func (c *kernelCode) functionAt(address uint64) (elffile.Symbol, bool) {
	const longest = 64 << 10
	aliases, end := c.at(address)
	if len(aliases) == 0 {
		return elffile.Symbol{}, false
	}
	best := aliases[max(slices.IndexFunc(aliases, func(s kernelSymbol) bool { return c.traceable[s.function] }), 0)]
	return elffile.Symbol{Name: best.name, Start: best.address, Size: min(end-best.address, longest)}, address-best.address < longest
}

// code sweeps, which is enough to find names: the kernel itself says where a probe goes.
func (c *kernelCode) code(function elffile.Symbol) []instructions.Instruction {
	for _, segment := range c.segments {
		if offset := function.Start - segment.Vaddr; segment.Type == elf.PT_LOAD && offset < segment.Filesz {
			code := make([]byte, function.Size)
			n, _ := segment.ReadAt(code, int64(offset)) // what could be read is still code
			return slices.Collect(c.set.Sweep(code[:n], function.Start))
		}
	}
	return nil
}

// entangled matches the functions that run inside probes, locks, RCU and the scheduler. A probe on one can hang the kernel, or fires without end.
var entangled = lazy.Regexp(`^_*(s?rcu_|migrate_(en|dis)able|preempt_|bpf_|ftrace_|k(ret)?probe_|fprobe_|rethook_|trace|perf_|raw_(spin|read|write)_|` +
	`cond_resched|might_|local_bh_|irq_|lockdep_|schedule$|switch_to|finish_task_switch|cpuidle_|printk|warn_|stack_chk_|.*_nofault$)`)

func (c *kernelCode) pattern(function elffile.Symbol) string {
	aliases, _ := c.at(function.Start)
	listed := slices.ContainsFunc(aliases, func(s kernelSymbol) bool { return s.name == function.Name && c.traceable[s.function] })
	if !listed || hazardous(function.Name) || entangled().MatchString(function.Name) {
		return ""
	}
	return function.Name
}
