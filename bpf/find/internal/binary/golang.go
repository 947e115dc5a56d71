package binary

import (
	"debug/elf"
	"debug/gosym"
)

// IsGo reports whether the Go toolchain built the file.
func (f *File) IsGo() bool {
	return f.elf.Section(".go.buildinfo") != nil || f.elf.Section(".note.go.buildid") != nil || f.elf.Section(".gopclntab") != nil
}

// goSymbols reads the function table that Go's runtime needs, which stripping leaves in place.
func (f *File) goSymbols() (symbols []Symbol) {
	lines, text := f.elf.Section(".gopclntab"), f.elf.Section(".text")
	// The C linker puts other code before Go's, and then the table's base is unknown.
	if lines == nil || text == nil || f.elf.Section(".init") != nil {
		return nil
	}
	data, err := lines.Data()
	if err != nil {
		return nil
	}
	table, err := gosym.NewTable(nil, gosym.NewLineTable(data, text.Addr))
	if err != nil {
		return nil
	}
	for _, function := range table.Funcs {
		symbols = append(symbols, Symbol{function.Name, function.Entry, function.End - function.Entry, elf.STT_FUNC})
	}
	return symbols
}
