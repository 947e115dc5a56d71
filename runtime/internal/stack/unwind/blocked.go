package unwind

import (
	"fmt"
	"os"
	"path"
	"runtime"

	"github.com/ianlancetaylor/demangle"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/binary/cfi"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// Sleepers finds the stacks of a process's threads while they are blocked, from outside and with no probe.
type Sleepers struct {
	pid      int
	mappings []proc.Mapping
	files    map[proc.FileID]sleeperFile
}

type sleeperFile struct {
	*elffile.File
	table table
}

// NewSleepers reads the process's mappings.
func NewSleepers(pid int) *Sleepers {
	return &Sleepers{pid: pid, mappings: proc.CodeMappings(pid), files: map[proc.FileID]sleeperFile{}}
}

// Close closes the files.
func (s *Sleepers) Close() {
	for _, file := range s.files {
		if file.File != nil {
			file.Close()
		}
	}
}

// at returns the file that has an address, which is empty if it cannot be read, and the offset in it.
func (s *Sleepers) at(address uint64) (file sleeperFile, m proc.Mapping, offset uint64, isCode bool) {
	for _, m := range s.mappings {
		if address < m.Start || address >= m.End {
			continue
		}
		file, known := s.files[m.FileID]
		if !known {
			if file.File, _ = elffile.OpenPath(m.Link(s.pid)); file.File != nil {
				rows, rules := file.UnwindInfo().Rows()
				file.table = newTable(rows, rules, file.CodeSegments())
			}
			s.files[m.FileID] = file
		}
		return file, m, address - m.Start + m.Offset, true
	}
	return file, m, 0, false
}

// Stack names the frames of a thread, of which the kernel tells only two registers.
func (s *Sleepers) Stack(sp, pc uint64) (names []string) {
	const maxBytes, maxFrames = 128 << 10, 64
	w := &walker{stackCopy: stackCopy{PC: pc, Start: sp, Known: 1 << cfi.SP, Limit: maxFrames}, arch: cfi.AMD64, stack: make([]byte, maxBytes)}
	if w.Registers[cfi.SP] = sp; runtime.GOARCH == "arm64" {
		w.arch = cfi.ARM64
	}
	var size int
	if memory, err := os.Open(proc.Path(s.pid, "mem")); err == nil {
		size, _ = memory.ReadAt(w.stack, int64(sp)) // it stops at the end of the stack
		memory.Close()
	}
	w.stack, w.ruleAt = w.stack[:size], func(address uint64) (cfi.Rule, object.StackEnd) {
		switch file, _, offset, isCode := s.at(address); {
		case !isCode:
			return cfi.Rule{}, object.EndNotCode
		case file.File != nil:
			return file.table.rule(offset), goesOn
		}
		return cfi.Rule{}, goesOn
	}
	frames, end := w.walk()
	for _, frame := range frames {
		names = append(names, s.name(frame&^(object.StackExact|object.StackGuessed)-1))
	}
	if end != object.EndOutermost {
		names = append(names, "[incomplete]")
	}
	return names
}

func (s *Sleepers) name(address uint64) string {
	file, m, offset, _ := s.at(address)
	if file.File != nil {
		linked, _ := file.Address(offset)
		if symbol, named := file.Symbol(linked); named {
			return fmt.Sprintf("%s+%d", demangle.Filter(symbol.Name, demangle.NoParams), linked+1-symbol.Start)
		}
	}
	return fmt.Sprintf("%s+%#x", path.Base(m.Path), offset+1)
}
