package find

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/probe"
)

// bpfFunctions matches the functions of the BPF programs that are loaded.
func bpfFunctions(p probe.Pattern) (found match, err error) {
	var known []string
	for id := ebpf.ProgramID(0); ; {
		if id, err = ebpf.ProgramGetNextID(id); errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return match{}, fmt.Errorf("cannot list BPF programs, which needs root: %w", err)
		}
		if !fits(p.Provider, fmt.Sprint(id)) {
			continue
		}
		for _, name := range functionsOf(id) {
			known = append(known, name)
			if probe.Match(p.Name, name) {
				site := &probe.Site{Kind: p.Kind, Func: name, Symbol: name, Target: probe.BPFTarget, ID: uint64(id)}
				site.Name = fmt.Sprintf("%s:%s:%d:%s", p.Kind, probe.BPFTarget, id, name)
				found.sites = append(found.sites, site.WithSignature(func() (*probe.Signature, error) {
					return nil, errors.New("the arguments of a BPF program have no types here; use arg0, arg1, …")
				}))
			}
		}
	}
	if len(found.sites) == 0 {
		return found, missing(p, "the kernel", "BPF program with BTF", slices.Values(known))
	}
	return found, nil
}

// functionsOf returns nothing for a program that has no BTF, or has just been unloaded.
func functionsOf(id ebpf.ProgramID) (names []string) {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return nil
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return nil
	}
	functions, _ := info.FuncInfos()
	for _, function := range functions {
		names = append(names, function.Func.Name)
	}
	return names
}
