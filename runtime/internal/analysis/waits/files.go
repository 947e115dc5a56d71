package waits

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// fileTable has the descriptors of every process, since the other end of a pipe may be anywhere.
type fileTable struct {
	byNumber map[descriptor]*tasks.File
	byInode  map[uint64][]*tasks.File
	// bySocket has each socket under its address in the kernel, and a listener under its name too.
	bySocket map[uint64][]*tasks.File
	// byEnds has a listener under its own end alone.
	byEnds map[[2]netip.AddrPort][]*tasks.File
}

type descriptor struct {
	table uint64
	fd    uint32
}

func (s *survey) fileTable() *fileTable {
	if s.files != nil {
		return s.files
	}
	all, err := s.reader.Files()
	if s.failure == nil {
		s.failure = err
	}
	table := &fileTable{map[descriptor]*tasks.File{}, map[uint64][]*tasks.File{}, map[uint64][]*tasks.File{}, map[[2]netip.AddrPort][]*tasks.File{}}
	for _, f := range all {
		table.add(f)
	}
	s.files = table
	return table
}

func (table *fileTable) add(f *tasks.File) {
	// Once a process's first thread has ended, each of the others lists its files.
	if earlier := table.byNumber[descriptor{f.Table, f.FD}]; earlier != nil && earlier.PID == f.PID {
		return
	}
	table.byNumber[descriptor{f.Table, f.FD}] = f
	table.byInode[f.Inode] = append(table.byInode[f.Inode], f)
	switch socket := &f.Socket; {
	case socket.IsTCP():
		local, remote := socket.Ends()
		if socket.Listens() {
			remote = netip.AddrPort{}
		}
		table.byEnds[[2]netip.AddrPort{local, remote}] = append(table.byEnds[[2]netip.AddrPort{local, remote}], f)
	case socket.Family == unix.AF_UNIX && socket.Listens():
		table.bySocket[socket.Name] = append(table.bySocket[socket.Name], f)
	case socket.Family == unix.AF_UNIX:
		table.bySocket[socket.Self] = append(table.bySocket[socket.Self], f)
	}
}

// fileOf returns a thread's open file and its name. The file is nil if the descriptor is not what the table says.
func (s *survey) fileOf(t *thread, fd uint32) (*tasks.File, string) {
	f, name := s.fileTable().byNumber[descriptor{t.Files, fd}], t.process.describe(t.TID, fd)
	isNumbered := strings.HasPrefix(name, "pipe:[") || strings.HasPrefix(name, "socket:[")
	if f == nil || name == "" || isNumbered && !strings.HasSuffix(name, fmt.Sprintf("[%d]", f.InodeNumber)) {
		return nil, name
	}
	// The kernel spares the reference where no other thread could close the descriptor.
	if isPoll := words.AnyIn(t.call.name, "poll select"); (isPoll || len(t.process.threads) > 1) && !slices.Contains(t.referenced, f.Open) {
		t.referenced = append(t.referenced, f.Open)
	}
	return f, name
}

// addHolders makes the processes that have some files the holders of a wait, and returns their names.
func (s *survey) addHolders(w *wait, files []*tasks.File) string {
	var names []string
	w.references = map[uint64]int64{}
	for _, f := range files {
		if _, counted := w.references[f.Open]; !counted {
			w.references[f.Open] = f.References
		}
		w.references[f.Open]--
		if h := (holder{pid: f.PID, files: f.Table}); !slices.Contains(w.holders, h) {
			w.holders = append(w.holders, h)
			if task := s.anyTask(f.PID); task != nil {
				names = append(names, label(task))
			}
		}
	}
	return words.Some(slices.Compact(names), maxNamed)
}

// transferWait is for the calls that read or write one descriptor.
func (s *survey) transferWait(t *thread) (w wait, is bool) {
	const readers, writers = "read readv preadv2 recvfrom recvmsg recvmmsg accept accept4", "write writev pwritev2 sendto sendmsg sendmmsg sendfile connect"
	fd, writing := uint32(t.call.arguments[0]), words.Has(writers, t.call.name)
	if words.Has("splice vmsplice tee", t.call.name) {
		return s.spliceWait(t), true
	}
	if !writing && !words.Has(readers, t.call.name) {
		return w, false
	}
	return s.descriptorWait(t, fd, writing), true
}

// spliceWait finds out which of two descriptors holds the call up, if that is a pipe.
func (s *survey) spliceWait(t *thread) wait {
	out := map[string]int{"splice": 2, "tee": 1, "vmsplice": 0}[t.call.name]
	if f, _ := s.fileOf(t, uint32(t.call.arguments[out])); f != nil && f.Writes() && f.Pipe.IsFull() {
		return s.descriptorWait(t, f.FD, true)
	}
	return inCall(t)
}

