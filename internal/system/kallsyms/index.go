package kallsyms

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

// Index finds the symbol that holds an address. The list gives no sizes, so a
// symbol reaches to the next one, but not past the end of the kernel's code or of its module.
type Index struct {
	Modules map[string]Extent
	// Start is the address of _stext.
	Start uint64

	list    List
	entries []entry // by address
	// The kernel's code ends at textEnd, and its image at end.
	textEnd, end uint64
}

type entry struct {
	address uint64
	offset  uint32 // of its line
}

// NewIndex sorts a list. The modules are those that were loaded when it was read.
func NewIndex(list List, modules map[string]Extent) *Index {
	k := &Index{list: list, Modules: modules, entries: make([]entry, 0, len(list)/40)}
	for offset, s := range list.All {
		if int64(s.Address) >= 0 { // hidden, or per-CPU
			continue
		}
		k.entries = append(k.entries, entry{s.Address, uint32(offset)})
		if s.Module != "" {
			continue
		}
		k.end = max(k.end, s.Address)
		switch s.Name {
		case "_stext":
			k.Start = s.Address
		case "_etext":
			k.textEnd = s.Address
		}
	}
	slices.SortFunc(k.entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.offset, b.offset))
	})
	return k
}

// Len counts the symbols. It is 0 if the kernel hides its addresses.
func (k *Index) Len() int { return len(k.entries) }

// InImage reports whether an address is in the kernel's image, and so means the same until the next boot.
func (k *Index) InImage(address uint64) bool { return k.Start <= address && address < k.end }

func (k *Index) symbol(e entry) Symbol {
	s, _ := parseLine(k.list.line(int(e.offset)))
	return s
}

// Find returns the best name of the symbol that holds an address.
func (k *Index) Find(address uint64) (best Symbol, ok bool) {
	end := sort.Search(len(k.entries), func(i int) bool { return k.entries[i].address > address })
	for i := end - 1; i >= 0 && k.entries[i].address == k.entries[end-1].address; i-- {
		if s := k.symbol(k.entries[i]); k.covers(s, address) && (!ok || rank(s) <= rank(best)) {
			best, ok = s, true
		}
	}
	return best, ok
}

// covers reports whether the nearest symbol below an address can reach it.
func (k *Index) covers(s Symbol, address uint64) bool {
	const page, largestVariable = 4096, 64 << 10
	distance := address - s.Address
	switch module, isModule := k.Modules[s.Module]; {
	case s.IsPadding():
		return false
	case s.Module == "":
		endsText := s.Name == "_einittext" || s.IsCode() && s.Address <= k.textEnd && k.textEnd <= address
		return address < k.end && !endsText
	case !isModule:
		return distance < page // a trampoline, or a page of probed instructions
	case s.Address-module.Start < module.Size:
		return address-module.Start < module.Size
	default:
		return !s.IsCode() && distance < largestVariable || distance < page
	}
}

// rank orders the names at one address: the lowest is the one that people know.
func rank(s Symbol) int {
	rank := min(len(s.Name)-len(strings.TrimLeft(s.Name, "_")), 7)
	for bit, worse := range []bool{
		s.Type >= 'a', // local
		strings.HasPrefix(s.Name, "__ia32_"),
		s.Type|' ' == 'w',
		isSectionMark(s.Name),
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

// Lookup finds any of the names in the kernel's image, per-CPU variables included.
func (k *Index) Lookup(name string) (uint64, bool) {
	text := string(k.list)
	at := strings.Index(text, " "+name+"\n")
	if at < 0 || k.Len() == 0 {
		return 0, false
	}
	s, ok := parseLine(k.list.line(strings.LastIndexByte(text[:at], '\n') + 1))
	return s.Address, ok
}

// OutsideImage returns a copy with only the symbols that can come and go.
func (k *Index) OutsideImage() *Index {
	rest := &Index{Modules: k.Modules}
	var text strings.Builder
	for _, e := range k.entries {
		if line := k.list.line(int(e.offset)); strings.HasSuffix(line, "]") {
			rest.entries = append(rest.entries, entry{e.address, uint32(text.Len())})
			text.WriteString(line + "\n")
		}
	}
	rest.list = List(text.String())
	return rest
}
