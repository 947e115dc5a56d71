package symbol

import (
	"errors"
	"time"

	"github.com/ktrace/ktrace/internal/elffile"
	"github.com/ktrace/ktrace/internal/proc"
)

// tables is what has been read of a file.
type tables struct {
	image   *elffile.File
	failed  bool
	buildID string
	// described outlives the image, so that large files used in turn are not read over and over.
	described map[uint64]*description
	code      codeFacts
	// spent is the time that the file has taken so far, and evictions how often it made room while it was large.
	spent     time.Duration
	evictions int
}

// A file that has taken this long loses its lines, and after twice as long its names.
const maxReadingTime = 30 * time.Second

// affordsLines is false for a file whose DWARF is slow, or takes turns in memory with another's.
func (t *tables) affordsLines() bool { return t.spent < maxReadingTime && t.evictions < 2 }

func (f *file) memoryUse() int {
	if f.image == nil {
		return 0
	}
	return f.image.MemoryUse() + f.code.memoryUse()
}

func (f *file) unload() {
	if f.memoryUse() > maxCache/4 {
		f.evictions++
	}
	if f.image != nil {
		f.image.Close()
	}
	f.image, f.code = nil, codeFacts{}
}

// image returns nil if the file cannot be read, and says why once.
func (c *tableCache) image(f *file) *elffile.File {
	if f.image != nil || f.failed {
		return f.image
	}
	start := time.Now()
	image, err := c.load(f)
	f.spent += time.Since(start)
	if err != nil {
		f.failed = !errors.Is(err, errGone)
		if !f.isMemory() {
			c.warner.warnf("addresses in %q have no names: %v", f.path, err)
		}
		return nil
	}
	f.image, f.buildID = image, image.BuildID
	c.touch(f)
	return image
}

var errGone = errors.New("it was deleted or out of reach before ktrace could open it")

func (c *tableCache) load(f *file) (*elffile.File, error) {
	if f.spent > 2*maxReadingTime {
		return nil, errors.New("reading it takes too long")
	}
	image, err := f.open(c.options.DebugDirs)
	if err != nil {
		return nil, err
	}
	if err := image.IndexSymbols(); err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}

func (f *file) open(debugDirs []string) (*elffile.File, error) {
	if f.path == proc.PathVDSO {
		vdso, err := proc.ReadVDSO()
		if err != nil {
			return nil, err
		}
		return elffile.Open(vdso, vdso.Size(), elffile.Options{})
	}
	s := f.source.Load()
	if s == nil {
		return nil, errGone
	} else if !s.Unchanged() {
		return nil, errors.New("it was overwritten after it ran")
	}
	return elffile.Open(s.Reader(), s.Size, elffile.Options{Path: f.path, Root: s.root, DebugDirs: debugDirs})
}

// describe says what is at an offset in a file.
func (c *tableCache) describe(f *file, offset uint64) *description {
	if d := f.described[offset]; d != nil {
		return d
	}
	d := &description{}
	m := c.image(f)
	if m == nil {
		return d
	}
	if address, ok := m.Address(offset); ok {
		if s, ok := m.Symbol(address); ok {
			d.symbol, d.offset = c.spell(s.Name), address-s.Start
		}
		if c.options.DebugInfo {
			d.places = c.places(f, address)
		}
	}
	if f.described == nil || len(f.described) >= maxDescriptions {
		f.described = map[uint64]*description{}
	}
	f.described[offset] = d
	c.touch(f)
	return d
}

func (c *tableCache) places(f *file, address uint64) []elffile.Place {
	if !f.affordsLines() {
		f.image.DropDWARF()
		c.warner.warnf("further addresses in %q have no lines: its debug info takes too much time or memory", f.path)
		return nil
	}
	start := time.Now()
	places, err := f.image.Places(address)
	if f.spent += time.Since(start); err != nil {
		c.warner.warnf("addresses in %q have no lines: cannot use its debug info: %v", f.path, err)
	}
	for i := range places {
		places[i].Function = c.spell(places[i].Function)
	}
	return places
}

func (c *tableCache) spell(name string) string {
	if c.options.Demangle {
		return demangled(name)
	}
	return name
}
