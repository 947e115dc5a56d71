package hotspot

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// A javaThread is a JavaThread of the JVM's.
type javaThread struct {
	address uint64
	// id is the kernel's, in the process's own namespace.
	id uint32
	// object is its java.lang.Thread, or 0.
	object uint64
}

// A vm finds Java's threads and their locks as jstack does, but while they run.
type vm struct {
	*heap
	finder  *finder
	threads []javaThread
}

func (p *instance) readThreads() *vm {
	const maxThreads = 1 << 17
	f := &finder{tables: p.tables}
	v := &vm{heap: p.openHeap(f), finder: f}
	list := p.memory.Pointer(p.base + f.variable("ThreadsSMRSupport::_java_thread_list"))
	for i := range min(p.signed(list, f.member("ThreadsList::_length")), maxThreads) {
		thread := p.memory.Pointer(p.pointer(list, f.member("ThreadsList::_threads")) + 8*i)
		id := p.signed(p.pointer(thread, f.member("Thread::_osthread", "JavaThread::_osthread")), f.member("OSThread::_thread_id"))
		v.threads = append(v.threads, javaThread{thread, uint32(id), v.handle(thread + uint64(f.member("JavaThread::_threadObj")))})
	}
	if f.lacking != "" {
		v.threads = nil
	}
	return v
}

func (v *vm) find(matches func(javaThread) bool) javaThread {
	if i := slices.IndexFunc(v.threads, matches); i >= 0 {
		return v.threads[i]
	}
	return javaThread{}
}

const threadClass = "java.lang.Thread"

// Thread tells of the thread that has an id in the process's own namespace.
func (p *instance) Thread(id uint32) (thread interp.Thread) {
	if p.vm == nil {
		p.vm = p.readThreads()
	}
	v := p.vm
	t := v.find(func(t javaThread) bool { return t.id == id })
	if t.address == 0 {
		return thread
	}
	thread.Name = v.text(v.reference(t.object, threadClass, "name"))
	entered, awaited := v.pointer(t.address, v.finder.member("JavaThread::_current_pending_monitor")), v.pointer(t.address, v.finder.member("JavaThread::_current_waiting_monitor"))
	if entered == 0 && v.isBlocked(t) { // it has been notified, and must get the monitor back
		entered = awaited
	}
	if entered != 0 {
		thread.Kind, thread.Lock, thread.Holder = interp.ObjectMonitor, v.describe(v.objectOf(entered)), v.ownerOf(entered).id
	} else if awaited != 0 {
		thread.Kind, thread.Lock = interp.Notification, v.describe(v.objectOf(awaited))
	} else if blocker := v.reference(t.object, threadClass, "parkBlocker"); blocker != 0 {
		const ownable, owner = "java.util.concurrent.locks.AbstractOwnableSynchronizer", "exclusiveOwnerThread"
		thread.Kind, thread.Lock = interp.Parked, v.describe(blocker)
		if v.member(blocker, ownable, owner) != 0 {
			thread.Kind = interp.OwnedLock
			holder := v.memory.Pointer(v.member(v.reference(blocker, ownable, owner), threadClass, "eetop"))
			thread.Holder = v.find(func(t javaThread) bool { return t.address == holder }).id
		}
	}
	return thread
}

func (v *vm) isBlocked(t javaThread) bool {
	const blockedOnMonitor = 0x400
	status := cmp.Or(v.member(t.object, threadClass, "threadStatus"), v.member(v.reference(t.object, threadClass, "holder"), threadClass+"$FieldHolder", "threadStatus"))
	return v.signed(status, 0)&blockedOnMonitor != 0
}

// describe names an object by its class and its address, as jstack does.
func (v *vm) describe(object uint64) string {
	class := v.nameOfClass(v.classOf(object))
	if class == "" {
		return ""
	}
	return fmt.Sprintf("%s@%#x", class[strings.LastIndexByte(class, '.')+1:], object)
}

func (v *vm) objectOf(monitor uint64) uint64 {
	return v.handle(monitor + uint64(v.finder.member("ObjectMonitor::_object")))
}

// ownerOf knows the JVM's three ways to name an owner: by itself or its number, by a place in its stack, and by its own list of what it has locked.
func (v *vm) ownerOf(monitor uint64) javaThread {
	const anonymous, listSize = 1, 8
	owner := v.pointer(monitor, v.finder.member("ObjectMonitor::_owner"))
	number, byNumber := v.members["JavaThread::_monitor_owner_id"]
	place, object := owner, v.objectOf(monitor)
	if byNumber {
		place = v.pointer(monitor, v.finder.member("ObjectMonitor::_stack_locker"))
	}
	return v.find(func(t javaThread) bool {
		if owner == 0 || owner == t.address || byNumber && owner != anonymous {
			return owner != 0 && (!byNumber || v.memory.Pointer(t.address+number) == owner)
		}
		if v.pointer(t.address, v.finder.member("JavaThread::_stack_base"))-place < v.pointer(t.address, v.finder.member("JavaThread::_stack_size")) {
			return true
		}
		list := t.address + v.members["JavaThread::_lock_stack"]
		top := t.address + v.signed(list, uint16(v.members["LockStack::_top"]))
		for i, slot := 0, list+v.members["LockStack::_base[0]"]; owner == anonymous && object != 0 && slot < top && i < listSize; i, slot = i+1, slot+8 {
			if v.memory.Pointer(slot) == object {
				return true
			}
		}
		return false
	})
}
