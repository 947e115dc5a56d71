package symbol

import (
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/symbol/internal/image"
)

// library holds the tables that have been read, and drops the least recently used when they grow too large.
type library struct {
	options Options
	warner  warner

	mu    sync.Mutex
	books map[book]*loan
	total int
	clock uint64
}

// A book is tables that can be read again.
type book interface {
	weight() int
	unload()
}

type loan struct {
	weight int
	used   uint64
}

// mostLibrary is the memory for all tables. The one in use may take more.
const mostLibrary = 256 << 20

// weigh takes note that a book has been used and may have grown.
func (l *library) weigh(b book) {
	if l.books == nil {
		l.books = map[book]*loan{}
	}
	current := l.books[b]
	if current == nil {
		current = &loan{}
		l.books[b] = current
	}
	l.clock++
	weight := b.weight()
	l.total += weight - current.weight
	*current = loan{weight, l.clock}
	for l.total > mostLibrary && len(l.books) > 1 {
		oldest := b
		for other, loan := range l.books {
			if loan.used < l.books[oldest].used {
				oldest = other
			}
		}
		l.drop(oldest)
	}
}

func (l *library) drop(b book) {
	if loan := l.books[b]; loan != nil {
		l.total -= loan.weight
		delete(l.books, b)
		b.unload()
	}
}

// tables is what has been read of a file.
type tables struct {
	image     *image.Image
	debugFile *source
	failed    bool
	buildID   string
	// described outlives the image, so that large files used in turn are not read over and over.
	described map[uint64]*description
	code      codeFacts
	// spent is the time that the file has taken so far, and evictions how often it made room while it was large.
	spent     time.Duration
	evictions int
}

// A file that has taken this long loses its lines, and after twice as long its names.
const mostReadingTime = 30 * time.Second

// affordsLines is false for a file whose DWARF is slow, or takes turns in memory with another's.
func (t *tables) affordsLines() bool { return t.spent < mostReadingTime && t.evictions < 2 }

func (f *file) weight() int {
	if f.image == nil {
		return 0
	}
	return f.image.Weight() + f.code.weight()
}

func (f *file) unload() {
	if f.weight() > mostLibrary/4 {
		f.evictions++
	}
	if f.image != nil {
		f.image.Close()
	}
	if f.debugFile != nil {
		f.debugFile.close()
	}
	f.image, f.debugFile, f.code = nil, nil, codeFacts{}
}

// image returns nil if the file cannot be read, and says why once.
func (l *library) image(f *file) *image.Image {
	if f.image != nil || f.failed {
		return f.image
	}
	start := time.Now()
	err := l.load(f)
	if f.spent += time.Since(start); err == nil {
		f.buildID = f.image.BuildID
		l.weigh(f)
	} else if f.failed = !errors.Is(err, errGone); !f.isMemory() {
		l.warner.warnf("addresses in %q have no names: %v", f.path, err)
	}
	return f.image
}

var errGone = errors.New("it was deleted or out of reach before ktrace could open it")

func (l *library) load(f *file) error {
	if f.spent > 2*mostReadingTime {
		return errors.New("reading it takes too long")
	}
	if f.path == pathVDSO {
		vdso, err := readVDSO()
		if err == nil {
			f.image, err = image.Open(vdso, vdso.Size())
		}
		return err
	}
	s := f.source.Load()
	if s == nil {
		return errGone
	} else if !s.unchanged() {
		return errors.New("it was overwritten after it ran")
	}
	m, err := image.Open(s.reader(), s.size)
	if err != nil {
		return err
	}
	if f.image = m; !m.HasDWARF() {
		f.debugFile = l.attachDebugFile(m, f.path, s.root)
	}
	return nil
}

// attachDebugFile looks where GDB does, on the host and in the container.
func (l *library) attachDebugFile(m *image.Image, path string, container *os.File) *source {
	var candidates []string
	dirs := l.options.debugDirs()
	for _, dir := range dirs {
		if len(m.BuildID) >= 4 {
			candidates = append(candidates, filepath.Join(dir, buildIDPath(m.BuildID)))
		}
	}
	link, checksum := m.DebugLink()
	if folder := filepath.Dir(path); link != "" && !strings.Contains(link, "/") {
		candidates = append(candidates, filepath.Join(folder, link), filepath.Join(folder, ".debug", link))
		for _, dir := range dirs {
			candidates = append(candidates, filepath.Join(dir, folder, link), filepath.Join(dir, link))
		}
	}
	for _, root := range slices.Compact([]*os.File{nil, container}) {
		for _, candidate := range candidates {
			s, err := patiently(openTime, func() (*source, error) { return openIn(root, candidate), nil })
			if err != nil {
				return nil
			} else if s == nil {
				continue
			}
			if candidate != path && (m.BuildID != "" || s.hasChecksum(checksum)) && m.Attach(s.reader(), s.size) == nil {
				return s
			}
			s.close()
		}
	}
	return nil
}

func (s *source) hasChecksum(want uint32) bool {
	const largest = 1 << 30
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(s.reader(), 0, min(s.size, largest)))
	return err == nil && sum.Sum32() == want
}

// reader guards against a file system that a user's own program serves.
func (s *source) reader() io.ReaderAt {
	fuse, err := patiently(openTime, func() (bool, error) {
		var system unix.Statfs_t
		err := unix.Fstatfs(int(s.Fd()), &system)
		return system.Type == unix.FUSE_SUPER_MAGIC, err
	})
	if fuse || err != nil {
		return newImpatientReader(s.File)
	}
	return s.File
}

// describe says what is at an offset in a file.
func (l *library) describe(f *file, offset uint64) *description {
	if d := f.described[offset]; d != nil {
		return d
	}
	d := &description{}
	m := l.image(f)
	if m == nil {
		return d
	}
	if address, ok := m.Address(offset); ok {
		if s, ok := m.Symbol(address); ok {
			d.symbol, d.offset = l.spell(s.Name), address-s.Start
		}
		if l.options.DebugInfo {
			d.places = l.places(f, address)
		}
	}
	if f.described == nil || len(f.described) >= mostDescriptions {
		f.described = map[uint64]*description{}
	}
	f.described[offset] = d
	l.weigh(f)
	return d
}

func (l *library) places(f *file, address uint64) []image.Place {
	if !f.affordsLines() {
		f.image.Close()
		l.warner.warnf("further addresses in %q have no lines: its debug info takes too much time or memory", f.path)
		return nil
	}
	start := time.Now()
	places, err := f.image.Places(address)
	if f.spent += time.Since(start); err != nil {
		l.warner.warnf("addresses in %q have no lines: cannot use its debug info: %v", f.path, err)
	}
	for i := range places {
		places[i].Function = l.spell(places[i].Function)
	}
	return places
}

func (l *library) spell(name string) string {
	if l.options.Demangle {
		return demangled(name)
	}
	return name
}
