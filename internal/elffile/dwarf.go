package elffile

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"fmt"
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
}

// debugInfo is the DWARF, and what has been parsed of it. A compilation unit is parsed when an address in it is first asked for.
type debugInfo struct {
	memory *arena
	data   *dwarf.Data
	// whole adds the shared file, which lines can do without.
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
	if d.data, _, err = d.memory.readDWARF(source.headers); err != nil {
		f.dropDWARF(err)
	}
	return f.dwarf, err
}

func (f *File) addShared(d *debugInfo, source *debugFile) (DWARF, error) {
	whole := DWARF{Data: d.data}
	shared, err := f.findSharedFile(source)
	if shared != nil {
		whole.Shared, whole.SharedStrings, err = d.memory.readDWARF(shared.headers)
	}
	return whole, err
}

// readDWARF gives no data for a file that has only strings.
func (a *arena) readDWARF(h *headers) (data *dwarf.Data, strings []byte, err error) {
	s, err := a.readSections(h)
	if err != nil || !h.hasDWARF() {
		return nil, s["str"], err
	}
	err = a.guard(func() (err error) {
		data, err = dwarf.New(s["abbrev"], nil, nil, s["info"], s["line"], nil, s["ranges"], s["str"])
		for name, content := range s {
			if err == nil {
				err = data.AddSection(".debug_"+name, content)
			}
		}
		return err
	})
	return data, s["str"], err
}
