package binary

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"strings"
)

// ErrNoDWARF says that neither a file nor a debug file of its own has debug information.
var ErrNoDWARF = errors.New("it has no debug information")

const debugDir = "/usr/lib/debug"

func hasDWARF(file *elf.File) bool {
	return file.Section(".debug_info") != nil || file.Section(".zdebug_info") != nil
}

func (f *File) readDWARF() (data *dwarf.Data, err error) {
	defer guard("debug information", &err)
	file := f.elf
	if !hasDWARF(file) {
		if file = f.debug(); file == nil || !hasDWARF(file) {
			return nil, ErrNoDWARF
		}
	}
	if data, err = file.DWARF(); err != nil {
		return nil, fmt.Errorf("its debug information is damaged: %w", err)
	}
	return data, nil
}

// findDebugFile looks where gdb does, and takes only a file that was made from this one.
func (f *File) findDebugFile() *elf.File {
	id := buildID(f.elf)
	var candidates []string
	if len(id) > 2 {
		byID := filepath.Join(debugDir, ".build-id", id[:2], id[2:]+".debug")
		candidates = append(candidates, f.root+byID, byID)
	}
	name, checksum := debugLink(f.elf)
	if name != "" {
		dir, _ := filepath.Abs(filepath.Dir(f.Path)) // without a working folder there is nothing to find
		candidates = append(candidates, filepath.Join(dir, name), filepath.Join(dir, ".debug", name),
			filepath.Join(f.root, debugDir, strings.TrimPrefix(dir, f.root), name))
	}
	for _, path := range candidates {
		content, err := openRegular(path)
		if err != nil {
			continue
		}
		file, err := parse(content)
		if err == nil && buildID(file) == id && (id != "" || checksumOf(content) == checksum) &&
			(hasDWARF(file) || file.SectionByType(elf.SHT_SYMTAB) != nil) {
			return file
		}
	}
	return nil
}

func checksumOf(content io.Reader) uint32 {
	sum := crc32.NewIEEE()
	_, _ = io.CopyN(sum, content, largestSection) // a short read gives a sum that does not match
	return sum.Sum32()
}

func sectionData(file *elf.File, name string) ([]byte, error) {
	const largestNotes = 64 << 20
	section := file.Section(name)
	if section == nil {
		return nil, nil
	}
	if section.Size > largestNotes {
		return nil, fmt.Errorf("%s claims %d bytes", name, section.Size)
	}
	return section.Data()
}

func debugLink(file *elf.File) (name string, checksum uint32) {
	data, err := sectionData(file, ".gnu_debuglink")
	if err != nil || len(data) < 8 {
		return "", 0
	}
	text, _, _ := bytes.Cut(data, []byte{0})
	return filepath.Base(string(text)), binary.LittleEndian.Uint32(data[len(data)-4:])
}

func buildID(file *elf.File) string {
	data, _ := sectionData(file, ".note.gnu.build-id") // a damaged id is no id
	if notes, err := parseNotes(data); err == nil && len(notes) > 0 {
		return hex.EncodeToString(notes[0].body)
	}
	return ""
}

type note struct {
	owner string
	kind  uint32
	body  []byte
}

func parseNotes(data []byte) (notes []note, err error) {
	const headerSize = 12
	padded := func(size uint64) uint64 { return (size + 3) &^ 3 }
	for len(data) >= headerSize {
		ownerSize, bodySize := uint64(binary.LittleEndian.Uint32(data)), uint64(binary.LittleEndian.Uint32(data[4:]))
		bodyStart := headerSize + padded(ownerSize)
		if bodyStart+bodySize > uint64(len(data)) {
			return nil, errors.New("a note is longer than its section")
		}
		owner := strings.TrimRight(string(data[headerSize:][:ownerSize]), "\x00")
		notes = append(notes, note{owner, binary.LittleEndian.Uint32(data[8:]), data[bodyStart:][:bodySize]})
		data = data[min(bodyStart+padded(bodySize), uint64(len(data))):]
	}
	return notes, nil
}
