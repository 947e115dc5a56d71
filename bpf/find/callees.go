package find

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/instructions"
)

// MaxCallees bounds a search, since each function takes time to attach.
const MaxCallees = 600

// Callees is the functions that some others reach by direct calls.
type Callees struct {
	// Patterns names each, and the roots, without a kind of probe.
	Patterns []string
	// Indirect lists those that also call through a pointer. Avoided lists the callees that are left out as unsafe or as
	// not probeable, and Beyond those that lie past the levels or past MaxCallees.
	Indirect, Avoided, Beyond []string
}

// A codeSpace is the kernel, or one program.
type codeSpace interface {
	code(function elffile.Symbol) []instructions.Instruction
	functionAt(address uint64) (elffile.Symbol, bool)
	// pattern returns "" for a function that is not to be probed.
	pattern(function elffile.Symbol) string
}

type callee struct {
	space codeSpace
	elffile.Symbol
}

// CalleesOf reads the code of the roots, which are names or globs of the kernel's functions or PROGRAM:FUNCTION, down to some levels.
func CalleesOf(f *Finder, roots []string, levels int) (found Callees, err error) {
	level, err := rootsOf(f, roots)
	if err != nil {
		return found, err
	}
	seen := map[callee]bool{}
	for _, root := range level {
		seen[root] = true
	}
	found.Patterns = slices.Clone(roots)
	for depth := 0; len(level) > 0; depth++ {
		var next []callee
		for i := 0; i < len(level); i++ {
			caller := level[i]
			for _, branch := range caller.space.code(caller.Symbol) {
				if branch.Kind == instructions.Plain || branch.Target-caller.Start < caller.Size {
					continue
				}
				symbol, known := caller.space.functionAt(branch.Target)
				target := callee{caller.space, symbol}
				switch {
				case branch.Kind == instructions.IndirectCall, branch.Kind == instructions.IndirectJump, known && strings.Contains(symbol.Name, "indirect_") && strings.Contains(symbol.Name, "thunk"):
					found.Indirect = append(found.Indirect, original(caller.Name))
					continue
				case branch.Target == 0, !known, seen[target]:
					continue
				}
				seen[target] = true
				switch pattern := caller.space.pattern(symbol); {
				case isFragment(symbol.Name):
					level = append(level, target)
				case branch.Target != symbol.Start:
					delete(seen, target)
				case pattern == "":
					found.Avoided = append(found.Avoided, symbol.Name)
				case depth >= levels || len(found.Patterns) >= MaxCallees:
					found.Beyond = append(found.Beyond, symbol.Name)
				default:
					found.Patterns, next = append(found.Patterns, pattern), append(next, target)
				}
			}
		}
		level = next
	}
	found.Indirect = slices.Compact(found.Indirect)
	return found, nil
}

// rootsOf leaves a root that has no site, or none that can be read, for the attaching to report. That would only warn of a script.
func rootsOf(f *Finder, roots []string) (found []callee, err error) {
	for _, root := range roots {
		kind := probe.Kprobe
		if NamesProgram(root) {
			kind = probe.Uprobe
		}
		pattern, err := probe.Parse(string(kind) + ":" + root)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", root, err)
		}
		sites, err := f.Sites(pattern)
		if script := (*scriptError)(nil); errors.As(err, &script) {
			return nil, &diag.Message{Text: script.Error(), Hint: script.Hint()}
		}
		for _, site := range sites {
			space, address, err := spaceOf(f, site, pattern.Target)
			if err != nil {
				return nil, fmt.Errorf("cannot find what %s calls: %w", root, err)
			}
			if space == nil || site.Copy && site.Inside {
				continue
			}
			if symbol, known := space.functionAt(address); known {
				found = append(found, callee{space, symbol})
			}
		}
	}
	return found, nil
}

func spaceOf(f *Finder, site *probe.Site, target string) (codeSpace, uint64, error) {
	if site.Kind.Traits().User {
		g, err := f.programs.open(site.Target)
		return programCode{g, target}, site.Address, err
	}
	if _, err := f.functions.traceable(); err != nil {
		return nil, 0, nil //nolint:nilerr // this kernel refuses the probes themselves
	}
	code, err := f.functions.kernelCode()
	if err != nil {
		return nil, 0, err
	}
	i := slices.IndexFunc(code.symbols, func(s kernelSymbol) bool { return s.name == site.Symbol })
	if i < 0 {
		return nil, 0, nil
	}
	return code, code.symbols[i].address, nil
}

type programCode struct {
	*program
	target string
}

// code leaves out the jumps that stay in the function.
func (c programCode) code(function elffile.Symbol) []instructions.Instruction {
	body := c.program.code().Walk(function).Bodies[0]
	return slices.DeleteFunc(slices.Clone(body.Instructions), body.IsSwitch)
}

func (c programCode) pattern(function elffile.Symbol) string {
	// Go's runtime switches stacks, and the others lead to other files.
	ofRuntime := c.file.IsGo() && (strings.HasPrefix(function.Name, "runtime.") || strings.HasPrefix(function.Name, "internal/") || !c.file.HasGoroutine(function))
	if ofRuntime || c.file.InPLT(function.Start) || function.Name == "" || strings.ContainsAny(function.Name, `"`) {
		return ""
	}
	if strings.ContainsAny(function.Name, ":,+ ") {
		return c.target + `:"` + function.Name + `"`
	}
	return c.target + ":" + function.Name
}
