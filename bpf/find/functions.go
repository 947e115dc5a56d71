package find

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/binary/debuginfod"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
	"github.com/ktrace/ktrace/internal/system/kallsyms"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// KernelFunctions finds the functions of the kernel and of its modules.
type KernelFunctions struct {
	kernel *ktypes.Kernel
	tf     *tracefs.FS
	// traceablePath is Options.TraceableFunctions.
	traceablePath string

	symbols    func() (*kernelSymbols, error)
	traceable  func() ([]function, error)
	kernelCode func() (*kernelCode, error)
	// installed and namesakes hold some of the functions of each module.
	installed, namesakes memo[string, []string]

	search kernelfile.Search
	images memo[imageKey, *kernelImage]
}

func newKernelFunctions(kernel *ktypes.Kernel, tf *tracefs.FS, options Options, servers *debuginfod.Client) *KernelFunctions {
	k := &KernelFunctions{kernel: kernel, tf: tf, traceablePath: options.TraceableFunctions, symbols: sync.OnceValues(readKernelSymbols)}
	k.search = kernelfile.Search{Vmlinux: options.Vmlinux, DebugDirs: options.DebugDirs}
	if servers != nil {
		k.search.Fetch = func(buildID, name string) *proc.File { return servers.Fetch(buildID, name).Open() }
	}
	k.traceable, k.kernelCode = sync.OnceValues(k.readTraceable), sync.OnceValues(k.readKernelCode)
	return k
}

func (k *KernelFunctions) sites(p probe.Pattern) (match, error) {
	switch {
	case p.Target == probe.BPFTarget && isTrampoline(p.Kind):
		return bpfFunctions(p)
	case p.Source.File != "":
		return k.line(p)
	case p.EveryLine:
		return k.everyLine(p)
	case p.Name == "":
		return k.kernelAddress(p)
	case awaitsModule(p):
		return withoutInlined(p, k.awaitedFunctions, "which can be found only once the module is loaded")
	case p.Wildcard():
		return withoutInlined(p, k.matchFunctions, "which only a function's own name covers")
	}
	site, err := k.symbolSite(p)
	switch {
	case err != nil:
		return match{}, err
	case p.Debug != probe.NoDebugFile:
		return k.described(p, site)
	case site == nil:
		return match{}, k.missingFunction(p)
	}
	return only(site), nil
}

func withoutInlined(p probe.Pattern, search func(probe.Pattern) (match, error), why string) (match, error) {
	found, err := search(p)
	if p.Debug == probe.DebugInlined {
		found.notes = append(found.notes, "it leaves out inlined calls, "+why)
	}
	return found, err
}

// symbolSite returns nil if no symbol has the pattern's name.
func (k *KernelFunctions) symbolSite(p probe.Pattern) (*probe.Site, error) {
	// BTF knows most functions, and is much quicker to ask than the symbol table.
	if module, ok := k.kernel.FuncModule(p.Target, p.Name); ok {
		return k.functionSite(p, function{module, p.Name}), nil
	}
	symbols, err := k.symbols()
	if err != nil {
		return nil, err
	}
	if found := symbols.code(p.Target, p.Name); len(found) > 0 {
		return k.functionSite(p, found[0].function), nil
	}
	return nil, nil
}

func isTrampoline(kind probe.Kind) bool { return kind == probe.Fentry || kind == probe.Fexit }

func (k *KernelFunctions) missingFunction(p probe.Pattern) *MissingError {
	place := "the kernel"
	if p.Target != "" && p.Target != ktypes.Core && !probe.IsGlob(p.Target) {
		if !isLoaded(p.Target) {
			return &MissingError{fmt.Sprintf("no module %q is loaded", p.Target), func() string { return "load it with modprobe; only a kprobe can wait for one" }}
		}
		place = "module " + p.Target
	}
	err := missing(p, place, "function", func(yield func(string) bool) {
		if symbols, err := k.symbols(); err == nil {
			symbols.names(true)(yield)
		}
	})
	nearNames := err.hint
	err.hint = func() string {
		if module, _, _ := strings.Cut(p.Name, "_"); k.unloadedModuleHas(module, p.Name) {
			return fmt.Sprintf("the module %[1]s is not loaded; load it with modprobe, or wait for it with kprobe:%[1]s:%s", module, p.Name)
		}
		return nearNames()
	}
	return err
}

func (k *KernelFunctions) functionSite(p probe.Pattern, fn function) *probe.Site {
	site := &probe.Site{Kind: p.Kind, Func: fn.name, Symbol: fn.name, Target: fn.module, Offset: p.Offset, Inside: p.Offset > 0}
	site.Name = string(p.Kind) + ":" + fn.name
	if p.Target != "" || isTrampoline(p.Kind) {
		site.Name = string(p.Kind) + ":" + fn.module + ":" + fn.name
	}
	if p.Offset > 0 {
		site.Name += fmt.Sprintf("+%d", p.Offset)
	}
	return site.WithSignature(func() (*probe.Signature, error) { return k.functionSignature(site) })
}

const pastEntry = "the probe is past the function's first instruction, where its arguments may be anywhere"

func (k *KernelFunctions) functionSignature(site *probe.Site) (*probe.Signature, error) {
	if err := k.kernel.Check(); err != nil {
		return nil, err
	}
	if site.Inside {
		return nil, fmt.Errorf("%s; use reg()", pastEntry)
	}
	name, ok := k.TypedName(site)
	if !ok {
		return nil, fmt.Errorf("the kernel's BTF does not describe %s; use arg0, arg1, … with casts", site.Func)
	}
	if k.hasOtherPrototype(site, name) {
		return nil, fmt.Errorf("the kernel has several functions named %s, and its BTF does not say which it describes; use arg0, arg1, … with casts", name)
	}
	proto, err := k.kernel.Prototype(site.Target, name)
	if err != nil {
		return nil, err
	}
	if isTrampoline(site.Kind) {
		return probe.Sequence(proto), nil
	}
	return probe.Host().Call(proto), nil
}

