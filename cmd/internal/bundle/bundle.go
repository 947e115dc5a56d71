// Package bundle carries an object at the end of an executable, where the
// kernel's loader does not look. So a standalone tracer is made by copying,
// with no linker or Go toolchain.
//
// The file ends with the object, its SHA-256 and its length.
package bundle

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
)

// mark lies in the executable's data, and Attach sets its last byte in the copy. So ktrace itself
// never reads its own file, and a tracer that has lost its end does not pass for ktrace.
var mark = []byte("\x00an object follows this executable: \x00")

const selfPath = "/proc/self/exe"

type trailer struct {
	Sum    [sha256.Size]byte
	Length uint64
}

var errDamaged = errors.New("the script at the end of this executable is missing or damaged: copy or build it again, and do not strip it")

// Attached reports whether the running executable was made by Attach.
func Attached() bool { return mark[len(mark)-1] != 0 }

// Self returns the running executable.
func Self() ([]byte, error) {
	executable, err := os.ReadFile(selfPath)
	if err != nil {
		return nil, fmt.Errorf("cannot read ktrace's own executable: %w", err)
	}
	return executable, nil
}

// Sibling returns the executable at a path, if it is this same program built for arch.
func Sibling(path, arch string) ([]byte, error) {
	theirs, err := buildinfo.ReadFile(path)
	if err != nil {
		return nil, err
	}
	own, _ := debug.ReadBuildInfo() // a module always has it
	switch {
	case theirs.Path != own.Path:
		return nil, fmt.Errorf("%s is not ktrace", path)
	case !slices.Contains(theirs.Settings, debug.BuildSetting{Key: "GOARCH", Value: arch}):
		return nil, fmt.Errorf("%s is not for %s", path, arch)
	case theirs.Main.Version != own.Main.Version:
		return nil, fmt.Errorf("%s is version %s, and this ktrace is %s: they must be the same", path, theirs.Main.Version, own.Main.Version)
	}
	return os.ReadFile(path)
}

// IsStatic reports whether an executable runs without a dynamic loader.
func IsStatic(executable []byte) bool {
	file, err := elf.NewFile(bytes.NewReader(executable))
	return err == nil && !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// Attach returns a copy of an executable that holds this package, with the object after it.
func Attach(executable, object []byte) ([]byte, error) {
	if bytes.Count(executable, mark) != 1 {
		return nil, errors.New("this ktrace cannot copy itself, since its executable has been packed or changed")
	}
	file := slices.Concat(executable, object)
	file[bytes.Index(file, mark)+len(mark)-1] = 1
	return binary.Append(file, binary.LittleEndian, trailer{Sum: sha256.Sum256(object), Length: uint64(len(object))})
}

// Own returns the object at the end of the running executable.
func Own() ([]byte, error) {
	file, err := os.Open(selfPath)
	if err != nil {
		return nil, fmt.Errorf("cannot read the script in this executable: %w", err)
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	return read(file, size)
}

func read(executable io.ReaderAt, size int64) ([]byte, error) {
	var end trailer
	room := size - int64(binary.Size(end))
	if room < 0 {
		return nil, errDamaged
	}
	if err := binary.Read(io.NewSectionReader(executable, room, size-room), binary.LittleEndian, &end); err != nil {
		return nil, err
	}
	if end.Length > uint64(room) {
		return nil, errDamaged
	}
	object := make([]byte, end.Length)
	if _, err := executable.ReadAt(object, room-int64(end.Length)); err != nil {
		return nil, err
	}
	if sha256.Sum256(object) != end.Sum {
		return nil, errDamaged
	}
	return object, nil
}
