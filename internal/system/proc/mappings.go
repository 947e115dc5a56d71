package proc

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// PathVDSO is the Path of the code that the kernel maps into every process.
const PathVDSO = "[vdso]"

// Mapping is a range of executable memory, from /proc or from a PERF_RECORD_MMAP2.
type Mapping struct {
	Start, End, Offset uint64
	// FileID is zero for anonymous memory. /proc gives no Generation.
	FileID
	Path string
}

// Name returns the path without the remark that the kernel adds once the file is deleted.
func (m Mapping) Name() (path string, deleted bool) { return strings.CutSuffix(m.Path, " (deleted)") }

// Link returns the path that leads to the mapped file for as long as the process has it mapped.
func (m Mapping) Link(pid int) string {
	return Path(pid, fmt.Sprintf("map_files/%x-%x", m.Start, m.End))
}

// FindPath returns the path of a mapping that has only its FileID, or "".
func (m Mapping) FindPath(pid int) string {
	link := m.Link(pid)
	if _, err := os.Lstat(link); err != nil {
		file, err := OpenInode(m.FileID)
		if err != nil {
			return ""
		}
		defer file.Close()
		link = descriptorPath(int(file.Fd()))
	}
	path, _ := os.Readlink(link)
	return path
}

// Program returns the file of a process's program, and where the kernel loaded its code. Its Offset is not known.
func Program(pid int) (m Mapping) {
	const startCode, endCode = 26, 27
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, Path(pid, "exe"), unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) != nil {
		return m
	}
	m.Path, _ = os.Readlink(Path(pid, "exe"))
	m.Device, m.Inode = unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino
	fields := statFields(pid)
	m.Start, m.End = fields(startCode), fields(endCode)
	return m
}

// CodeMappings lists a process's executable memory. It has none once its first
// thread has ended; then the id of another thread still serves.
func CodeMappings(pid int) (mappings []Mapping) {
	maps, err := os.Open(Path(pid, "maps"))
	if err != nil {
		return nil
	}
	defer maps.Close()
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		if m, executable := parseMapping(lines.Text()); executable {
			mappings = append(mappings, m)
		}
	}
	return mappings
}

// parseMapping reads "start-end perms offset major:minor inode path".
func parseMapping(line string) (m Mapping, executable bool) {
	fields := strings.SplitN(line, " ", 6)
	if len(fields) < 5 || !strings.Contains(fields[1], "x") {
		return m, false
	}
	hex := func(text string) uint64 {
		n, _ := strconv.ParseUint(text, 16, 64)
		return n
	}
	start, end, _ := strings.Cut(fields[0], "-")
	major, minor, _ := strings.Cut(fields[3], ":")
	m = Mapping{Start: hex(start), End: hex(end), Offset: hex(fields[2])}
	m.Device = unix.Mkdev(uint32(hex(major)), uint32(hex(minor)))
	m.Inode, _ = strconv.ParseUint(fields[4], 10, 64)
	if len(fields) == 6 {
		m.Path = strings.TrimLeft(fields[5], " ")
	}
	return m, true
}

// ReadVDSO returns ktrace's own vDSO, which every 64-bit process shares.
func ReadVDSO() (*bytes.Reader, error) {
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	for _, m := range CodeMappings(os.Getpid()) {
		if m.Path == PathVDSO {
			image, err := io.ReadAll(io.NewSectionReader(memory, int64(m.Start), int64(m.End-m.Start)))
			return bytes.NewReader(image), err
		}
	}
	return nil, os.ErrNotExist
}
