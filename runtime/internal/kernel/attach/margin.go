package attach

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/lazy"
)

// A margin is how much a program uses of what the verifier allows.
type margin struct{ instructions, depth, stack int }

func (m margin) String() string {
	return fmt.Sprintf("the verifier checked %d of 1000000 instructions; calls nest %d of 8 deep, with %d of 512 bytes of stack", m.instructions, m.depth, m.stack)
}

var (
	processed = lazy.Regexp(`processed (\d+) insns`)
	// Linux 7.3 has a line for each function, and older kernels one for all.
	frameSizes = lazy.Regexp(`(?m)^(?:stack depth|subprog .* stack) ([\d+]+)$`)
)

// marginOf takes each function's frame from the verifier's statistics, and adds them up along the calls.
func marginOf(code asm.Instructions, program *ebpf.Program) (m margin, known bool) {
	log := program.VerifierLog
	match := processed().FindStringSubmatch(log)
	if match == nil {
		return m, false
	}
	m.instructions, _ = strconv.Atoi(match[1])
	// The statistics leave out the functions that the verifier found dead, and so does the kernel's list.
	info, err := program.Info()
	if err != nil {
		return m, false
	}
	live, err := info.FuncInfos()
	if err != nil {
		return m, false
	}
	var functions []string
	for _, function := range live {
		functions = append(functions, function.Func.Name)
	}
	callees, caller := map[string][]string{}, functions[0]
	for _, instruction := range code {
		if function := btf.FuncMetadata(&instruction); function != nil {
			caller = function.Name
		}
		if instruction.IsFunctionReference() && slices.Contains(functions, instruction.Reference()) {
			callees[caller] = append(callees[caller], instruction.Reference())
		}
	}
	var sizes []string
	for _, line := range frameSizes().FindAllStringSubmatch(log, -1) {
		sizes = append(sizes, strings.Split(line[1], "+")...)
	}
	if len(sizes) != len(functions) {
		return m, false
	}
	// Older kernels round each frame up so far, and newer ones by half as much.
	const rounding = 32
	frames, deepest := map[string]int{}, map[string]margin{}
	for i, name := range functions {
		size, _ := strconv.Atoi(sizes[i])
		frames[name] = (max(size, 1) + rounding - 1) / rounding * rounding
	}
	var from func(function string) margin
	from = func(function string) margin {
		below, done := deepest[function]
		if done {
			return below
		}
		for _, callee := range callees[function] {
			its := from(callee)
			below.depth, below.stack = max(below.depth, its.depth), max(below.stack, its.stack)
		}
		deepest[function] = margin{depth: below.depth + 1, stack: below.stack + frames[function]}
		return deepest[function]
	}
	whole := from(functions[0])
	m.depth, m.stack = whole.depth, whole.stack
	return m, true
}
