package waits

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// A futex is what a thread has asked of the call.
type futex struct {
	address   uint64
	operation uint32
	expected  uint32
	isTimed   bool
}

// The kernel's operations, and the bits of a futex that has an owner.
const (
	futexWait, futexLockPI, futexWaitBitset, futexLockPI2 = 0, 6, 9, 13

	futexOwner, futexWaiters = 1<<30 - 1, 1 << 31
)

func (s *survey) futexWait(t *thread) wait {
	a := t.call.arguments
	f := futex{address: a[0], operation: uint32(a[1]) & 0x7f, expected: uint32(a[2]), isTimed: a[3] != 0}
	if !t.Is32Bit() {
		if w, is := s.runtimesLock(t, f); is && !s.isIn(t, mutexFunctions...) {
			return w
		}
		for _, recognise := range []func(*thread, futex) (wait, bool){s.join, s.interpretersLock, s.mutex, s.rwlock} {
			if w, is := recognise(t, f); is {
				w.certain = w.certain && !f.isTimed
				return w
			}
		}
	}
	// These have no record of who will wake them.
	w := waitingFor("futex", "a futex")
	switch {
	case s.isIn(t, "pthread_cond_"):
		w = waitingFor("condition", "a condition variable")
	case s.isIn(t, "sem_wait", "sem_timedwait", "sem_clockwait"):
		w = waitingFor("semaphore", "a semaphore")
	case s.isIn(t, "pthread_barrier_wait"):
		w = waitingFor("barrier", "a barrier")
	}
	w.object = w.class[len("a "):] + " " + t.process.variable(f.address)
	return w
}

// join goes by the futex that the kernel wakes when a thread ends, so it holds for any language.
func (s *survey) join(t *thread, f futex) (w wait, is bool) {
	var joined *thread
	for _, other := range t.process.threads {
		if other == t || other.ClearedAtExit != f.address {
			continue
		}
		if joined != nil { // musl gives all threads one, which is a lock
			return w, false
		}
		joined = other
	}
	if joined == nil || t.ClearedAtExit == f.address {
		return w, false
	}
	w = waitingFor("join", "the end of a thread")
	w.object, w.holders, w.certain = fmt.Sprint("the end of thread ", joined.TID), []holder{{pid: t.PID, tid: joined.TID}}, true
	return w, true
}

func (s *survey) interpretersLock(t *thread, f futex) (w wait, is bool) {
	if t.process.walker == nil || !s.isIn(t, "pthread_cond_") {
		return w, false
	}
	_, instance := t.process.walker.Interpreter()
	locker, has := instance.(interp.Locker)
	if !has {
		return w, false
	}
	var pointers []uint64
	for _, other := range t.process.threads {
		pointers = append(pointers, other.ThreadPointer)
	}
	name, pointer := locker.Lock(f.address, pointers)
	w = waitingFor("interpreter", name)
	if i := slices.Index(pointers, pointer); i >= 0 && pointer != 0 && t.process.threads[i] != t {
		owner := t.process.threads[i]
		w.detail, w.holders = fmt.Sprint(", held by ", owner.TID), []holder{{pid: t.PID, tid: owner.TID}}
	}
	return w, name != ""
}

// mutex knows the kernel's own locks, and glibc's pthread_mutex_t.
func (s *survey) mutex(t *thread, f futex) (w wait, is bool) {
	const ownerField, kindField, contended, robust, shared, knownKinds = 8, 16, 2, 0x10, 0x80, 0x3ff
	memory := t.process.memory()
	word, kind := uint32(memory.Number(f.address, 4)), memory.Number(f.address+kindField, 4)
	owner, isShared := word&futexOwner, kind&shared != 0
	switch {
	case f.operation == futexLockPI || f.operation == futexLockPI2:
		isShared = true
	case f.operation != futexWait && f.operation != futexWaitBitset || kind > knownKinds || f.address%8 != 0:
		return w, false
	case kind&robust != 0 && f.expected&futexWaiters != 0 && (s.isIn(t, mutexFunctions...) || s.isInUnnamed(t)):
	case f.expected != contended:
		return w, false
	case s.isIn(t, mutexFunctions...),
		f.operation == futexWait && s.isIn(t, "pthread_cond_wait", "pthread_cond_timedwait") && s.hasLiveOwner(t, f),
		f.isTimed && s.isInUnnamed(t) && s.hasLiveOwner(t, f):
		owner = uint32(memory.Number(f.address+ownerField, 4))
	default:
		return w, false
	}
	w = waitingFor("mutex", "a mutex")
	w.object = "mutex " + t.process.variable(f.address)
	return s.heldBy(w, t, owner, isShared), !s.hasty || owner != 0
}

