package unwind

import (
	"time"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// BuildOf returns the number of the interpreter's build that a file is, or interp.NoBuild. That is much quicker than to load its table.
func (u *Unwinder) BuildOf(code symbol.Code) uint32 {
	u.using.RLock()
	defer u.using.RUnlock()
	key, err := u.loader.keyOf(code)
	if code.File == nil || err != nil {
		return interp.NoBuild
	}
	if build, known := u.loader.knownBuild(key); known || u.isClosed {
		return build
	}
	file, err := code.Open(elffile.Options{})
	if err != nil {
		return interp.NoBuild
	}
	defer file.Close()
	return u.loader.recognize(key, file)
}

func (l *loader) knownBuild(key fileKey) (build uint32, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	build, known = l.builds[key]
	return build, known
}

func (l *loader) recognize(key fileKey, file *elffile.File) uint32 {
	const maxRemembered = 1 << 14
	build := l.interpreters.Recognize(file)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.builds) >= maxRemembered {
		clear(l.builds)
	}
	l.builds[key] = build
	return build
}

// announce tells the probes if a process has an interpreter at an address.
func (u *Unwinder) announce(at symbol.Place, time uint64) {
	code := u.codeAt(at, time)
	if build := u.BuildOf(code); build != interp.NoBuild {
		u.loader.interpreters.Mapped(at.PID, build, at.Address-code.Offset, code.Offset)
		u.learn(at.PID, build, at.Address-code.Offset, 0)
	}
}

// learn reads a build's layout from a process, and keeps trying while that starts up.
func (u *Unwinder) learn(pid, build uint32, base uint64, waited time.Duration) {
	const patience = time.Minute
	memory := proc.OpenMemory(int(pid))
	if u.loader.interpreters.Learn(build, memory, base) || memory.Err() != nil || waited > patience {
		return
	}
	pause := time.Millisecond + waited/8
	time.AfterFunc(pause, func() {
		select {
		case u.announcements <- func() { u.learn(pid, build, base, waited+pause) }:
		case <-u.closing:
		}
	})
}