func (s *survey) descriptorWait(t *thread, fd uint32, writing bool) wait {
	f, name := s.fileOf(t, fd)
	w := wait{reason: "file", verb: "waits to read", object: name, class: "a file"}
	if writing {
		w.verb = "waits to write to"
	}
	switch {
	case name == "":
		return inCall(t)
	case f == nil:
	case f.Is(unix.S_IFIFO):
		s.pipeWait(&w, f, writing)
	case f.Is(unix.S_IFSOCK):
		s.socketWait(&w, t, f, writing)
	}
	return w
}

func (s *survey) pipeWait(w *wait, f *tasks.File, writing bool) {
	role, opened := "writer", f.Pipe.Writers
	if writing {
		role, opened = "reader", f.Pipe.Readers
	}
	ends := slices.DeleteFunc(slices.Clone(s.files.byInode[f.Inode]), func(end *tasks.File) bool { return writing && !end.Reads() || !writing && !end.Writes() })
	distinct := map[uint64]bool{}
	for _, end := range ends {
		distinct[end.Open] = true
	}
	// Anybody may yet open a FIFO.
	w.reason, w.class, w.certain = "pipe", "a pipe", strings.HasPrefix(w.object, "pipe:[") && len(distinct) == int(opened)
	if writing && f.Pipe.IsFull() {
		w.detail = ", which is full"
	}
	switch names := s.addHolders(w, ends); len(w.holders) {
	case 0:
		w.detail += "; no process that ktrace can see is its " + role
	case 1:
		w.detail += fmt.Sprintf("; its %s is %s", role, names)
	default:
		w.detail += fmt.Sprintf("; its %ss are %s", role, names)
	}
}

// pollWait follows a few descriptors into other processes. A server that watches many waits for none of them in particular.
func (s *survey) pollWait(t *thread) wait {
	const maxFollowed = 3
	watched := watchedBy(t, maxFollowed)
	if len(watched) == 1 {
		w := s.descriptorWait(t, watched[0].fd, watched[0].writing)
		w.certain = w.certain && !pollHasTimeout(t) && !watched[0].either
		return w
	}
	w := waitingFor("events", "events")
	if isSleep := t.call.name == "poll" || t.call.name == "ppoll"; isSleep && uint32(t.call.arguments[1]) == 0 || !isSleep && uint32(t.call.arguments[0]) == 0 {
		return wait{reason: "sleep", verb: "sleeps"}
	}
	var objects []string
	w.certain, w.references = len(watched) > 0 && !pollHasTimeout(t), map[uint64]int64{}
	for _, one := range watched {
		part := s.descriptorWait(t, one.fd, one.writing)
		others := slices.DeleteFunc(slices.Clone(part.holders), func(h holder) bool { return h.pid == t.PID })
		w.certain = w.certain && part.certain && !one.either && len(others) > 0 && len(others) == len(part.holders)
		maps.Copy(w.references, part.references)
		w.holders, objects = append(w.holders, others...), append(objects, part.object)
	}
	if len(objects) > 0 {
		w.object = "events on " + strings.Join(objects, ", ")
	}
	return w
}

type watch struct {
	fd uint32
	// either is set if reading and writing are both waited for.
	writing, either bool
}

// watchedBy returns the descriptors of a poll or a select, or none if there are too many.
func watchedBy(t *thread, most int) (watched []watch) {
	const pollfdSize, eventsField, largestSet = 8, 4, 1024
	memory, a := t.process.memory(), t.call.arguments
	add := func(fd uint32, reading, writing bool) {
		if reading || writing {
			watched = append(watched, watch{fd, writing && !reading, writing && reading})
		}
	}
	if strings.HasSuffix(t.call.name, "poll") {
		for i := range uint64(min(uint32(a[1]), largestSet)) {
			fd, events := memory.Number(a[0]+i*pollfdSize, 4), memory.Number(a[0]+i*pollfdSize+eventsField, 2)
			add(uint32(fd), int32(fd) >= 0 && events&unix.POLLIN != 0, int32(fd) >= 0 && events&unix.POLLOUT != 0)
		}
	} else {
		has := func(set, fd uint64) bool { return set != 0 && memory.Number(set+fd/8, 1)>>(fd%8)&1 != 0 }
		for fd := range uint64(min(uint32(a[0]), largestSet)) {
			add(uint32(fd), has(a[1], fd), has(a[2], fd))
		}
	}
	if len(watched) > most {
		return nil
	}
	return watched
}

func pollHasTimeout(t *thread) bool {
	switch a := t.call.arguments; t.call.name {
	case "poll":
		return int32(a[2]) >= 0
	case "ppoll":
		return a[2] != 0
	default:
		return a[4] != 0
	}
}
