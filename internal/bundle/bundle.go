// Package bundle carries an object at the end of an executable, where the
// kernel's loader does not look. So a standalone tracer is made by copying,
// with no linker or Go toolchain.
//
// The file ends with the object, its SHA-256, its length and a magic string.
package bundle

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
)

const magic = "\x00ktrace bundle\x00\x01"

type trailer struct {
	Sum    [sha256.Size]byte
	Length uint64
	Magic  [len(magic)]byte
}

// Write writes the executable with the object after it.
func Write(w io.Writer, executable io.Reader, object []byte) error {
	if _, err := io.Copy(w, io.MultiReader(executable, bytes.NewReader(object))); err != nil {
		return err
	}
	end := trailer{Sum: sha256.Sum256(object), Length: uint64(len(object))}
	copy(end.Magic[:], magic)
	return binary.Write(w, binary.LittleEndian, end)
}

// Read returns the object at the end of an executable of this size, or nil if there is none.
func Read(executable io.ReaderAt, size int64) ([]byte, error) {
	var end trailer
	room := size - int64(binary.Size(end))
	if room < 0 {
		return nil, nil
	}
	if err := binary.Read(io.NewSectionReader(executable, room, size-room), binary.LittleEndian, &end); err != nil {
		return nil, err
	}
	if string(end.Magic[:]) != magic {
		return nil, nil
	}
	damaged := errors.New("the script in this executable is damaged: copy or build it again")
	if end.Length > uint64(room) {
		return nil, damaged
	}
	object := make([]byte, end.Length)
	if _, err := executable.ReadAt(object, room-int64(end.Length)); err != nil {
		return nil, err
	}
	if sha256.Sum256(object) != end.Sum {
		return nil, damaged
	}
	return object, nil
}
