package elffile

import (
	"debug/elf"
	"encoding/hex"
	"errors"
	"strings"
)

type note struct {
	owner string
	kind  uint32
	body  []byte
}

// parseNotes returns the notes before any damage too.
func parseNotes(data []byte) (notes []note, err error) {
	const headerSize = 12
	padded := func(size uint64) uint64 { return (size + 3) &^ 3 }
	for len(data) >= headerSize {
		ownerSize, bodySize := uint64(le.Uint32(data)), uint64(le.Uint32(data[4:]))
		bodyStart := headerSize + padded(ownerSize)
		if bodyStart+bodySize > uint64(len(data)) {
			return notes, errors.New("a note is longer than its section")
		}
		owner := strings.TrimRight(string(data[headerSize:][:ownerSize]), "\x00")
		notes = append(notes, note{owner, le.Uint32(data[8:]), data[bodyStart:][:bodySize]})
		data = data[min(bodyStart+padded(bodySize), uint64(len(data))):]
	}
	return notes, nil
}

// BuildID returns the GNU build id among ELF notes, such as /sys/kernel/notes, in hex, or "".
func BuildID(data []byte) string {
	const kindBuildID = 3
	notes, _ := parseNotes(data) // a damaged id is no id
	for _, note := range notes {
		if note.kind == kindBuildID && note.owner == "GNU" {
			return hex.EncodeToString(note.body)
		}
	}
	return ""
}

func (h *headers) buildID() string {
	if id := BuildID(h.content(".note.gnu.build-id", maxNote)); id != "" {
		return id
	}
	for _, p := range h.segments {
		if elf.ProgType(p.Type) == elf.PT_NOTE {
			notes, _ := h.read(p.Off, p.Filesz, maxNote)
			if id := BuildID(notes); id != "" {
				return id
			}
		}
	}
	return ""
}

// AllowsShadowStack reports whether an x86-64 file is marked as fit for one. The C library turns it on only if all of a program's files are.
func (f *File) AllowsShadowStack() bool {
	const kindProperties, x86Features, shadowStack = 5, 0xc0000002, 2
	notes, _ := parseNotes(f.headers.content(".note.gnu.property", maxNote)) // the loader ignores a damaged one too
	for _, note := range notes {
		for rest := note.body; note.kind == kindProperties && len(rest) >= 12; {
			if le.Uint32(rest) == x86Features {
				return le.Uint32(rest[8:])&shadowStack != 0
			}
			rest = rest[min(8+(uint64(le.Uint32(rest[4:]))+7)&^7, uint64(len(rest))):]
		}
	}
	return len(f.headers.sections) == 0
}
