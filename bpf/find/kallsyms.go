package find

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/system/kallsyms"
)

// A function is a kernel function's name and home.
type function struct{ module, name string }

type kernelSymbol struct {
	function
	// address is 0 where the kernel hides it.
	address uint64
	code    bool
}

type kernelSymbols struct{ all []kernelSymbol }

var errHiddenAddresses = errors.New("the kernel hides its addresses: run as root, with the sysctl kernel.kptr_restrict below 2")

func readKernelSymbols() (*kernelSymbols, error) {
	list, err := kallsyms.Read("/proc/kallsyms")
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's symbols: %w", err)
	}
	symbols := &kernelSymbols{make([]kernelSymbol, 0, strings.Count(string(list), "\n"))}
	for _, s := range list.All {
		if !s.IsPadding() {
			symbols.all = append(symbols.all, kernelSymbol{functionIn(s.Name, s.Module), s.Address, s.IsCode()})
		}
	}
	return symbols, nil
}

func functionIn(name, module string) function { return function{cmp.Or(module, ktypes.Core), name} }

// code returns the functions with a name, in a module or, if that is "", anywhere.
func (s *kernelSymbols) code(module, name string) (found []kernelSymbol) {
	for _, symbol := range s.all {
		if symbol.name == name && symbol.code && (module == "" || module == symbol.module) {
			found = append(found, symbol)
		}
	}
	return found
}

// at returns the functions that start at address or, failing that, nearest below it.
func (s *kernelSymbols) at(address uint64) (found []kernelSymbol) {
	for _, symbol := range s.all {
		switch {
		case symbol.address == 0 || symbol.address > address:
		case len(found) == 0 || symbol.address > found[0].address:
			found = append(found[:0], symbol)
		case symbol.address == found[0].address:
			found = append(found, symbol)
		}
	}
	return slices.DeleteFunc(found, func(symbol kernelSymbol) bool { return !symbol.code })
}

func (s *kernelSymbols) names(codeOnly bool) func(func(string) bool) {
	return func(yield func(string) bool) {
		for _, symbol := range s.all {
			if (symbol.code || !codeOnly) && !yield(symbol.name) {
				return
			}
		}
	}
}

// KernelSymbol returns the address of a kernel function or variable.
func (k *KernelFunctions) KernelSymbol(name string) (uint64, error) {
	symbols, err := k.symbols()
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(symbols.all, func(symbol kernelSymbol) bool { return symbol.name == name })
	if i < 0 {
		hint := func() string {
			if !symbols.listsVariables() {
				return strings.TrimSpace(diag.Suggest(name, symbols.names(false), 3) + "\nthis kernel lists only its functions: a variable needs CONFIG_KALLSYMS_ALL")
			}
			return diag.Suggest(name, symbols.names(false), 3)
		}
		return 0, &MissingError{fmt.Sprintf("the kernel has no symbol %q", name), hint}
	}
	if symbols.all[i].address == 0 && !slices.ContainsFunc(symbols.all, func(s kernelSymbol) bool { return s.address != 0 }) {
		return 0, errHiddenAddresses
	}
	return symbols.all[i].address, nil
}

// KernelAddresses returns where each of a module's functions with this name starts.
func (k *KernelFunctions) KernelAddresses(module, name string) ([]uint64, error) {
	symbols, err := k.symbols()
	if err != nil {
		return nil, err
	}
	var addresses []uint64
	for _, symbol := range symbols.code(module, name) {
		if symbol.address == 0 {
			return nil, errHiddenAddresses
		}
		addresses = append(addresses, symbol.address)
	}
	return slices.Compact(addresses), nil
}

// Clones returns the names of the copies that the compiler has made of a kernel function, such as f.isra.0.
func (k *KernelFunctions) Clones(name string) (clones []string) {
	symbols, err := k.symbols()
	if err != nil {
		return nil
	}
	for other := range symbols.names(true) {
		if strings.HasPrefix(other, name+".") && !strings.Contains(other, ".cold") {
			clones = append(clones, other)
		}
	}
	return clones
}
