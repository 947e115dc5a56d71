package binary

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"strings"

	"github.com/ktrace/ktrace/btf/utypes"
)

// ErrNoDWARF says that neither a file nor a debug file of its own has debug information.
var ErrNoDWARF = errors.New("it has no debug information")

const debugDir = "/usr/lib/debug"

// DebugPlaces says where else to look for debug files: under the Root of another mount namespace, and in Dirs.
type DebugPlaces struct {
	Root string
	Dirs []string
}

type debugFile struct {
	*elf.File
	path string
}

func hasDWARF(file *elf.File) bool {
	return file.Section(".debug_info") != nil || file.Section(".zdebug_info") != nil
}

func (f *File) readDWARF() (source utypes.Source, err error) {
	defer guard("debug information", &err)
	file := &debugFile{f.elf, f.Path}
	if !hasDWARF(file.File) {
		if file = f.debug(); file == nil || !hasDWARF(file.File) {
			return source, ErrNoDWARF
		}
	}
	if source.Data, err = file.DWARF(); err == nil {
		err = f.readShared(file, &source)
	}
	if err != nil {
		return source, fmt.Errorf("its debug information is damaged: %w", err)
	}
	return source, nil
}

// readShared adds the file that dwz has moved what several programs have in common to.
func (f *File) readShared(from *debugFile, source *utypes.Source) error {
	link, err := sectionData(from.File, ".gnu_debugaltlink")
	if link == nil || err != nil {
		return err
	}
	name, id, _ := bytes.Cut(link, []byte{0})
	path := filepath.Join(filepath.Dir(from.path), string(name))
	if filepath.IsAbs(string(name)) {
		path = f.places.Root + string(name)
	}
	wanted := hex.EncodeToString(id)
	shared := firstOf(append(f.pathsByID(wanted), path, string(name)), func(file *elf.File, _ io.Reader) bool { return buildID(file) == wanted })
	if shared == nil {
		return fmt.Errorf("a part of it is in %q, which is missing", name)
	}
	if section := shared.Section(".debug_str"); section != nil {
		if source.SharedStrings, err = section.Data(); err != nil {
			return err
		}
	}
	if hasDWARF(shared.File) {
		source.Shared, err = shared.DWARF()
	}
	return err
}

// dirs lists the folders that hold debug files of their own.
func (f *File) dirs() (dirs []string) {
	for _, dir := range f.places.Dirs {
		if dir = strings.TrimPrefix(dir, "+"); !filepath.IsAbs(dir) { // bpftrace's + asks for the checksum, which is always checked
			dirs = append(dirs, filepath.Join(filepath.Dir(f.Path), dir))
		}
		dirs = append(dirs, dir)
	}
	return append(dirs, f.places.Root+debugDir, debugDir)
}

func (f *File) pathsByID(id string) (paths []string) {
	for _, dir := range f.dirs() {
		if len(id) > 2 {
			paths = append(paths, filepath.Join(dir, ".build-id", id[:2], id[2:]+".debug"))
		}
	}
	return paths
}

// findDebugFile looks where gdb does, and takes only a file that was made from this one.
func (f *File) findDebugFile() *debugFile {
	id := buildID(f.elf)
	name, checksum := debugLink(f.elf)
	name = cmp.Or(name, filepath.Base(f.Path)+".debug")
	home, _ := filepath.Abs(filepath.Dir(f.Path)) // without a working folder there is nothing to find
	paths := append(f.pathsByID(id), filepath.Join(home, name), filepath.Join(home, ".debug", name))
	for _, dir := range f.dirs() {
		paths = append(paths, filepath.Join(dir, name), filepath.Join(dir, strings.TrimPrefix(home, f.places.Root), name))
	}
	return firstOf(paths, func(file *elf.File, content io.Reader) bool {
		return buildID(file) == id && (id != "" || checksumOf(content) == checksum) &&
			(hasDWARF(file) || file.SectionByType(elf.SHT_SYMTAB) != nil)
	})
}

func firstOf(paths []string, fits func(*elf.File, io.Reader) bool) *debugFile {
	for _, path := range paths {
		content, err := openRegular(path)
		if err != nil {
			continue
		}
		if file, err := parse(content); err == nil && fits(file, content) {
			return &debugFile{file, path}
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
