package symbol

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// The kernel's sideband records do not tell all. They end when a process runs a setuid
// program, say nothing of mremap, and show only anonymous memory where a program
// has copied its code to huge pages. These functions fill those gaps.

// Confirm takes a mapping that a probe has seen, which has no path, and adds it if no notice has told of it.
func (p *Processes) Confirm(pid uint32, m proc.Mapping, size int64, time uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.at(pid, time)
	if s == nil {
		s = p.scan(pid, 0)
	}
	memory := Memory{time: time, mappings: s.mappings}
	agrees := func(address uint64) bool {
		known := memory.find(address)
		if known == nil || known.file == nil || known.start-known.offset != m.Start-m.Offset {
			return false
		}
		source := known.file.source.Load()
		return source == nil || source.Size == size || known.file.isMemory()
	}
	if !agrees(m.Start) || !agrees(m.End-1) {
		m.Path = p.pathOf(int(pid), m)
		p.add(s, m, time)
	}
}

func (p *Processes) pathOf(pid int, m proc.Mapping) string {
	for id := range p.files.open {
		if id.device == m.Device && id.inode == m.Inode {
			return id.path
		}
	}
	path, _ := proc.WithTimeout(func() (string, error) { return m.FindPath(pid), nil })
	if path == "" {
		return fmt.Sprintf("[inode %d]", m.Inode)
	}
	return path
}

func mayHoldMovedCode(m proc.Mapping) bool {
	return m.Inode == 0 && m.Path != proc.PathVDSO || strings.HasPrefix(m.Path, "/anon_hugepage")
}

// replacesProgram reports whether a mapping takes the place of the program's own code, which is never unloaded.
func (s *space) replacesProgram(m proc.Mapping) bool {
	return s.program != nil && mayHoldMovedCode(m) &&
		slices.ContainsFunc(s.mappings, func(old mapping) bool { return old.file == s.program && old.start < m.End && m.Start < old.end })
}

// asProgram returns the part of the program's file that an anonymous mapping has a copy of.
func asProgram(pid int, m, program proc.Mapping) proc.Mapping {
	if !mayHoldMovedCode(m) || m.Start >= program.End || m.End <= program.Start {
		return m
	}
	segments, _ := proc.WithTimeout(func() ([]elffile.CodeSegment, error) {
		file, err := proc.Open(proc.Path(pid, "exe"))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		image, err := elffile.Open(file.Reader(), file.Size, elffile.Options{})
		if err != nil {
			return nil, err
		}
		return image.CodeSegments(), nil
	})
	if len(segments) > 0 {
		m.Offset, m.FileID, m.Path = segments[0].Offset+m.Start-program.Start, program.FileID, program.Path
	}
	return m
}
