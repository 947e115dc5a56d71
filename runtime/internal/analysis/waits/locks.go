package waits

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// A fileLock is one that is held, or asked for.
type fileLock struct {
	// kind is as /proc has it: FLOCK, POSIX or OFDLCK.
	kind        string
	exclusive   bool
	first, last int64
}

// lockWait asks each descriptor of the file what it holds. /proc/locks has only the process that took a lock, which may have handed it on.
func (s *survey) lockWait(t *thread) wait {
	f, name := s.fileOf(t, uint32(t.call.arguments[0]))
	if f == nil || t.Is32Bit() {
		return inCall(t)
	}
	wanted, isLock := wantedLock(t, f)
	if !isLock {
		return inCall(t)
	}
	w := waitingFor("file lock", "the lock on a file")
	w.object, w.certain = "the lock on "+name, true
	blockers := slices.DeleteFunc(slices.Clone(s.files.byInode[f.Inode]), func(other *tasks.File) bool {
		return !slices.ContainsFunc(heldLocks(other), func(held fileLock) bool {
			// A POSIX lock belongs to a process, and the others to an open file.
			isOwn := held.kind == wanted.kind && (held.kind == "POSIX" && other.Table == f.Table || held.kind != "POSIX" && other.Open == f.Open)
			return !isOwn && held.blocks(wanted)
		})
	})
	if w.detail = ", held by " + s.addHolders(&w, blockers); len(blockers) == 0 {
		w.detail = ", held by no process that ktrace can see"
	}
	return w
}

func (held fileLock) blocks(wanted fileLock) bool {
	return (held.kind == "FLOCK") == (wanted.kind == "FLOCK") && (held.exclusive || wanted.exclusive) && held.first <= wanted.last && wanted.first <= held.last
}

func wantedLock(t *thread, f *tasks.File) (lock fileLock, is bool) {
	a := t.call.arguments
	if t.call.name == "flock" {
		return fileLock{kind: "FLOCK", exclusive: a[1]&unix.LOCK_EX != 0, last: math.MaxInt64}, true
	}
	var request struct {
		Type, Whence int16
		_            int32
		Start, Len   int64
	}
	kind, waits := map[uint32]string{unix.F_SETLKW: "POSIX", unix.F_OFD_SETLKW: "OFDLCK"}[uint32(a[1])]
	if _, err := binary.Decode(t.process.memory().Bytes(a[2], binary.Size(request)), binary.NativeEndian, &request); err != nil || !waits {
		return lock, false
	}
	start := request.Start + map[int16]int64{unix.SEEK_CUR: f.Position, unix.SEEK_END: f.Size}[request.Whence]
	lock = fileLock{kind: kind, exclusive: request.Type == unix.F_WRLCK, first: start, last: math.MaxInt64}
	if request.Len > 0 {
		lock.last = start + request.Len - 1
	} else if request.Len < 0 {
		lock.first, lock.last = start+request.Len, start-1
	}
	return lock, true
}

// heldLocks reads lines such as "1: POSIX ADVISORY WRITE 812 08:01:4711 0 EOF".
func heldLocks(f *tasks.File) (locks []fileLock) {
	for _, line := range proc.Descriptor(int(f.PID), proc.LiveThread(int(f.PID)), int(f.FD), "lock:") {
		if len(line) != 8 || !slices.Contains([]string{"FLOCK", "POSIX", "OFDLCK"}, line[1]) {
			continue
		}
		lock := fileLock{kind: line[1], exclusive: line[3] == "WRITE", last: math.MaxInt64}
		lock.first, _ = strconv.ParseInt(line[6], 10, 64)
		if last, err := strconv.ParseInt(line[7], 10, 64); err == nil {
			lock.last = last
		}
		locks = append(locks, lock)
	}
	return locks
}
