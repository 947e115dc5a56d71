package symbol

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// perfMap is the file in which a JIT lists its code, one "start size name" a line. The JIT only appends.
type perfMap struct {
	// folder is a container's /tmp, which stays readable after the container has gone. It is nil for ktrace's own.
	folder *proc.Root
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
	maxPerfMap = 64 << 20
	// An entry takes more memory than the shortest line.
	maxPerfMapEntries = 1 << 20
)

// locatePerfMap notes where the map will be, while the process is there to ask.
func locatePerfMap(pid int) *perfMap {
	m := &perfMap{owner: -1}
	if ids := proc.Status(pid, "Uid:"); len(ids) == 4 {
		m.owner, _ = strconv.Atoi(ids[3])
	}
	ownPID := pid
	if ids := proc.Status(pid, "NSpid:"); len(ids) > 0 {
		ownPID, _ = strconv.Atoi(ids[len(ids)-1])
	}
	m.path = fmt.Sprintf("/tmp/perf-%d.map", ownPID)
	if theirs := proc.MountNamespace(pid); theirs != "" && theirs != proc.OwnMountNamespace() {
		m.folder, _ = proc.WithTimeout(func() (*proc.Root, error) { return containerTemp(pid), nil }) // closed when it is collected
	}
	return m
}

func containerTemp(pid int) *proc.Root {
	root := proc.OpenRoot(proc.Path(pid, "root"))
	if root == nil {
		return nil
	}
	defer root.Close()
	return root.Folder("tmp")
}

func (m *perfMap) memoryUse() int { return int(m.read) + 48*len(m.entries) }

func (m *perfMap) unload() { m.checked, m.read, m.entries, m.sorted = 0, 0, nil, 0 }

// update reads the lines that have been added.
func (m *perfMap) update(warner *warner) {
	if m.failed {
		return
	}
	m.checked = proc.Now()
	from := m.read
	added, err := proc.WithTimeout(func() (perfMapText, error) { return m.readFrom(from) })
	if err == nil && added.from < m.read {
		m.read, m.entries, m.sorted = 0, nil, 0
	}
	// Reading anew is for a file that was cut, or that made room for other tables.
	if m.total += int64(len(added.text)); err == nil && m.total > 16*maxPerfMap {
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
	if added.cut || len(m.entries) >= maxPerfMapEntries {
		warner.warnf("only the start of %q is used: the limits are %d MiB and %d lines", m.path, maxPerfMap>>20, maxPerfMapEntries)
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
	s, err := m.folder.Open(path)
	if err != nil {
		return perfMapText{from: offset}, nil //nolint:nilerr // most processes have none
	}
	defer s.Close()
	var stat unix.Stat_t
	if unix.Fstat(int(s.Fd()), &stat) != nil || m.owner >= 0 && stat.Uid != 0 && int(stat.Uid) != m.owner {
		return perfMapText{}, errors.New("it belongs to another user than its process")
	}
	if s.Size < offset {
		offset = 0
	}
	text := make([]byte, min(s.Size, maxPerfMap)-offset)
	n, _ := s.ReadAt(text, offset)
	return perfMapText{offset, text[:n], s.Size > maxPerfMap}, nil
}

func (m *perfMap) parse(text []byte) {
	const longestName, maxUnsorted = 4096, 256
	hex := func(field []byte) uint64 {
		n, _ := strconv.ParseUint(string(bytes.TrimPrefix(field[:min(len(field), 19)], []byte("0x"))), 16, 64)
		return n
	}
	for line := range bytes.Lines(text) {
		m.read += int64(len(line))
		start, rest, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		size, name, _ := bytes.Cut(rest, []byte(" "))
		if len(name) > 0 && len(m.entries) < maxPerfMapEntries {
			m.entries = append(m.entries, perfMapEntry{extent{hex(start), hex(size)}, m.read, string(name[:min(len(name), longestName)])})
		}
	}
	if len(m.entries)-m.sorted > maxUnsorted+m.sorted/256 {
		slices.SortFunc(m.entries, func(a, b perfMapEntry) int {
			return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.order, b.order))
		})
		m.sorted = len(m.entries)
	}
}

// find names the code at an address. A JIT uses memory again, and its map has no times, so that may be any of several: the latest comes first.
func (m *perfMap) find(address uint64) (d description) {
	const neighbours, maxNames = 32, 3
	end := sort.Search(m.sorted, func(i int) bool { return m.entries[i].start > address })
	var covering []perfMapEntry
	for _, part := range [][]perfMapEntry{m.entries[max(end-neighbours, 0):end], m.entries[m.sorted:]} {
		for _, e := range part {
			if address >= e.start && address-e.start < e.size {
				covering = append(covering, e)
			}
		}
	}
	slices.SortFunc(covering, func(a, b perfMapEntry) int { return cmp.Compare(b.order, a.order) })
	var names []string
	for _, e := range covering {
		if len(names) <= maxNames && !slices.Contains(names, e.name) {
			names = append(names, e.name)
		}
	}
	if len(names) > maxNames {
		names[maxNames] = "others"
	}
	if len(names) > 0 {
		d = description{symbol: strings.Join(names, " or "), offset: address - covering[0].start}
	}
	return d
}
