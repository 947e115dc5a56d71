package elffile

import (
	"bufio"
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

// maxDWARF bounds the debug sections of one file, once they are decompressed.
const maxDWARF = 512 << 20

var (
	lineSections     = []string{"info", "abbrev", "line", "ranges", "str", "addr", "line_str", "str_offsets", "rnglists"}
	locationSections = []string{"loc", "loclists"}
)

// readSections reads those of the sections that the file has, which in a split file have a suffix.
func (a *arena) readSections(h *headers, names []string, suffix string) (_ map[string][]byte, err error) {
	var whole []byte
	if file, ok := h.reader.(*os.File); ok && a.trusted {
		whole, _ = a.mapFile(file.Fd(), int(h.size))
	}
	sections := map[string][]byte{}
	var group errgroup.Group
	defer func() { err = cmp.Or(group.Wait(), err) }()
	for _, name := range names {
		s := h.dwarfSection(name + suffix)
		if s == nil {
			continue
		}
		if !h.holds(s.Off, s.Size) {
			return nil, errors.New("it has a section past its end")
		}
		header, source, err := h.openSection(s)
		if err != nil {
			return nil, err
		}
		if whole != nil && header.Type == 0 {
			sections[name] = whole[s.Off:][:s.Size]
			continue
		}
		if !a.trusted && header.Size > uint64(maxDWARF-a.size) {
			return nil, fmt.Errorf("it is larger than %d MiB", maxDWARF>>20)
		}
		data, err := a.allocate(int(header.Size))
		if err != nil {
			return nil, err
		}
		sections[name] = data
		group.Go(func() error { return decompress(data, source, elf.CompressionType(header.Type)) })
	}
	return sections, nil
}

// openSection returns the compression (0 for none) and true size of a section, and its data.
func (h *headers) openSection(s *elf.Section64) (elf.Chdr64, io.Reader, error) {
	if bytes.HasPrefix(cString(h.names, s.Name), []byte(".zdebug_")) { // "ZLIB", and the size
		start, err := h.read(s.Off, 12, 12)
		if err != nil {
			return elf.Chdr64{}, nil, err
		}
		header := elf.Chdr64{Type: uint32(elf.COMPRESS_ZLIB), Size: binary.BigEndian.Uint64(start[4:])}
		return header, io.NewSectionReader(h.reader, int64(s.Off)+12, int64(min(s.Size, maxDWARF))), nil
	}
	if elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED == 0 {
		return elf.Chdr64{Size: s.Size}, io.NewSectionReader(h.reader, int64(s.Off), int64(s.Size)), nil
	}
	first, err := readRecords(h, s.Off, 1, func(c elf.Chdr32) elf.Chdr64 { return elf.Chdr64{Type: c.Type, Size: uint64(c.Size)} })
	if err != nil {
		return elf.Chdr64{}, nil, err
	}
	headerSize := 3 * uint64(h.wordSize())
	return first[0], io.NewSectionReader(h.reader, int64(s.Off+headerSize), int64(min(s.Size, maxDWARF))), nil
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
