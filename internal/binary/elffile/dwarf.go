package elffile

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"sync"
)

// ErrNoDWARF says that neither a file nor a debug file of its own has debug information.
var ErrNoDWARF = errors.New("it has no debug information")

// DWARF is a file's debug information.
type DWARF struct {
	Data *dwarf.Data
	// Shared and SharedStrings are from the file that dwz makes of what several programs have in common. They may be nil.
	Shared        *dwarf.Data
	SharedStrings []byte
	// Sections holds the sections behind Data, and the location lists.
	Sections map[string][]byte
	// Split reads the unit that a skeleton stands for.
	Split func(skeleton *dwarf.Entry, id uint64, addresses []byte) (*dwarf.Data, map[string][]byte, error)
}

// debugInfo is the DWARF, and what has been parsed of it. A compilation unit is parsed when an address in it is first asked for.
type debugInfo struct {
	memory   *arena
	sections map[string][]byte
	// data has all units. It is nil until something needs that.
	data *dwarf.Data
	// whole adds the shared file and the locations, which lines can do without.
	whole func() (DWARF, error)

	indexed bool
	spans   []unitSpan
	parsed  int // bytes held by parsed units
}

// WithDWARF calls read under the watchdog, and turns its panic into an error. The
// DWARF, and any bytes taken from it, may be kept, but read only inside such a call.
func (f *File) WithDWARF(read func(DWARF) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	d, err := f.loadDWARF()
	if errors.Is(err, ErrNoDWARF) {
		return err
	}
	var whole DWARF
	if err == nil {
		whole, err = d.whole()
	}
	if err == nil {
		var refusal error
		err = d.memory.guard(func() error {
			refusal = read(whole)
			return nil
		})
		if err == nil {
			return refusal
		}
	}
	return fmt.Errorf("cannot use its debug information: %w", err)
}

// DropDWARF frees the DWARF for good. Names and Go's own lines stay.
func (f *File) DropDWARF() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropDWARF(ErrNoDWARF)
}

func (f *File) dropDWARF(why error) {
	if f.dwarf != nil {
		f.dwarf.memory.free()
	}
	f.dwarf, f.dwarfErr = nil, why
}

func (h *headers) dwarfSection(name string) *elf.Section64 {
	return cmp.Or(h.section(".debug_"+name), h.section(".zdebug_"+name))
}

func (h *headers) hasDWARF() bool { return h.dwarfSection("info") != nil }

func (f *File) loadDWARF() (*debugInfo, error) {
	if f.dwarf != nil || f.dwarfErr != nil {
		return f.dwarf, f.dwarfErr
	}
	source := cmp.Or(f.debugFile(), &debugFile{f.headers, f.options.Path})
	if !source.hasDWARF() {
		f.dwarfErr = ErrNoDWARF
		return nil, f.dwarfErr
	}
	d := &debugInfo{memory: &arena{trusted: f.options.Trusted}}
	d.whole = sync.OnceValues(func() (DWARF, error) { return f.addShared(d, source) })
	runtime.AddCleanup(f, (*arena).free, d.memory)
	f.dwarf = d
	var err error
	if d.sections, err = d.memory.readSections(source.headers, lineSections, ""); err != nil {
		f.dropDWARF(err)
	}
	return f.dwarf, err
}

// parseAll sets data. Call it under the watchdog.
func (d *debugInfo) parseAll() (err error) {
	if d.data == nil {
		d.data, err = parseDWARF(d.sections)
	}
	return err
}

func (f *File) addShared(d *debugInfo, source *debugFile) (whole DWARF, err error) {
	if err := d.memory.guard(d.parseAll); err != nil {
		f.dropDWARF(err)
		return whole, err
	}
	whole = DWARF{Data: d.data, Split: (&splitFiles{file: f, memory: d.memory}).unit}
	if whole.Sections, err = d.memory.readSections(source.headers, locationSections, ""); err != nil {
		return whole, err
	}
	maps.Copy(whole.Sections, d.sections)
	shared, err := f.findSharedFile(source)
	if shared != nil {
		var sections map[string][]byte
		whole.Shared, sections, err = d.memory.readDWARF(shared.headers)
		whole.SharedStrings = sections["str"]
	}
	return whole, err
}

// readDWARF gives no data for a file that has only strings.
func (a *arena) readDWARF(h *headers) (data *dwarf.Data, sections map[string][]byte, err error) {
	if sections, err = a.readSections(h, lineSections, ""); err != nil || !h.hasDWARF() {
		return nil, sections, err
	}
	err = a.guard(func() (err error) {
		data, err = parseDWARF(sections)
		return err
	})
	return data, sections, err
}

func parseDWARF(s map[string][]byte) (*dwarf.Data, error) {
	data, err := dwarf.New(s["abbrev"], nil, nil, s["info"], s["line"], nil, s["ranges"], s["str"])
	for name, content := range s {
		if err == nil {
			err = data.AddSection(".debug_"+name, content)
		}
	}
	return data, err
}

// HasDWARF reports whether the file or its debug file has debug information, which it does not read.
func (f *File) HasDWARF() bool {
	return f.headers.hasDWARF() || f.debugFile() != nil && f.debugFile().hasDWARF()
}
