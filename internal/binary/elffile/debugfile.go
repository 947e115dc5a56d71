package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// SystemDebugDir is where packages put their debug files.
const SystemDebugDir = "/usr/lib/debug"

// BuildIDPath returns where a debug folder keeps the file of a build id, or "" if the id is too short to be one.
func BuildIDPath(id string) string {
	if len(id) < 4 {
		return ""
	}
	return ".build-id/" + id[:2] + "/" + id[2:] + ".debug"
}

// debugFile is a file that has the symbols or DWARF of another.
type debugFile struct {
	*headers
	path string
}

func (f *File) debugDirs() (dirs []string) {
	for _, dir := range f.options.DebugDirs {
		dir = strings.TrimPrefix(dir, "+") // bpftrace's + asks for the checksum, which is always checked
		if !filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Join(filepath.Dir(f.options.Path), dir))
		}
		dirs = append(dirs, dir)
	}
	return append(dirs, SystemDebugDir)
}

func (f *File) pathsByID(id string) (paths []string) {
	if name := BuildIDPath(id); name != "" {
		for _, dir := range f.debugDirs() {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// findDebugFile looks where GDB does, and takes only a file that was made from this one.
func (f *File) findDebugFile() *debugFile {
	if f.options.Path == "" || f.headers.hasDWARF() {
		return nil
	}
	name, checksum := f.headers.debugLink()
	name = cmp.Or(name, filepath.Base(f.options.Path)+".debug")
	home, _ := filepath.Abs(filepath.Dir(f.options.Path)) // without a working folder there is nothing to find
	paths := append(f.pathsByID(f.BuildID), filepath.Join(home, name), filepath.Join(home, ".debug", name))
	for _, dir := range f.debugDirs() {
		paths = append(paths, filepath.Join(dir, home, name), filepath.Join(dir, name))
	}
	self := filepath.Join(home, filepath.Base(f.options.Path))
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == self })
	return f.firstOf(paths, f.BuildID, func(h *headers) bool {
		return h.buildID() == f.BuildID && (f.BuildID != "" || h.hasChecksum(checksum)) &&
			(h.hasDWARF() || h.sectionOfType(elf.SHT_SYMTAB) != nil)
	})
}

// findSharedFile returns the file that dwz has moved what several programs have in common to, or nil if it has not.
func (f *File) findSharedFile(from *debugFile) (*debugFile, error) {
	link := from.content(".gnu_debugaltlink", maxNote)
	if link == nil {
		return nil, nil
	}
	name, rawID, _ := bytes.Cut(link, []byte{0})
	id := hex.EncodeToString(rawID)
	paths := append(f.pathsByID(id), filepath.Join(filepath.Dir(from.path), string(name)), string(name))
	if below, found := strings.CutPrefix(string(name), SystemDebugDir); found { // a package may be unpacked elsewhere
		for _, dir := range f.debugDirs() {
			paths = append(paths, filepath.Join(dir, below))
		}
	}
	shared := f.firstOf(paths, id, func(h *headers) bool { return h.buildID() == id })
	if shared == nil {
		return nil, fmt.Errorf("a part of it is in %q, which is missing", name)
	}
	return shared, nil
}

// firstOf tries each path on the host, then in the file's container, and last fetches the file by its build id.
func (f *File) firstOf(paths []string, buildID string, fits func(*headers) bool) *debugFile {
	for _, root := range slices.Compact([]*proc.Root{nil, f.options.Root}) {
		for _, path := range paths {
			file, err := proc.WithTimeout(func() (*proc.File, error) { return root.Open(path) })
			if errors.Is(err, proc.ErrStalled) {
				return nil
			}
			if h := f.keepIf(file, fits); h != nil {
				return &debugFile{h, path}
			}
		}
	}
	if f.options.Fetch != nil && BuildIDPath(buildID) != "" {
		if h := f.keepIf(f.options.Fetch(buildID), fits); h != nil {
			return &debugFile{h, f.options.Path}
		}
	}
	return nil
}

// keepIf closes a file unless it fits. The file may be nil.
func (f *File) keepIf(file *proc.File, fits func(*headers) bool) *headers {
	if file == nil {
		return nil
	}
	h, err := readHeaders(file.Reader(), file.Size)
	if err != nil || !fits(h) {
		file.Close()
		return nil
	}
	f.openMu.Lock()
	defer f.openMu.Unlock()
	f.opened = append(f.opened, file)
	return h
}

// debugLink returns the name and CRC-32 of the debug file, or "".
func (h *headers) debugLink() (name string, checksum uint32) {
	link := h.content(".gnu_debuglink", maxNote)
	end := bytes.IndexByte(link, 0)
	if end <= 0 || len(link) < end+5 {
		return "", 0
	}
	return filepath.Base(string(link[:end])), le.Uint32(link[len(link)-4:])
}

func (h *headers) hasChecksum(want uint32) bool {
	const largest = 1 << 30
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(h.reader, 0, int64(min(h.size, largest))))
	return err == nil && sum.Sum32() == want
}
