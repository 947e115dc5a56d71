package elffile

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/cursor"
)

// Marker is one place of a USDT probe.
type Marker struct {
	Provider, Name     string
	Address, Semaphore uint64
	Operands           []string
}

// Markers returns the file's USDT probes.
func (f *File) Markers() (markers []Marker, err error) {
	const maxNotes = 64 << 20
	notes := f.headers.section(".note.stapsdt")
	if notes == nil {
		return nil, nil
	}
	var base uint64
	if section := f.headers.section(".stapsdt.base"); section != nil {
		base = section.Addr
	}
	data, err := f.headers.read(notes.Off, notes.Size, maxNotes)
	if err == nil {
		markers, err = parseMarkers(data, base, f.headers.wordSize())
	}
	if err != nil {
		return nil, fmt.Errorf("its USDT notes are damaged: %w", err)
	}
	return markers, nil
}

// parseMarkers reads the notes. Each says where the section .stapsdt.base was
// when it was written; if that has moved to base since, so has the probe.
func parseMarkers(data []byte, base uint64, wordSize int) (markers []Marker, err error) {
	const noteKind = 3
	addressesSize := 3 * wordSize
	notes, err := parseNotes(data)
	for _, note := range notes {
		if note.owner != "stapsdt" || note.kind != noteKind {
			continue
		}
		texts := strings.Split(string(note.body[min(addressesSize, len(note.body)):]), "\x00")
		if len(texts) < 4 {
			return nil, errors.New("a note is cut short")
		}
		word := func(i int) uint64 { return (&cursor.Cursor{Data: note.body, At: i * wordSize}).Fixed(wordSize) }
		marker := Marker{texts[0], texts[1], word(0), word(2), splitOperands(texts[2])}
		if base != 0 && word(1) != 0 {
			marker.Address += base - word(1)
			if marker.Semaphore != 0 {
				marker.Semaphore += base - word(1)
			}
		}
		markers = append(markers, marker)
	}
	return markers, err
}

// splitOperands cuts at spaces, except those inside an operand such as 8@[sp, 16].
func splitOperands(text string) (operands []string) {
	for _, word := range strings.Fields(text) {
		if last := len(operands) - 1; last >= 0 && strings.Count(operands[last], "[") > strings.Count(operands[last], "]") {
			operands[last] += word
		} else {
			operands = append(operands, word)
		}
	}
	return operands
}

// SharesPageWithRelro reports whether writable data is in a page of the file that is also mapped as RELRO, as lld lays it out.
func (f *File) SharesPageWithRelro(address uint64) bool {
	page := uint64(os.Getpagesize())
	own := f.headers.segment(address, elf.PF_W)
	return own != nil && slices.ContainsFunc(f.headers.segments, func(p elf.Prog64) bool {
		writable := elf.ProgType(p.Type) == elf.PT_LOAD && elf.ProgFlag(p.Flags)&elf.PF_W != 0
		return writable && p.Vaddr < own.Vaddr && (p.Off+p.Filesz-1)/page >= (own.Off+address-own.Vaddr)/page
	})
}
