package symbol

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/ring"
)

// perfMap is the file in which a JIT lists its code, one "start size name" a line. The JIT only appends.
type perfMap struct {
	// folder is a container's /tmp, which stays readable after the container has gone. It is nil for ktrace's own.
	folder *os.File
	path   string
	owner  int // -1 if the process was gone too soon

	checked uint64 // the boot time of the last look at the file
	read    int64  // how much of it
	total   int64  // how much, with every reading anew
	failed  bool
	// entries is sorted by address up to sorted, and after that in the file's order.
	entries []perfMapEntry
	sorted  int
}

type perfMapEntry struct {
	extent
	order int64
	name  string
}

const (
	mostPerfMap = 64 << 20
	// An entry takes more memory than the shortest line.
	mostPerfMapEntries = 1 << 20
)

// locatePerfMap notes where the map will be, while the process is there to ask.
func locatePerfMap(pid uint32) *perfMap {
	m := &perfMap{owner: -1}
	ownPID := uint64(pid)
	status, _ := os.ReadFile(procPath(pid, "status"))
	for line := range strings.Lines(string(status)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "NSpid:" {
			ownPID, _ = strconv.ParseUint(fields[len(fields)-1], 10, 32)
		} else if len(fields) == 5 && fields[0] == "Uid:" {
			m.owner, _ = strconv.Atoi(fields[4])
		}
	}
	m.path = fmt.Sprintf("/tmp/perf-%d.map", ownPID)
	if theirs := mountNamespace(pid); theirs != "" && theirs != ownNamespace() {
		m.folder, _ = patiently(openTime, func() (*os.File, error) { return containerTemp(pid), nil }) // closed when it is collected
	}
	return m
}

func containerTemp(pid uint32) *os.File {
	root := openFolder(procPath(pid, "root"))
	if root == nil {
		return nil
	}
	defer root.Close()
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS | unix.RESOLVE_IN_ROOT}
	fd, err := unix.Openat2(int(root.Fd()), "tmp", &how)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), "/tmp")
}

func (m *perfMap) weight() int { return int(m.read) + 48*len(m.entries) }

func (m *perfMap) unload() { m.checked, m.read, m.entries, m.sorted = 0, 0, nil, 0 }

// update reads the lines that have been added.
func (m *perfMap) update(warner *warner) {
	if m.failed {
		return
	}
	m.checked = ring.Now()
	from := m.read
	added, err := patiently(openTime, func() (perfMapText, error) { return m.readFrom(from) })
	if err == nil && added.from < m.read {
		m.read, m.entries, m.sorted = 0, nil, 0
	}
	// Reading anew is for a file that was cut, or that made room for other tables.
	if m.total += int64(len(added.text)); err == nil && m.total > 16*mostPerfMap {
		err = errors.New("it has had to be read too often")
	}
	if err != nil {
		m.failed = true
		warner.warnf("%q is not used: %v", m.path, err)
		return
	}
	whole := bytes.LastIndexByte(added.text, '\n') + 1
	m.parse(added.text[:whole])
	const longestLine = 64 << 10
	if rest := len(added.text) - whole; rest > longestLine || added.cut {
		m.read += int64(rest) // no line will come of it
	}
	if added.cut || len(m.entries) >= mostPerfMapEntries {
		warner.warnf("only the start of %q is used: the limits are %d MiB and %d lines", m.path, mostPerfMap>>20, mostPerfMapEntries)
	}
}

// perfMapText is the end of a perf map.
type perfMapText struct {
	from int64
	text []byte
	cut  bool
}

// readFrom reads from an offset, or from the start if the file has become shorter than that.
func (m *perfMap) readFrom(offset int64) (perfMapText, error) {
	path := m.path
	if m.folder != nil {
		path = filepath.Base(path)
	}
	s := openIn(m.folder, path)
	if s == nil {
		return perfMapText{from: offset}, nil
	}
	defer s.close()
	var stat unix.Stat_t
	if unix.Fstat(int(s.Fd()), &stat) != nil || m.owner >= 0 && stat.Uid != 0 && int(stat.Uid) != m.owner {
		return perfMapText{}, errors.New("it belongs to another user than its process")
	}
	if s.size < offset {
		offset = 0
	}
	text := make([]byte, min(s.size, mostPerfMap)-offset)
	n, _ := s.ReadAt(text, offset)
	return perfMapText{offset, text[:n], s.size > mostPerfMap}, nil
}

func (m *perfMap) parse(text []byte) {
	const longestName, mostUnsorted = 4096, 256
	hex := func(field []byte) uint64 {
		n, _ := strconv.ParseUint(string(bytes.TrimPrefix(field[:min(len(field), 19)], []byte("0x"))), 16, 64)
		return n
	}
	for line := range bytes.Lines(text) {
		m.read += int64(len(line))
		start, rest, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		size, name, _ := bytes.Cut(rest, []byte(" "))
		if len(name) > 0 && len(m.entries) < mostPerfMapEntries {
			m.entries = append(m.entries, perfMapEntry{extent{hex(start), hex(size)}, m.read, string(name[:min(len(name), longestName)])})
		}
	}
	if len(m.entries)-m.sorted > mostUnsorted+m.sorted/256 {
		slices.SortFunc(m.entries, func(a, b perfMapEntry) int {
			return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.order, b.order))
		})
		m.sorted = len(m.entries)
	}
}

// find returns the last line that covers an address, since a JIT uses memory again.
func (m *perfMap) find(address uint64) (d description) {
	const neighbours = 32
	end := sort.Search(m.sorted, func(i int) bool { return m.entries[i].start > address })
	var latest int64
	for _, part := range [][]perfMapEntry{m.entries[max(end-neighbours, 0):end], m.entries[m.sorted:]} {
		for _, e := range part {
			if address >= e.start && address-e.start < e.size && e.order > latest {
				latest, d = e.order, description{symbol: e.name, offset: address - e.start}
			}
		}
	}
	return d
}