// TypedName returns the name that BTF knows a kernel function by. Of several
// names at one address it knows only one.
func (k *KernelFunctions) TypedName(site *probe.Site) (string, bool) {
	described := func(name string) bool {
		_, ok := k.kernel.FuncModule(site.Target, name)
		return ok
	}
	// Link-time optimization renames a function. Other suffixes mark copies with other parameters.
	name, _, _ := strings.Cut(site.Symbol, ".llvm.")
	if found := described(name); found || strings.Contains(name, ".") {
		return name, found
	}
	if call, ok := strings.CutPrefix(name, probe.Host().SyscallPrefix+"sys_"); ok && described(syscallBody+call) {
		return syscallBody + call, true
	}
	symbols, err := k.symbols()
	if err != nil {
		return "", false
	}
	if found := symbols.code(site.Target, name); len(found) == 1 {
		for _, alias := range symbols.at(found[0].address) {
			if described(alias.name) {
				return alias.name, true
			}
		}
	}
	return "", false
}

// A system call without arguments has one handler, under this prefix and under the CPU's.
const syscallBody = "__do_sys_"

func (k *KernelFunctions) kernelAddress(p probe.Pattern) (match, error) {
	symbols, err := k.symbols()
	if err != nil {
		return match{}, err
	}
	site := &probe.Site{Name: p.Text, Kind: p.Kind}
	if found := symbols.at(p.Address); len(found) > 0 {
		site = k.functionSite(p, found[0].function)
		site.Name, site.Inside = p.Text, p.Address != found[0].address
	}
	site.Address, site.Unsafe = p.Address, "a bare address may be anywhere in the kernel"
	return only(site), nil
}

// readTraceable lists the functions that the kernel lets tracers into, each as often as it has functions of that name.
func (k *KernelFunctions) readTraceable() ([]function, error) {
	path := k.traceablePath
	if path == "" {
		dir, err := k.tf.Dir()
		if err != nil {
			return nil, err
		}
		path = filepath.Join(dir, "available_filter_functions")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var functions []function
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "__ftrace_invalid_address__") {
			functions = append(functions, functionIn(kallsyms.SplitModule(line)))
		}
	}
	return functions, nil
}

// hazardous reports whether a probe on a function that the kernel lists can
// still hang it, by running while RCU is not watching or inside BPF's own dispatch.
func hazardous(name string) bool {
	return name == "arch_cpu_idle" || name == "default_idle" || strings.HasPrefix(name, "bpf_dispatcher_")
}

func (k *KernelFunctions) matchFunctions(p probe.Pattern) (found match, err error) {
	var described []function
	for module, name := range k.kernel.Funcs {
		if probe.Match(p.Name, name) && fits(p.Target, module) {
			described = append(described, function{module, name})
		}
	}
	// Where the kernel keeps its list to itself, BTF's will do for compiling and listing.
	candidates, err := k.traceable()
	if err != nil && k.traceablePath != "" {
		return match{}, fmt.Errorf("--traceable-functions: %w", err)
	} else if err != nil {
		if candidates, err = described, k.kernel.Check(); err != nil {
			return match{}, err
		}
	}
	listed, homonyms := matching(p, candidates)
	for fn, symbol := range listed {
		site := k.functionSite(p, fn)
		site.Symbol, site.Homonyms = symbol, homonyms[fn.name] > 1
		if hazardous(fn.name) || isTrampoline(p.Kind) && !k.trampolineFits(site) {
			found.leftOut = append(found.leftOut, fn.name)
		} else {
			found.sites = append(found.sites, site)
		}
	}
	for _, fn := range described {
		if _, ok := listed[fn]; !ok {
			found.leftOut = append(found.leftOut, fn.name)
		}
	}
	slices.Sort(found.leftOut)
	slices.SortFunc(found.sites, func(a, b *probe.Site) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Target, b.Target))
	})
	switch {
	case len(found.sites) > 0:
		return found, nil
	case len(found.leftOut) > 0:
		return found, &MissingError{Reason: fmt.Sprintf("the kernel does not allow a %s on any function that matches %q", p.Kind, p.Name)}
	}
	return found, k.missingFunction(p)
}

func (k *KernelFunctions) trampolineFits(site *probe.Site) bool {
	_, described := k.kernel.FuncModule(site.Target, site.Symbol)
	return described && !site.Homonyms
}

// matching gives, for each function that fits, the name it is listed under. It also counts the functions of each name.
func matching(p probe.Pattern, candidates []function) (listed map[function]string, homonyms map[string]int) {
	listed, homonyms = map[function]string{}, map[string]int{}
	for _, fn := range candidates {
		if probe.Match(p.Name, fn.name) {
			homonyms[fn.name]++
			if fits(p.Target, fn.module) {
				listed[fn] = fn.name
			}
		} else if call, ok := strings.CutPrefix(fn.name, syscallBody); ok && fits(p.Target, fn.module) {
			handler := function{fn.module, probe.Host().SyscallPrefix + "sys_" + call}
			if probe.Match(p.Name, handler.name) && listed[handler] == "" {
				listed[handler] = fn.name
			}
		}
	}
	return listed, homonyms
}
