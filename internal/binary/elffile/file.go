// Package elffile reads a program's file: its symbols, notes, debug information
// and code. Compiler and runtime both use it.
//
// The file belongs to a traced process, and ktrace runs as root, so nothing in
// it is trusted. Every size is checked against a limit before memory is
// allocated, which debug/elf does not do, and DWARF is parsed under a watchdog.
// Each table is read when it is first needed. Addresses are those that the linker gave.
package elffile

import (
	"debug/elf"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// ErrNotELF is the error for a file of another kind, such as a JIT's cache.
var ErrNotELF = errors.New("it is not an ELF file")

// Options say where a file is from, which is where its debug files are looked for.
type Options struct {
	// Path is the file's name inside Root. Without it no debug file is used.
	Path string
	// Root is the file's container, if it has one. It must stay open while the File is in use.
	Root *proc.Root
	// DebugDirs are searched before /usr/lib/debug. A relative one counts from the
	// file's folder, and then from the working folder.
	DebugDirs []string
	// Fetch, if set, is asked for the debug file of a build id that no folder has. It may return nil.
	Fetch func(buildID string) *proc.File
	// Trusted lifts the limits on DWARF, and maps it in place of reading it.
	Trusted bool
}

// File is an ELF file, together with its separate debug file. It is safe for concurrent use.
type File struct {
	// BuildID is in hex, or empty.
	BuildID string

	headers *headers
	options Options

	debugFile    func() *debugFile
	symbolTables func() ([]symbolTable, error)
	goTable      func() *goTable
	goVersion    func() int
	unwindIndex  func() unwindIndex
	imports      func() importTable
	pointers     func() []pointer
	frameEntries func() []cfi.Entry
	// tableBytes is about how much memory those hold.
	tableBytes atomic.Int64

	// mu guards the rest.
	mu       sync.Mutex
	dwarf    *debugInfo
	dwarfErr error

	openMu sync.Mutex
	opened []*proc.File
}

// OpenPath is Open for a file by itself, with no debug file. Close closes it.
func OpenPath(path string) (*File, error) {
	file, err := proc.Open(path)
	if err != nil {
		return nil, err
	}
	f, err := Open(file.Reader(), file.Size, Options{})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.opened = append(f.opened, file)
	return f, nil
}

// Open reads a file's headers. The reader must stay open while the File is in use.
func Open(reader io.ReaderAt, size int64, options Options) (*File, error) {
	h, err := readHeaders(reader, size)
	if err != nil {
		return nil, err
	}
	f := &File{BuildID: h.buildID(), headers: h, options: options}
	f.debugFile = sync.OnceValue(f.findDebugFile)
	f.symbolTables = sync.OnceValues(f.readSymbolTables)
	f.goTable, f.goVersion = sync.OnceValue(f.readGoTable), sync.OnceValue(f.readGoVersion)
	f.unwindIndex = sync.OnceValue(f.readUnwindIndex)
	f.imports, f.pointers = sync.OnceValue(f.readImports), sync.OnceValue(f.readPointers)
	f.frameEntries = sync.OnceValue(f.readFrameEntries)
	f.hold(64*(len(h.sections)+len(h.segments)) + len(h.names))
	return f, nil
}

func (f *File) hold(bytes int) { f.tableBytes.Add(int64(bytes)) }

// Machine returns the CPU that the file is for.
func (f *File) Machine() elf.Machine { return f.headers.machine }

// WordSize returns the size of a pointer.
func (f *File) WordSize() int { return f.headers.wordSize() }

// Entry returns the address where a process starts, which nothing calls.
func (f *File) Entry() uint64 { return f.headers.entry }

// Fixed reports whether the file is always loaded at the addresses it was linked for.
func (f *File) Fixed() bool { return f.headers.kind == elf.ET_EXEC }

// Address returns the address of what lies at an offset in the file.
func (f *File) Address(offset uint64) (uint64, bool) {
	for _, p := range f.headers.segments {
		if elf.ProgType(p.Type) == elf.PT_LOAD && offset-p.Off < p.Filesz {
			return p.Vaddr + offset - p.Off, true
		}
	}
	return 0, false
}

// Offset is the inverse of Address, for a segment that has the given flags.
func (f *File) Offset(address uint64, flags elf.ProgFlag) (uint64, bool) {
	if p := f.headers.segment(address, flags); p != nil {
		return p.Off + address - p.Vaddr, true
	}
	return 0, false
}

// Read returns up to size of the bytes that are loaded at an address.
func (f *File) Read(address, size uint64) []byte { return f.headers.bytesAt(address, size) }

// Size returns the file's length.
func (f *File) Size() uint64 { return f.headers.size }

// Libraries returns the names of the libraries that the file needs.
func (f *File) Libraries() []string { return f.dynamicTexts(elf.DT_NEEDED) }

// LibraryFolders returns the folders that the file names for its libraries, given the one that it is in.
func (f *File) LibraryFolders(origin string) []string {
	list := strings.Join(f.dynamicTexts(elf.DT_RUNPATH, elf.DT_RPATH), ":")
	return filepath.SplitList(strings.NewReplacer("$ORIGIN", origin, "${ORIGIN}", origin).Replace(list))
}

func (f *File) dynamicTexts(tags ...elf.DynTag) (found []string) {
	const maxTexts = 1024
	h := f.headers
	entries, texts, _ := h.linkedTable(elf.SHT_DYNAMIC) // a damaged table names none
	// The few names lie among those of all the symbols, which can take megabytes.
	for size := 2 * h.wordSize(); len(entries) >= size && len(found) < maxTexts; entries = entries[size:] {
		if offset := uint64(le.Uint32(entries[size/2:])); slices.Contains(tags, elf.DynTag(le.Uint32(entries))) && offset < texts.Size {
			if text, err := h.read(texts.Off+offset, min(texts.Size-offset, longestName), longestName); err == nil {
				found = append(found, string(cString(text, 0)))
			}
		}
	}
	return found
}

// MemoryUse returns about how many bytes the tables take that have been read.
func (f *File) MemoryUse() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	bytes := int(f.tableBytes.Load())
	if d := f.dwarf; d != nil {
		bytes += d.memory.size + d.parsed + 24*len(d.spans)
	}
	return bytes
}

// Close releases the DWARF and the debug files at once. Without it the garbage collector does.
func (f *File) Close() {
	f.DropDWARF()
	f.openMu.Lock()
	defer f.openMu.Unlock()
	for _, file := range f.opened {
		file.Close()
	}
	f.opened = nil
}

// Section returns where a section lies once the file is loaded, or zeros.
func (f *File) Section(name string) (address, size uint64) {
	for _, s := range f.headers.sections {
		if string(cString(f.headers.names, s.Name)) == name {
			return s.Addr, s.Size
		}
	}
	return 0, 0
}
