package find

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/lazy"
)

// A candidate is a function whose name fits a pattern.
type candidate struct {
	elffile.Symbol
	// shown is its name as the pattern spelled it: mangled or not.
	shown string
	// isCopy is set if it fits only as a copy of the function that does.
	isCopy bool
}

// copySuffix matches what gcc and LLVM add to the names of the copies and the parts that they make of a function.
var copySuffix = lazy.Regexp(`(\.(isra|constprop|part|cold|lto_priv|llvm|specialized|argprom|argelim|__uniq|localalias)(\.\d+)?)+$`)

// original returns the name of the function that a symbol is made from.
func original(name string) string {
	if !strings.Contains(name, ".") {
		return name
	}
	return copySuffix().ReplaceAllString(name, "")
}

func hasSuffix(name string, words ...string) bool {
	return slices.ContainsFunc(strings.Split(name[len(original(name)):], "."), func(word string) bool { return slices.Contains(words, word) })
}

// isFragment reports whether a symbol is code that its function jumps to.
func isFragment(name string) bool { return hasSuffix(name, "cold") }

// isPart reports whether a symbol is the rest of a function whose start is elsewhere.
func isPart(name string) bool { return hasSuffix(name, "part") }

// isChanged reports whether a symbol is a copy whose parameters may not be its function's.
func isChanged(name string) bool {
	return hasSuffix(name, "isra", "constprop", "part", "specialized", "argprom", "argelim") || strings.HasSuffix(name, ".abi0")
}

var abiTag = lazy.Regexp(`\[abi:\w+\]`)

// demangled returns a C++ or Rust name with its parameters, without them, and then without its ABI tags. Any other name gives nothing.
func demangled(name string) []string {
	const longest = 12 // as a power of two
	if !strings.HasPrefix(name, "_Z") && !strings.HasPrefix(name, "_R") {
		return nil
	}
	full, err := demangle.ToString(name, demangle.MaxLength(longest))
	if err != nil {
		return nil
	}
	short := demangle.Filter(name, demangle.NoParams, demangle.MaxLength(longest))
	if !strings.Contains(full, "[abi:") {
		return []string{full, short}
	}
	return []string{full, short, abiTag().ReplaceAllString(full, ""), abiTag().ReplaceAllString(short, "")}
}

// candidates matches symbols as they are spelled in the file and, failing that, as their language spells them.
// A name that has a star of its own, as Go's methods do, means just that function. literal reports that no wildcard was used.
func candidates(p probe.Pattern, symbols []elffile.Symbol) (found []candidate, literal bool) {
	if literal = !probe.IsGlob(p.Name); !literal && strings.ContainsAny(p.Name, "()") {
		if found = fitting(p, symbols, func(name string) bool { return name == p.Name }); len(found) > 0 {
			return found, true
		}
	}
	return fitting(p, symbols, func(name string) bool { return probe.Match(p.Name, name) }), literal
}

func fitting(p probe.Pattern, symbols []elffile.Symbol, fits func(string) bool) (found []candidate) {
	for _, symbol := range symbols {
		if !symbol.IsFunction() || p.Demangled && demangled(symbol.Name) != nil {
			continue
		}
		if name := original(symbol.Name); fits(symbol.Name) {
			found = append(found, candidate{Symbol: symbol, shown: symbol.Name})
		} else if name != symbol.Name && fits(name) && !isFragment(symbol.Name) {
			found = append(found, candidate{symbol, name, true})
		}
	}
	if len(found) > 0 && !p.Demangled {
		return found
	}
	for _, symbol := range symbols {
		if !symbol.IsFunction() || isFragment(symbol.Name) {
			continue
		}
		name := original(symbol.Name)
		names := demangled(name)
		if _, _, isGeneric := strings.Cut(name, "[go.shape."); isGeneric {
			names = []string{name, name[:strings.Index(name, "[")] + name[strings.LastIndex(name, "]")+1:]}
		}
		if slices.ContainsFunc(names, fits) {
			found = append(found, candidate{symbol, names[0], name != symbol.Name})
		}
	}
	// A constructor has two symbols, often at one address.
	return slices.CompactFunc(found, func(a, b candidate) bool { return a.Start == b.Start && a.Start != 0 })
}

// asSymbols lets the names of inlined functions be matched as symbols are.
func asSymbols(names map[string]inlinedIn) (symbols []elffile.Symbol) {
	for name := range names {
		symbols = append(symbols, elffile.Symbol{Name: name, Type: elf.STT_FUNC})
	}
	slices.SortFunc(symbols, func(a, b elffile.Symbol) int { return strings.Compare(a.Name, b.Name) })
	return symbols
}
