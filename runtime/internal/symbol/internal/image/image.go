// Package image reads names, lines and code from one ELF file.
//
// The file belongs to a traced process, and ktrace runs as root, so nothing in
// it is trusted: every size is checked against a limit before memory is
// allocated, and DWARF is parsed under a watchdog. Each table is read when it is
// first needed. Addresses are those that the linker gave.
package image

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
)

// ErrNotELF is the error for a file of another kind, such as a JIT's cache.
var ErrNotELF = errors.New("it is no ELF file")

// Image is an ELF file and, if one is attached, its separate debug file. It is not safe for concurrent use.
type Image struct {
	// BuildID is in hex, or empty.
	BuildID string
	// Trusted lifts the limits on DWARF, and maps it in place of reading it.
	Trusted bool

	file, debugFile *elfFile
	tables          []symbolTable
	goTable         *goTable
	debug           *debugInfo
	debugRead       bool
	code            codeTables
}

// Open reads a file's headers and symbols.
func Open(reader io.ReaderAt, size int64) (*Image, error) {
	file, err := readELF(reader, size)
	if err != nil {
		return nil, err
	}
	m := &Image{file: file, BuildID: file.buildID()}
	for _, kind := range []elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
		table, err := file.symbols(kind)
		if err != nil {
			return nil, err
		}
		m.tables = append(m.tables, table)
	}
	if !m.HasDWARF() {
		m.goTable = file.goTable()
	}
	return m, nil
}

// HasDWARF reports whether the file itself has debug info.
func (m *Image) HasDWARF() bool { return m.file.section(".debug_info") != nil }

// DebugLink returns the name and CRC-32 of the debug file, or "".
func (m *Image) DebugLink() (name string, checksum uint32) {
	link := m.file.content(".gnu_debuglink", mostNote)
	end := bytes.IndexByte(link, 0)
	if end <= 0 || len(link) < end+5 {
		return "", 0
	}
	return string(link[:end]), le.Uint32(link[len(link)-4:])
}

// Attach adds a debug file. If the image has a build id, the debug file must have the same.
func (m *Image) Attach(reader io.ReaderAt, size int64) error {
	file, err := readELF(reader, size)
	if err != nil {
		return err
	}
	if id := file.buildID(); id != m.BuildID {
		return fmt.Errorf("it has build id %q, not %q", id, m.BuildID)
	}
	table, err := file.symbols(elf.SHT_SYMTAB)
	if err != nil {
		return err
	}
	m.debugFile, m.tables = file, append([]symbolTable{table}, m.tables...)
	return nil
}

// Address returns the address of what lies at an offset in the file.
func (m *Image) Address(offset uint64) (uint64, bool) { return m.file.address(offset) }

// Symbol returns the function or variable that holds an address.
func (m *Image) Symbol(address uint64) (Symbol, bool) {
	for i := range m.tables {
		if symbol, ok := m.tables[i].find(address); ok {
			return symbol, true
		}
	}
	if m.goTable != nil {
		if symbol, _, ok := m.goTable.find(address); ok {
			return symbol, true
		}
	}
	return m.stubSymbol(address)
}

// Lookup returns the address of a symbol.
func (m *Image) Lookup(name string) (uint64, bool) {
	for i := range m.tables {
		if address, ok := m.tables[i].lookup(name); ok {
			return address, true
		}
	}
	return 0, false
}

// Places returns the line at an address, and then each line that it was inlined
// into. After an error, the image goes on without its DWARF.
func (m *Image) Places(address uint64) (places []Place, err error) {
	if !m.debugRead {
		m.debugRead = true
		source := m.file
		if m.debugFile != nil {
			source = m.debugFile
		}
		m.debug, err = readDWARF(source, m.Trusted)
	}
	if m.debug != nil {
		if places, err = m.debug.place(address); err != nil {
			m.Close()
		}
	}
	if places == nil && m.goTable != nil {
		places = m.goTable.place(address)
	}
	return places, err
}

// Weight returns about how many bytes of memory the image holds.
func (m *Image) Weight() int {
	weight := m.code.weight() + 64*(len(m.file.sections)+len(m.file.segments)) + len(m.file.names)
	for i := range m.tables {
		weight += m.tables[i].weight()
	}
	if m.goTable != nil {
		weight += m.goTable.size
	}
	if m.debug != nil {
		weight += m.debug.memory.size + m.debug.parsed + 24*len(m.debug.spans)
	}
	return weight
}

// Close releases the memory that the garbage collector does not know of.
func (m *Image) Close() {
	if m.debug != nil {
		m.debug.memory.free()
		m.debug = nil
	}
}
