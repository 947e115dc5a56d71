package symbol

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

// Processes names the addresses of user processes, living or dead. It is safe
// for concurrent use. Changes must be reported in the order of their boot times.
//
// Each pid has a chain of address spaces, newest first, whose times do not overlap.
// Nothing is taken out of a space, and each mapping has the time that it began, so
// an address is looked up among the mappings that its event could have seen.
type Processes struct {
	// mu guards the history. It is never held while a file's tables are read.
	mu     sync.Mutex
	byPID  map[uint32]*space
	spaces int
	// pruneAt is the number of spaces at which a Prune is worth its cost.
	pruneAt int
	files   files

	containers containers
	cache      tableCache
}

// space is the memory of one process, from its fork or exec to the next exec or its exit.
type space struct {
	pid, parent uint32
	namespace   string // of mounts, if it is known
	// thread, unless it is 0, stands in for the process in /proc, because its first thread has ended.
	thread      uint32
	from, until uint64
	// mappings is only ever appended to or replaced, so a copy of the slice stays valid.
	mappings []mapping
	// program is the file that was executed, if that is known.
	program *file
	// unlisted is set when there were too many anonymous mappings to keep.
	unlisted bool
	// scanned is when the mappings were last read from /proc, and stale when sideband records were last lost.
	scanned, stale uint64
	perfMap        *perfMap
	earlier        *space
	kept           bool
}

// mapping is executable memory. The kernel tells of no unmapping, so a later mapping hides an earlier one.
type mapping struct {
	start, end, offset uint64
	from               uint64
	file               *file // nil if anonymous
}

const (
	maxMappings  = 4096
	minPruneStep = 2048
)

// NewProcesses returns a history that is empty.
func NewProcesses(options Options) *Processes {
	return &Processes{
		byPID: map[uint32]*space{}, pruneAt: minPruneStep, files: files{open: map[fileID]*file{}},
		containers: containers{held: map[string]*container{}},
		cache:      tableCache{options: options, warner: warner{warn: options.Warn}},
	}
}

func (p *Processes) begin(pid uint32, time uint64) *space {
	s := &space{pid: pid, from: time, until: forever, earlier: p.byPID[pid]}
	if s.earlier != nil {
		s.earlier.until = min(s.earlier.until, time)
	}
	p.byPID[pid] = s
	p.spaces++
	return s
}

// Fork records that a new process has a copy of its parent's memory.
func (p *Processes) Fork(parent, child uint32, time uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	copied := p.byPID[parent]
	if copied == nil {
		copied = p.scan(parent, 0)
	}
	s := p.begin(child, time)
	s.parent, s.mappings, s.unlisted, s.stale = parent, slices.Clip(copied.mappings), copied.unlisted, copied.stale
	s.namespace, s.program = copied.namespace, copied.program
}

// Exec records that a process has dropped its memory to run another program.
func (p *Processes) Exec(pid uint32, time uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.begin(pid, time)
	if s.namespace = p.containers.hold(pid); s.earlier != nil {
		s.parent, s.namespace = s.earlier.parent, cmp.Or(s.namespace, s.earlier.namespace)
	}
}

// Exit records that a process's first thread has ended. Others may go on, which Prune checks.
func (p *Processes) Exit(pid uint32, time uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.byPID[pid]; s != nil {
		s.until = time
	}
}

// Map records new executable memory, and opens its file while that is still to be found.
func (p *Processes) Map(pid uint32, m proc.Mapping, time uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.byPID[pid]
	if s == nil {
		s = p.scan(pid, 0)
	}
	p.add(s, m, time)
}

func (p *Processes) add(s *space, m proc.Mapping, time uint64) {
	if s.replacesProgram(m) {
		return
	}
	added := mapping{start: m.Start, end: m.End, offset: m.Offset, from: time, file: p.files.find(m, func() origin { return p.originOf(s) }, time)}
	if (added.file == nil || added.file.isMemory()) && s.perfMap == nil {
		s.perfMap = locatePerfMap(int(s.pid))
	}
	for _, old := range slices.Backward(s.mappings) {
		if old.start >= added.end || added.start >= old.end {
			continue
		}
		samePlace := added.file == nil || old.start-old.offset == added.start-added.offset
		if old.file == added.file && samePlace && old.start <= added.start && added.end <= old.end {
			return // a JIT has only changed the protection
		}
		break
	}
	if len(s.mappings) >= maxMappings {
		// The first mappings are the program and its libraries, and the last are in use.
		named := slices.DeleteFunc(slices.Clone(s.mappings), func(m mapping) bool { return m.file == nil })
		if len(named) > maxMappings*3/4 {
			named = slices.Delete(named, maxMappings/4, len(named)-maxMappings/2)
		}
		s.mappings, s.unlisted = named, true
	}
	if len(s.mappings) == 0 && s.scanned == 0 { // the kernel maps the program first
		s.program = added.file
	}
	s.mappings = append(s.mappings, added)
}

