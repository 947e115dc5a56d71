package unwind

import (
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// An Interpreter is user space's half of the walk of a language's own frames. The probes
// learn from a file's table that it is an interpreter, so that needs no setup for each process either.
type Interpreter interface {
	// Recognize returns the number under which the probes know a build, or 0 for any other file.
	Recognize(file *elffile.File) uint32
	// Suspects reports whether a file's name makes it worth loading before a stack asks for it.
	Suspects(path string) bool
	// Mapped says that a process has a build's code, at the address that its offset 0 would have.
	// That serves the stacks whose native frames break off before they come to it, or before its table is loaded.
	Mapped(pid, build uint32, base uint64)
	// Take is given the records in the ring that are not the unwinder's own.
	Take(record []byte)
}

// InterpreterOf returns what Recognize has said of a file.
func (u *Unwinder) InterpreterOf(code symbol.Code) uint32 {
	u.using.RLock()
	defer u.using.RUnlock()
	if code.File == nil || u.mapped == nil {
		return 0
	}
	key, err := u.loader.load(code)
	if err != nil {
		return 0
	}
	return u.loader.store.interpreter(key)
}

// announce tells the probes if a process has an interpreter at an address. That is much quicker than to load its table.
func (u *Unwinder) announce(at symbol.Place, time uint64) {
	code := u.codeAt(at, time)
	if code.File == nil {
		return
	}
	key, err := u.loader.keyOf(code)
	build := u.loader.store.interpreter(key)
	if err == nil && !u.loader.store.has(key) {
		if file, err := code.Open(elffile.Options{}); err == nil {
			build = u.loader.interpreter.Recognize(file)
			file.Close()
		}
	}
	if build != 0 {
		u.loader.interpreter.Mapped(at.PID, build, at.Address-code.Offset)
	}
}

// Suspects reports whether a file may be an interpreter. Its frames are not in a copy of the stack, so the probes must know of it in advance.
func (u *Unwinder) Suspects(path string) bool {
	return u.loader.interpreter != nil && u.loader.interpreter.Suspects(path)
}
