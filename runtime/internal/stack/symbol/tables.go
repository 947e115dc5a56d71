package symbol

import (
	"errors"
	"time"

	"github.com/ktrace/ktrace/internal/binary/debuginfod"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// tables is what has been read of a file.
type tables struct {
	image    *elffile.File
	download *debuginfod.Download // of its debug file, while that is on its way
	failed   bool
	buildID  string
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
	options := elffile.Options{DebugDirs: c.options.DebugDirs}
	if c.options.Servers != nil {
		options.Fetch = func(buildID string) *proc.File { return c.fetch(f, buildID) }
	}
	image, err := f.open(options)
	if err != nil {
		return nil, err
	}
	if err := image.IndexSymbols(); err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}

func (f *file) open(options elffile.Options) (*elffile.File, error) {
	code := f.asCode()
	if code.File == nil && f.path != proc.PathVDSO {
		return nil, errGone
	} else if code.File != nil && !code.File.Unchanged() {
		return nil, errors.New("it was overwritten after it ran")
	}
	return code.Open(options)
}

// await waits for a debug file for as long as that costs no events, and reports whether it has arrived or failed.
func (c *tableCache) await(download *debuginfod.Download) bool {
	const recheck = 2 * time.Millisecond
	for {
		select {
		case <-download.Done:
			return true
		default:
			if c.hurry.Load() {
				return false
			}
			time.Sleep(recheck)
		}
	}
}

// fetch returns nil for a debug file that is still on its way. Until it comes the file has only its own names.
func (c *tableCache) fetch(f *file, buildID string) *proc.File {
	start := time.Now()
	download := c.options.Servers.Fetch(buildID, f.path)
	arrived := c.await(download)
	f.spent -= time.Since(start) // the download has limits of its own
	if !arrived {
		f.download = download
		return nil
	}
	return download.Open()
}

// describe says what is at an offset in a file.
func (c *tableCache) describe(f *file, offset uint64) *description {
	if f.download != nil && c.await(f.download) {
		f.download, f.described = nil, nil
		c.evict(f)
	}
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
		} else if s, ok := m.UnnamedFunction(address); ok {
			d.function = offset - (address - s.Start)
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
