// Package kallsyms reads the kernel's list of its symbols. Compiler and runtime both use it.
package kallsyms

import (
	"bytes"
	"io"
	"os"
	"strconv"
	"strings"
)

// Symbol is one line of the list.
type Symbol struct {
	// Address is 0 where the kernel hides it, and a small offset for a per-CPU variable.
	Address uint64
	// Type is the letter that nm would give.
	Type byte
	// Module is empty in the kernel's image.
	Name, Module string
}

// IsCode reports whether the symbol is in a section of code.
func (s Symbol) IsCode() bool { return s.Type|' ' == 't' || s.Type|' ' == 'w' }

// IsPadding reports whether the symbol names only the bytes before a function.
func (s Symbol) IsPadding() bool {
	return strings.HasPrefix(s.Name, "__pfx_") || strings.HasPrefix(s.Name, "__cfi_")
}

// List is the text of /proc/kallsyms, at one time.
type List string

// Read reads the list from a file, which is /proc/kallsyms outside tests.
func Read(path string) (List, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	// The file has no size, and the kernel starts its search anew at each read.
	var text strings.Builder
	text.Grow(8 << 20)
	_, err = io.CopyBuffer(&text, struct{ io.Reader }{file}, make([]byte, 256<<10))
	return List(text.String()), err
}

// All yields the symbols in the kernel's order, each with where its line starts.
func (l List) All(yield func(offset int, s Symbol) bool) {
	for offset := 0; offset < len(l); {
		line := l.line(offset)
		if s, ok := parseLine(line); ok && !yield(offset, s) {
			return
		}
		offset += len(line) + 1
	}
}

func (l List) line(offset int) string {
	line, _, _ := strings.Cut(string(l[offset:]), "\n")
	return line
}

// parseLine reads "address type name [module]".
func parseLine(line string) (s Symbol, ok bool) {
	digits, rest, _ := strings.Cut(line, " ")
	address, err := strconv.ParseUint(digits, 16, 64)
	if err != nil || len(rest) < 3 {
		return s, false
	}
	s = Symbol{Address: address, Type: rest[0]}
	s.Name, s.Module = SplitModule(rest[2:])
	return s, true
}

// SplitModule reads "name" or "name [module]", which is also how ftrace lists functions.
func SplitModule(text string) (name, module string) {
	name, module, _ = strings.Cut(text, "[")
	return strings.TrimSpace(name), strings.TrimRight(module, "]\n")
}

// Extent is the memory of a module.
type Extent struct{ Start, Size uint64 }

// ParseModules reads /proc/modules: name, size, users, dependents, state, address.
func ParseModules(text []byte) map[string]Extent {
	modules := map[string]Extent{}
	for line := range bytes.Lines(text) {
		if fields := strings.Fields(string(line)); len(fields) >= 6 && fields[4] == "Live" {
			size, _ := strconv.ParseUint(fields[1], 10, 64)
			start, _ := strconv.ParseUint(fields[5], 0, 64)
			modules[fields[0]] = Extent{start, size}
		}
	}
	return modules
}
