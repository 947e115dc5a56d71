package cc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"strings"
)

// stripDWARF empties an object's DWARF sections. BTF comes only together with
// DWARF, which is most of the file, and llvm-strip is not installed with clang.
// The sections keep their numbers, so nothing that refers to them changes.
func stripDWARF(object []byte) ([]byte, error) {
	file, err := elf.NewFile(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	if file.Class != elf.ELFCLASS64 || file.Machine != elf.EM_BPF {
		return nil, errors.New("it is not BPF")
	}
	var header elf.Header64
	headerSize, err := binary.Decode(object, file.ByteOrder, &header)
	if err != nil {
		return nil, err
	}
	sections := make([]elf.Section64, len(file.Sections))
	if _, err := binary.Decode(object[min(header.Shoff, uint64(len(object))):], file.ByteOrder, sections); err != nil {
		return nil, err
	}

	stripped := make([]byte, headerSize, len(object))
	for i, section := range file.Sections {
		if section.Type == elf.SHT_NULL {
			continue
		}
		sections[i].Off = uint64(len(stripped))
		if strings.HasPrefix(strings.TrimPrefix(section.Name, ".rel"), ".debug_") {
			sections[i].Size = 0
		} else if section.Type != elf.SHT_NOBITS {
			data, err := section.Data()
			if err != nil {
				return nil, err
			}
			stripped = append(stripped, data...)
			stripped = append(stripped, make([]byte, -len(data)&7)...)
		}
	}
	header.Shoff = uint64(len(stripped))
	if _, err := binary.Encode(stripped, file.ByteOrder, header); err != nil {
		return nil, err
	}
	return binary.Append(stripped, file.ByteOrder, sections)
}