// originOf also looks to a process's nearest ancestors, of which one may still be in its container.
func (p *Processes) originOf(s *space) origin {
	const maxRoots = 5
	pid := cmp.Or(s.thread, s.pid)
	from := origin{pid, []string{proc.Path(int(pid), "root"), p.containers.rootPath(s.namespace)}}
	for s = p.byPID[s.parent]; s != nil && len(from.roots) < maxRoots; s = p.byPID[s.parent] {
		from.roots = append(from.roots, proc.Path(int(s.pid), "root"))
	}
	return from
}

// MarkStale records that sideband records were lost. A process is read from /proc again when it is next asked about.
func (p *Processes) MarkStale(time uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.byPID {
		s.stale = time
	}
}

// Restart is Exec for a process whose sideband records have had a gap since, so that what it has mapped must come from /proc.
func (p *Processes) Restart(pid uint32, time uint64) {
	p.Exec(pid, time)
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.byPID[pid]; s != nil {
		p.rescan(s, time)
	}
}

// SetHurry says whether waiting for a debug file from a server would cost events.
func (p *Processes) SetHurry(hurry bool) { p.cache.hurry.Store(hurry) }

// Scan reads the memory of a process that was there before the sideband records began.
func (p *Processes) Scan(pid uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byPID[pid] == nil {
		p.scan(pid, 0)
	}
}

func (p *Processes) scan(pid uint32, from uint64) *space {
	s := p.begin(pid, from)
	p.rescan(s, from)
	return s
}

func (p *Processes) rescan(s *space, from uint64) {
	s.scanned = proc.Now()
	mappings := proc.CodeMappings(int(cmp.Or(s.thread, s.pid)))
	if len(mappings) == 0 {
		for _, thread := range proc.Threads(int(s.pid)) {
			if mappings = proc.CodeMappings(thread); len(mappings) > 0 {
				s.thread = uint32(thread)
				break
			}
		}
	}
	pid := int(cmp.Or(s.thread, s.pid))
	program := proc.Program(pid)
	for _, m := range mappings {
		m = asProgram(pid, m, program)
		p.add(s, m, from)
		if last := len(s.mappings) - 1; m.Path == program.Path && last >= 0 && s.mappings[last].start == m.Start {
			s.program = s.mappings[last].file
		}
	}
}

// at returns the space that a process had at a time, or nil.
func (p *Processes) at(pid uint32, time uint64) *space {
	s := p.byPID[pid]
	for s != nil && s.from > time {
		s = s.earlier
	}
	return s
}

// NeedsPrune reports whether enough processes have come and gone to call Prune.
func (p *Processes) NeedsPrune() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.spaces >= p.pruneAt || p.files.needsPrune()
}

// Keep saves from the next Prune the memory that a process had at a time.
func (p *Processes) Keep(pid uint32, time uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.at(pid, time); s != nil {
		s.kept = true
	}
}

// Prune forgets the processes that ended before a time and were not kept, and closes the files that only they used.
func (p *Processes) Prune(before uint64) {
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	now, kept, used := proc.Now(), 0, map[*file]bool{}
	for pid, newest := range p.byPID {
		alive := !errors.Is(unix.Kill(int(pid), 0), unix.ESRCH)
		if !alive && newest.until == forever {
			newest.until = now // its notice was lost
		}
		for link := &newest; *link != nil; {
			s := *link
			if s.until < before && !s.kept && (s != p.byPID[pid] || !alive) {
				p.cache.evict(s.perfMap)
				*link = s.earlier
				p.spaces--
				continue
			}
			for _, m := range s.mappings {
				used[m.file] = true
			}
			if s.kept {
				kept++
			}
			s.kept, link = false, &s.earlier
		}
		if p.byPID[pid] = newest; newest == nil {
			delete(p.byPID, pid)
		}
	}
	p.pruneAt = p.spaces + max(minPruneStep, kept/2)
	p.files.prune(used, &p.cache)
}

// Close forgets everything, and closes every file.
func (p *Processes) Close() {
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.containers.close()
	clear(p.byPID)
	p.spaces = 0
	p.files.prune(nil, &p.cache)
}
