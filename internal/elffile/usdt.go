package elffile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ktrace/ktrace/internal/cursor"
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
