package symbol

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// kallsyms is one reading of /proc/kallsyms, which gives no sizes.
type kallsyms struct {
	text    string
	entries []kallsymsEntry // by address
	// The kernel's image lies from start to end, and its code ends at textEnd.
	start, textEnd, end uint64
	modules             map[string]extent
}

type kallsymsEntry struct {
	address uint64
	line    uint32 // where the type letter is in text
}

type extent struct{ start, size uint64 }

// kernelSymbol is one line of kallsyms.
type kernelSymbol struct {
	address      uint64
	kind         byte
	name, module string
}

func parseKallsyms(text string, modules []byte) *kallsyms {
	k := &kallsyms{text: text, modules: parseModules(modules), entries: make([]kallsymsEntry, 0, len(text)/40)}
	for at := 0; at < len(text); {
		line, _, _ := strings.Cut(text[at:], "\n")
		digits, rest, _ := strings.Cut(line, " ")
		address, _ := strconv.ParseUint(digits, 16, 64)
		// Hidden addresses are 0, and per-CPU ones are small offsets.
		if int64(address) < 0 && len(rest) > 2 {
			k.entries = append(k.entries, kallsymsEntry{address, uint32(at + len(digits) + 1)})
			if !strings.HasSuffix(rest, "]") {
				k.end = max(k.end, address)
			}
			switch rest[2:] {
			case "_stext":
				k.start = address
			case "_etext":
				k.textEnd = address
			}
		}
		at += len(line) + 1
	}
	slices.SortFunc(k.entries, func(a, b kallsymsEntry) int {
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.line, b.line))
	})
	return k
}

// parseModules reads /proc/modules: name, size, users, dependents, state, address.
func parseModules(text []byte) map[string]extent {
	modules := map[string]extent{}
	for line := range bytes.Lines(text) {
		if fields := strings.Fields(string(line)); len(fields) >= 6 && fields[4] == "Live" {
			size, _ := strconv.ParseUint(fields[1], 10, 64)
			start, _ := strconv.ParseUint(fields[5], 0, 64)
			modules[fields[0]] = extent{start, size}
		}
	}
	return modules
}

func (k *kallsyms) symbol(e kallsymsEntry) kernelSymbol {
	line, _, _ := strings.Cut(k.text[e.line:], "\n")
	name, module, _ := strings.Cut(line[2:], "\t")
	return kernelSymbol{address: e.address, kind: line[0], name: name, module: strings.Trim(module, "[]")}
}

func (k *kallsyms) inImage(address uint64) bool { return k.start <= address && address < k.end }

// find returns the best name of the symbol that holds an address.
func (k *kallsyms) find(address uint64) (best kernelSymbol, ok bool) {
	end := sort.Search(len(k.entries), func(i int) bool { return k.entries[i].address > address })
	for i := end - 1; i >= 0 && k.entries[i].address == k.entries[end-1].address; i-- {
		if s := k.symbol(k.entries[i]); k.covers(s, address) && (!ok || rank(s) <= rank(best)) {
			best, ok = s, true
		}
	}
	return best, ok
}

// covers reports whether the nearest symbol below an address can reach it.
func (k *kallsyms) covers(s kernelSymbol, address uint64) bool {
	const page, largestVariable = 4096, 64 << 10
	distance := address - s.address
	switch module, isModule := k.modules[s.module]; {
	case strings.HasPrefix(s.name, "__pfx_") || strings.HasPrefix(s.name, "__cfi_"):
		return false // the padding before a function
	case s.module == "":
		endsText := s.name == "_einittext" || s.isCode() && s.address <= k.textEnd && k.textEnd <= address
		return address < k.end && !endsText
	case !isModule:
		return distance < page // a trampoline, or a page of probed instructions
	case s.address-module.start < module.size:
		return address-module.start < module.size
	default:
		return !s.isCode() && distance < largestVariable || distance < page
	}
}

func (s kernelSymbol) isCode() bool { return s.kind|' ' == 't' || s.kind|' ' == 'w' }

// rank orders the names at one address: the lowest is the one that people know.
func rank(s kernelSymbol) int {
	rank := min(len(s.name)-len(strings.TrimLeft(s.name, "_")), 7)
	for bit, worse := range []bool{
		s.kind >= 'a', // local
		strings.HasPrefix(s.name, "__ia32_"),
		s.kind|' ' == 'w',
		isSectionMark(s.name),
	} {
		if worse {
			rank |= 8 << bit
		}
	}
	return rank
}

func isSectionMark(name string) bool {
	switch name {
	case "_text", "_stext", "_etext", "_sinittext", "_sdata", "_edata":
		return true
	}
	return strings.HasPrefix(name, "__") && (strings.HasPrefix(name, "__start") || strings.HasPrefix(name, "__stop_") ||
		strings.HasPrefix(name, "__end_") || strings.HasSuffix(name, "_start") || strings.HasSuffix(name, "_end") || strings.HasSuffix(name, "_begin"))
}

// lookup finds any of the names in the kernel's image, per-CPU variables included.
func (k *kallsyms) lookup(name string) (uint64, bool) {
	at := strings.Index(k.text, " "+name+"\n")
	if at < 0 || len(k.entries) == 0 {
		return 0, false
	}
	digits, _, _ := strings.Cut(k.text[strings.LastIndexByte(k.text[:at], '\n')+1:], " ")
	address, err := strconv.ParseUint(digits, 16, 64)
	return address, err == nil
}

// outsideImage returns a copy with only the symbols that can come and go.
func (k *kallsyms) outsideImage() *kallsyms {
	rest := &kallsyms{modules: k.modules}
	var text strings.Builder
	for _, e := range k.entries {
		if line, _, _ := strings.Cut(k.text[e.line:], "\n"); strings.HasSuffix(line, "]") {
			rest.entries = append(rest.entries, kallsymsEntry{e.address, uint32(text.Len())})
			text.WriteString(line + "\n")
		}
	}
	rest.text = text.String()
	return rest
}
