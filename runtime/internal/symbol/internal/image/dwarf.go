package image

import (
	"bufio"
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

// mostDWARF bounds the debug sections of one file, once they are decompressed.
const mostDWARF = 512 << 20

// Place is a line of source, in Function if that was inlined.
type Place struct {
	Function string
	File     string
	Line     int
}

// debugInfo is a file's DWARF. A compilation unit is parsed when an address in it is first asked for.
type debugInfo struct {
	memory arena
	data   *dwarf.Data
	spans  []unitSpan
	parsed int // bytes held by parsed units
}

type unitSpan struct {
	start, end uint64
	unit       *unit
}

// readDWARF returns nil if the file has none.
func readDWARF(f *elfFile, trusted bool) (_ *debugInfo, err error) {
	if f.section(".debug_info") == nil {
		return nil, nil
	}
	d := &debugInfo{memory: arena{trusted: trusted}}
	sections, err := d.readSections(f)
	if err == nil {
		err = d.memory.guard(func() error { return d.index(sections) })
	}
	if err != nil {
		d.memory.free()
		return nil, err
	}
	return d, nil
}

func (d *debugInfo) readSections(f *elfFile) (_ map[string][]byte, err error) {
	trusted := d.memory.trusted
	var whole []byte
	if file, ok := f.reader.(*os.File); ok && trusted {
		whole, _ = d.memory.mapFile(file.Fd(), int(f.size))
	}
	sections := map[string][]byte{}
	var group errgroup.Group
	defer func() { err = cmp.Or(group.Wait(), err) }()
	for _, name := range []string{"info", "abbrev", "line", "ranges", "str", "addr", "line_str", "str_offsets", "rnglists"} {
		s := f.section(".debug_" + name)
		if s == nil {
			continue
		}
		if !f.holds(s.Off, s.Size) {
			return nil, errors.New("it has a section past its end")
		}
		if whole != nil && elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED == 0 {
			sections[name] = whole[s.Off:][:s.Size]
			continue
		}
		header, source, err := f.openSection(s)
		if err != nil {
			return nil, err
		}
		if !trusted && header.Size > uint64(mostDWARF-d.memory.size) {
			return nil, fmt.Errorf("it is larger than %d MiB", mostDWARF>>20)
		}
		data, err := d.memory.allocate(int(header.Size))
		if err != nil {
			return nil, err
		}
		sections[name] = data
		group.Go(func() error { return decompress(data, source, elf.CompressionType(header.Type)) })
	}
	return sections, nil
}

// openSection returns the compression (0 for none) and true size of a section, and its data.
func (f *elfFile) openSection(s *elf.Section64) (elf.Chdr64, io.Reader, error) {
	if elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED == 0 {
		return elf.Chdr64{Size: s.Size}, io.NewSectionReader(f.reader, int64(s.Off), int64(s.Size)), nil
	}
	headers, err := readRecords(f, s.Off, 1, func(h elf.Chdr32) elf.Chdr64 { return elf.Chdr64{Type: h.Type, Size: uint64(h.Size)} })
	if err != nil {
		return elf.Chdr64{}, nil, err
	}
	headerSize := uint64(12)
	if f.wide {
		headerSize = 24
	}
	return headers[0], io.NewSectionReader(f.reader, int64(s.Off+headerSize), int64(min(s.Size, mostDWARF))), nil
}

func decompress(dst []byte, source io.Reader, compression elf.CompressionType) (err error) {
	switch compression {
	case 0:
	case elf.COMPRESS_ZLIB:
		if source, err = zlib.NewReader(bufio.NewReaderSize(source, 64<<10)); err != nil {
			return err
		}
	case elf.COMPRESS_ZSTD:
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(32<<20))
		if err != nil {
			return err
		}
		defer decoder.Close()
		source = decoder
	default:
		return fmt.Errorf("it has compression %d", compression)
	}
	_, err = io.ReadFull(source, dst)
	return err
}

// index finds the addresses of each compilation unit.
func (d *debugInfo) index(s map[string][]byte) (err error) {
	if d.data, err = dwarf.New(s["abbrev"], nil, nil, s["info"], s["line"], nil, s["ranges"], s["str"]); err != nil {
		return err
	}
	for name, data := range s {
		if err := d.data.AddSection(".debug_"+name, data); err != nil {
			return err
		}
	}
	for reader := d.data.Reader(); ; reader.SkipChildren() {
		entry, err := reader.Next()
		if err != nil {
			return err
		} else if entry == nil {
			break
		}
		ranges, _ := d.data.Ranges(entry)
		u := &unit{offset: entry.Offset}
		for _, r := range ranges {
			if r[0] != 0 { // the linker leaves code that it has dropped at 0
				d.spans = append(d.spans, unitSpan{r[0], r[1], u})
			}
		}
	}
	slices.SortFunc(d.spans, func(a, b unitSpan) int { return cmp.Compare(a.start, b.start) })
	return nil
}

// place returns the line at an address, and then each line that it was inlined into.
func (d *debugInfo) place(address uint64) (places []Place, err error) {
	const overlaps = 8
	end := sort.Search(len(d.spans), func(i int) bool { return d.spans[i].start > address })
	for _, span := range slices.Backward(d.spans[max(end-overlaps, 0):end]) {
		if address < span.end {
			err = d.memory.guard(func() error {
				if err := d.parse(span.unit); err != nil {
					return err
				}
				places = d.placeIn(span.unit, address)
				return nil
			})
			break
		}
	}
	return places, err
}