var mutexFunctions = []string{"pthread_mutex_lock", "pthread_mutex_timedlock", "pthread_mutex_clocklock", "pthread_mutex_cond_lock"}

// hasLiveOwner tells a mutex from glibc's other futexes, such as those of the condition variable that it guards.
func (s *survey) hasLiveOwner(t *thread, f futex) bool {
	const ownerField, usersField = 8, 12
	memory := t.process.memory()
	owner := uint32(memory.Number(f.address+ownerField, 4))
	return memory.Number(f.address+usersField, 4) > 0 && slices.ContainsFunc(t.process.threads, func(other *thread) bool { return other.OwnTID == owner })
}

// rwlock knows glibc's pthread_rwlock_t, which has a record of its writer and none of its readers.
func (s *survey) rwlock(t *thread, f futex) (w wait, is bool) {
	const phaseField, writersField, writerField, sharedField, writeLocked, taken, amongReaders = 8, 12, 24, 28, 3, 3, 2
	writes := s.isIn(t, "rwlock_wrlock", "rwlock_timedwrlock", "rwlock_clockwrlock") && (!s.hasty || f.address%8 != 0)
	if !writes && !s.isIn(t, "rwlock_rdlock", "rwlock_timedrdlock", "rwlock_clockrdlock") || f.operation != futexWaitBitset {
		return w, false
	}
	start := f.address - phaseField
	if writes && f.expected == taken {
		start = f.address - writersField
	} else if f.expected != taken && (!writes || f.expected != amongReaders) {
		start = f.address
	}
	w = waitingFor("rwlock", "a read-write lock")
	w.object = "read-write lock " + t.process.variable(start)
	memory := t.process.memory()
	if start%8 != 0 || memory.Number(start, 4)&writeLocked != writeLocked {
		w.detail = ", held by readers"
		return w, !s.hasty && start%8 == 0
	}
	return s.heldBy(w, t, uint32(memory.Number(start+writerField, 4)), memory.Number(start+sharedField, 4) == 1), true
}

// heldBy adds a lock's owner, whose id is of the waiter's own pid namespace.
func (s *survey) heldBy(w wait, t *thread, owner uint32, isShared bool) wait {
	var found *tasks.Task
	if i := slices.IndexFunc(t.process.threads, func(other *thread) bool { return other.OwnTID == owner }); i >= 0 {
		found = t.process.threads[i].Task
	} else if isShared && owner != 0 {
		all := s.machine()
		if i := slices.IndexFunc(all, func(other *tasks.Task) bool { return other.OwnTID == owner && other.Namespace == t.Namespace }); i >= 0 {
			found = all[i]
		}
	}
	switch {
	case owner == 0: // it is changing hands
		return w
	case found == nil || found.State() == tasks.Exited:
		w.detail = fmt.Sprintf(", held by a thread that is gone: it knew itself as %d, and has exited or was left behind by a fork", owner)
		return w
	case found == t.Task:
		w.detail = ", which it holds itself"
	case found.PID == t.PID:
		w.detail = fmt.Sprint(", held by ", found.TID)
	default:
		w.detail = ", held by " + label(found)
	}
	w.holders, w.certain = []holder{{pid: found.PID, tid: found.TID}}, true
	return w
}
