package find

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
)

// KernelVariable is one that the kernel's debug file describes.
type KernelVariable struct {
	Type btf.Type
	// It lies Offset past the symbol From or, without that, at the address Offset.
	From   string
	Offset uint64
}

// ErrNoVariable says that nothing tells of a kernel variable with some name.
var ErrNoVariable = errors.New("the kernel has no such variable")

// listsVariables reports whether the kernel was built with CONFIG_KALLSYMS_ALL.
func (s *kernelSymbols) listsVariables() bool { return len(s.data("init_task")) > 0 }

func (s *kernelSymbols) data(name string) (found []kernelSymbol) {
	for _, symbol := range s.all {
		if symbol.name == name && !symbol.code {
			found = append(found, symbol)
		}
	}
	return found
}

// Variable reads a debug file only for a name that may be a variable's, and fetches one only for a name that is.
func (k *KernelFunctions) Variable(name string) (KernelVariable, error) {
	symbols, err := k.symbols()
	if err != nil {
		return KernelVariable{}, ErrNoVariable
	}
	listed, module := symbols.data(name), ktypes.Core
	switch {
	case len(listed) > 1:
		return KernelVariable{}, errSeveralVariables(name)
	case len(listed) == 1:
		module = listed[0].module
	case symbols.listsVariables():
		return KernelVariable{}, ErrNoVariable
	}
	image, err := k.image(module, listed != nil)
	if notInstalled, is := errors.AsType[*kernelfile.NotFoundError](err); is && listed != nil {
		hint := fmt.Sprintf("%s; or cast its address, as in *(int *)kaddr(%q)", notInstalled.Hint(), name)
		return KernelVariable{}, &MissingError{fmt.Sprintf("the type of %s is unknown: %v", name, err), func() string { return hint }}
	} else if is {
		return KernelVariable{}, ErrNoVariable
	} else if err != nil {
		return KernelVariable{}, err
	}
	variable, err := image.variable(name)
	if errors.Is(err, ErrNoVariable) && listed != nil {
		hint := fmt.Sprintf("cast its address, as in *(int *)kaddr(%q)", name)
		err = &MissingError{fmt.Sprintf("the debug information does not describe %s", name), func() string { return hint }}
	}
	return variable, err
}

func errSeveralVariables(name string) error {
	return fmt.Errorf("the kernel has several variables named %s", name)
}

func (m *kernelImage) variable(name string) (v KernelVariable, err error) {
	units, err := m.unitsOf(m.variables, name)
	if err != nil {
		return v, err
	}
	var address uint64
	for _, u := range units {
		globals, err := u.types.Globals(name)
		if err != nil {
			return v, m.unusable(err)
		}
		for _, g := range slices.DeleteFunc(globals, func(g utypes.Global) bool { return g.Storage != utypes.Static || g.Name != name }) {
			if v.Type != nil && g.Address != address {
				return v, errSeveralVariables(name)
			}
			if v.Type, err = u.types.TypeOfGlobal(g); err != nil {
				return v, m.unusable(err)
			}
			address = g.Address
		}
	}
	if v.Type == nil {
		return v, ErrNoVariable
	}
	if v.Offset, err = m.running(address); err != nil {
		return v, fmt.Errorf("cannot read %s: %w", name, err)
	}
	if m.module == ktypes.Core { // so that the program is the same in every boot
		text, _ := m.text() // running has asked for it
		v.From, v.Offset = textStart, address-text
	}
	return v, nil
}

// watchpoint finds the address, and perhaps the length, of a variable or of a member of one.
func (k *KernelFunctions) watchpoint(p probe.Pattern) (match, error) {
	if p.Name == "" {
		return asWritten(p)
	}
	path := strings.Split(p.Name, ".")
	if known, found := k.kernel.Variable(path[0]); found && known.PerCPU {
		return match{}, fmt.Errorf("each CPU has its own %s, so it has no one address", path[0])
	}
	var err error
	if symbols, _ := k.symbols(); symbols != nil && len(path) == 1 && p.Length != 0 && len(symbols.data(p.Name)) == 1 {
		p.Address, err = k.KernelSymbol(p.Name)
	} else {
		p.Address, p.Length, err = k.placeOf(path, p.Length)
	}
	if errors.Is(err, ErrNoVariable) {
		err = &MissingError{Reason: fmt.Sprintf("the kernel has no variable %q", path[0])}
	}
	if err != nil {
		return match{}, err
	}
	return asWritten(p)
}

// placeOf gives the size of what a path names, unless a length is wanted.
func (k *KernelFunctions) placeOf(path []string, wanted uint64) (address, length uint64, err error) {
	v, err := k.Variable(path[0])
	if err == nil && v.From != "" {
		address, err = loadedText()
	}
	if err != nil {
		return 0, 0, err
	}
	address += v.Offset
	for i, name := range path[1:] {
		member, found := ctypes.FindMember(v.Type, name)
		if !found || member.BitfieldSize > 0 {
			return 0, 0, fmt.Errorf("%s has no member %q of whole bytes", strings.Join(path[:i+1], "."), name)
		}
		address, v.Type = address+uint64(member.Offset/8), member.Type
	}
	size, _ := btf.Sizeof(v.Type) // one that has none is refused
	if wanted != 0 {
		return address, wanted, nil
	} else if !probe.IsWatchable(uint64(size)) {
		return 0, 0, fmt.Errorf("%s has %d bytes, and a watchpoint covers 1, 2, 4 or 8: name a member, or give a length", strings.Join(path, "."), size)
	}
	return address, uint64(size), nil
}
