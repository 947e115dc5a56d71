// Package symbol gives names to addresses, as of the time when they were seen.
//
// Code comes and goes: processes exec and exit, libraries and BPF programs are
// unloaded, and addresses are used again. So Kernel and Processes keep a
// history. They start from /proc, are told of each change with its time, and
// hold a mapped file open from then on. Its tables are read only when an address
// in it is asked for.
package symbol

import (
	"cmp"
	"fmt"
	"strings"
	"sync"

	"github.com/ianlancetaylor/demangle"

	"github.com/ktrace/ktrace/internal/binary/debuginfod"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/event"
)

// Options say how much to find out, and where to look.
type Options struct {
	// DebugDirs are as in elffile.Options.
	DebugDirs []string
	Demangle  bool
	// DebugInfo adds lines and inlined functions.
	DebugInfo bool
	// Servers, unless it is nil, is asked for the debug files that no folder has.
	Servers *debuginfod.Client
	// Warn may be nil.
	Warn func(string)
}

// warner passes on each warning once, and only the first few.
type warner struct {
	warn func(string)
	mu   sync.Mutex
	said map[string]bool
}

func (w *warner) warnf(format string, args ...any) {
	const most = 8
	text := fmt.Sprintf(format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.warn == nil || w.said[text] || len(w.said) > most {
		return
	}
	if w.said == nil {
		w.said = map[string]bool{}
	}
	if w.said[text] = true; len(w.said) > most {
		text = "further files cannot be read, and some of their addresses have no names"
	}
	w.warn(text)
}

// Kind says what an address points at.
type Kind uint64

const (
	// Exact is the address of the instruction or variable itself.
	Exact Kind = 0
	// Return is a return address. It belongs to the call before it, which may be the last instruction of its function.
	Return Kind = 1
)

// description is what a file says of one address.
type description struct {
	symbol string
	offset uint64 // from the symbol's start
	// function is where in the file the function starts, if only the unwind table knows of it.
	function uint64
	places   []elffile.Place
}

// appendFrames appends the functions inlined at an address, and then the one that holds them.
func (d *description) appendFrames(frames []event.Frame, frame event.Frame, kind Kind) []event.Frame {
	for i, place := range d.places {
		frame.File, frame.Line = place.File, place.Line
		if i < len(d.places)-1 {
			inlined := frame
			inlined.Symbol, inlined.Inlined = place.Function, true
			frames = append(frames, inlined)
		}
	}
	if frame.Symbol = d.symbol; d.symbol != "" {
		frame.Offset = d.offset + uint64(kind)
	}
	frame.FunctionOffset = d.function
	return append(frames, frame)
}

// maxDescriptions bounds the answers that are kept for one file.
const maxDescriptions = 1 << 16

// demangled returns a C++ or Rust name as its source spells it.
func demangled(name string) string {
	const lengthBits = 12 // a name can refer to its own parts, and so grow exponentially
	if !strings.HasPrefix(name, "_Z") && !strings.HasPrefix(name, "_R") {
		return name
	}
	mangled, isStub := strings.CutSuffix(name, "@plt")
	plain, _ := demangle.ToString(mangled, demangle.MaxLength(lengthBits))
	if isStub && plain != "" {
		plain += "@plt"
	}
	return cmp.Or(plain, name)
}
