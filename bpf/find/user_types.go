package find

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/btf/utypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// What a name means in a program depends on the source file that a site is in.

// UserType finds a struct, union, enum or typedef in the debug information of a site's program.
// The error wraps btf.ErrNotFound if that has none.
func (ps *Programs) UserType(site *probe.Site, kind, name string) (btf.Type, error) {
	program, err := ps.open(site.Target)
	if err != nil {
		return nil, err
	}
	return program.typeAt(site, kind, name)
}

func (g *program) typeAt(site *probe.Site, kind, name string) (found btf.Type, notFound error) {
	err := g.withTypes(func(types *utypes.Program) { found, notFound = types.TypeAt(site.Address, kind, name) })
	if errors.Is(err, elffile.ErrNoDWARF) {
		return nil, fmt.Errorf("%s %s: %w", kind, name, btf.ErrNotFound)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", site.Target, err)
	}
	return found, notFound
}

// fact is probe.Site.Fact.
func (g *program) fact(site *probe.Site, key string) string {
	kind, name, _ := strings.Cut(key, " ")
	if kind == "symbol" {
		symbol, err := g.symbolAt(site, name, false)
		return fmt.Sprint(symbol.Size, err == nil)
	}
	if kind == "global" {
		return g.globalFact(site, name)
	}
	t, _ := g.typeAt(site, kind, name)
	return g.digest(t)
}

// digest is probe.Signature.Digest. It is "" for a type that leads to no struct.
func (g *program) digest(root btf.Type) string {
	digest, _ := g.digests.get(root, func(btf.Type) (string, error) {
		hash, seen := sha256.New(), map[string]bool{}
		for queue := []btf.Type{root}; len(queue) > 0; queue = queue[1:] {
			var members []btf.Member
			switch t := btf.UnderlyingType(queue[0]).(type) {
			case *btf.Pointer:
				queue = append(queue, t.Target)
			case *btf.Array:
				queue = append(queue, t.Type)
			case *btf.Struct:
				members = t.Members
			case *btf.Union:
				members = t.Members
			}
			// Each file has its own copy of a header's types, so they are told apart by content.
			if shape := describeMembers(members); members != nil && !seen[shape] {
				seen[shape] = true
				hash.Write([]byte(shape))
				for _, member := range members {
					queue = append(queue, member.Type)
				}
			}
		}
		if len(seen) == 0 {
			return "", nil
		}
		return hex.EncodeToString(hash.Sum(nil)[:8]), nil
	})
	return digest
}

func describeMembers(members []btf.Member) string {
	var text []byte
	for _, m := range members {
		size, _ := btf.Sizeof(m.Type)
		text = fmt.Appendln(text, m.Name, m.Offset, m.BitfieldSize, size, object.Shape(m.Type))
	}
	return string(text)
}

// UserSymbol is a function or variable of a program.
type UserSymbol struct {
	// Address is the one that the program was linked for.
	Address, Size uint64
}

// UserSymbol finds a symbol in a site's program: of several with one name, that of the site's own source file.
func (ps *Programs) UserSymbol(site *probe.Site, name string) (UserSymbol, error) {
	program, err := ps.open(site.Target)
	if err != nil {
		return UserSymbol{}, err
	}
	symbol, err := program.symbolAt(site, name, false)
	return UserSymbol{symbol.Start, symbol.Size}, err
}

// symbolAt takes the global one where nothing says that the site's file has its own, unless it must be sure.
func (g *program) symbolAt(site *probe.Site, name string, mustBeSure bool) (elffile.Symbol, error) {
	symbols, err := g.symbols()
	if err != nil {
		return elffile.Symbol{}, fmt.Errorf("%s: %w", site.Target, err)
	}
	only := func(symbols []elffile.Symbol, fits func(elffile.Symbol) bool) (found []elffile.Symbol) {
		for _, symbol := range symbols {
			if fits(symbol) {
				found = append(found, symbol)
			}
		}
		return found
	}
	found := only(symbols, func(s elffile.Symbol) bool { return s.Name == name })
	if len(found) == 0 {
		return elffile.Symbol{}, &MissingError{fmt.Sprintf("%s has no symbol %q", site.Target, name), func() string {
			var names []string
			for _, symbol := range symbols {
				names = append(names, symbol.Name)
			}
			return diag.Suggest(name, slices.Values(names), 3)
		}}
	}
	if !slices.ContainsFunc(found, func(s elffile.Symbol) bool { return s.Source != 0 }) || len(found) == 1 {
		return found[0], nil // several are versions of one
	}
	var defined []uint64
	described := g.withTypes(func(types *utypes.Program) { defined, _ = types.Statics(site.Address, name) }) == nil
	function, _ := g.functionAt(site.Address)
	for _, fits := range []func(elffile.Symbol) bool{
		func(s elffile.Symbol) bool { return slices.Contains(defined, s.Start) },
		func(s elffile.Symbol) bool { return s.Source != 0 && s.Source == function.Source },
		func(s elffile.Symbol) bool {
			return s.Source == 0 && (described || function.Source != 0 || !mustBeSure)
		},
	} {
		if own := only(found, fits); len(own) == 1 {
			return own[0], nil
		}
	}
	return elffile.Symbol{}, fmt.Errorf("%s has %d symbols named %q, and nothing says which one %s means; build it with -g", site.Target, len(found), name, site.Name)
}

// UserSymbolSize returns the size in bytes of a symbol in a site's program.
func (ps *Programs) UserSymbolSize(site *probe.Site, name string) (uint64, error) {
	symbol, err := ps.UserSymbol(site, name)
	return symbol.Size, err
}

// UserFile returns the file to set a site's probe in, and whether its code is always at the addresses it was linked for.
func (ps *Programs) UserFile(site *probe.Site) (path string, fixed bool, err error) {
	if site.Bare {
		return site.Target, false, nil
	}
	program, err := ps.open(site.Target)
	if err != nil {
		return "", false, err
	}
	return program.holder, program.file.Fixed(), nil
}

// OpenFile returns the very file that a site was found in, whatever has its name by now. It is shared: do not close it.
func (ps *Programs) OpenFile(site *probe.Site) (*proc.File, error) {
	if site.Bare {
		return proc.Open(site.Target)
	}
	program, err := ps.open(site.Target)
	if err != nil {
		return nil, err
	}
	return program.opened, nil
}

// GoroutineID returns where a goroutine has its id, in the Go program of a site.
func (ps *Programs) GoroutineID(site *probe.Site) (offset uint64, err error) {
	if !site.Go {
		return 0, errors.New("goid needs a function of a 64-bit Go program that is not in assembly")
	}
	if g, err := ps.UserType(site, "struct", "runtime.g"); err == nil {
		if member, found := ctypes.FindMember(g, "goid"); found {
			return uint64(member.Offset.Bytes()), nil
		}
	}
	program, err := ps.open(site.Target)
	if err != nil {
		return 0, err
	}
	switch version := program.file.GoVersion(); {
	case version == 23, version == 24:
		return 160, nil
	case version >= 17 && version <= 26:
		return 152, nil
	}
	return 0, errors.New("goid needs the program's debug information, unless it is built by Go 1.17 to 1.26")
}
