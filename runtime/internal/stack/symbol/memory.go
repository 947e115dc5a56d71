package symbol

import (
	"slices"
	"time"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// Memory is the code of one process at one time.
type Memory struct {
	cache    *tableCache
	time     uint64
	mappings []mapping
	unlisted bool
	perfMap  *perfMap
}

// Memory returns what a process had mapped at a boot time. If the address hint is in
// none of it, the process is read from /proc again, should it still be there.
func (p *Processes) Memory(pid uint32, when, hint uint64) Memory {
	const rescanAfter = uint64(time.Second)
	memory := Memory{cache: &p.cache, time: when, unlisted: true}
	if pid == 0 { // outside ktrace's pid namespace
		return memory
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.at(pid, when)
	if s == nil && p.byPID[pid] == nil {
		s = p.scan(pid, 0)
	} else if s == nil {
		return memory
	}
	memory.mappings = s.mappings
	missed := memory.find(hint) == nil && when > s.scanned && proc.Now()-s.scanned > rescanAfter
	if s.until == forever && (missed || s.stale > s.scanned) {
		p.rescan(s, max(min(s.stale, when), s.from))
		memory.mappings = s.mappings
	}
	// Inside execve, the registers are still those of the program before.
	if before := s.earlier; memory.find(hint) == nil && before != nil && before.until == s.from {
		if old := (Memory{time: when, mappings: before.mappings}); old.find(hint) != nil {
			s, memory.mappings = before, before.mappings
		}
	}
	memory.unlisted, memory.perfMap = s.unlisted || s.stale != 0 || len(s.mappings) == 0, s.perfMap
	return memory
}

func (m *Memory) find(address uint64) *mapping {
	for i := range slices.Backward(m.mappings) {
		if found := &m.mappings[i]; found.start <= address && address < found.end && found.from <= m.time {
			return found
		}
	}
	return nil
}

// Code is a place in a mapped file.
type Code struct {
	// Path is empty in anonymous memory.
	Path   string
	Offset uint64
	// File is nil for the vDSO, and for a file that was not found. It is closed when its last process is forgotten.
	File *proc.File
	root *proc.Root
}

// Open reads the file's headers. It sets the options that say where the file is from.
func (c Code) Open(options elffile.Options) (*elffile.File, error) {
	if c.File != nil {
		options.Path, options.Root = c.Path, c.root
		return elffile.Open(c.File.Reader(), c.File.Size, options)
	}
	vdso, err := proc.ReadVDSO()
	if err != nil {
		return nil, err
	}
	return elffile.Open(vdso, vdso.Size(), elffile.Options{})
}

func (f *file) asCode() Code {
	if s := f.source.Load(); s != nil {
		return Code{Path: f.path, File: s.File, root: s.root}
	}
	return Code{Path: f.path}
}

// Code says what is mapped at an address, and never waits for a file's tables.
func (m *Memory) Code(address uint64) (code Code, mapped bool) {
	found := m.find(address)
	if found != nil && found.file != nil {
		code = found.file.asCode()
		code.Offset = address - found.start + found.offset
	}
	return code, found != nil
}

// MayBeCode is false if the address is known to be outside executable memory.
func (m *Memory) MayBeCode(address uint64) bool { return m.unlisted || m.find(address) != nil }

// AppendFrames appends the functions inlined at an address, and then the one that holds it.
func (m *Memory) AppendFrames(frames []event.Frame, address uint64, kind Kind) []event.Frame {
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	frame, inside := event.Frame{Address: address}, address-uint64(kind)
	d := &description{}
	found := m.find(inside)
	if found != nil && found.file != nil {
		frame.Object, frame.FileOffset = found.file.path, address-found.start+found.offset
		d = m.cache.describe(found.file, frame.FileOffset-uint64(kind))
		frame.BuildID = found.file.buildID
	}
	if m.perfMap != nil && d.symbol == "" && (found == nil || found.file == nil || found.file.isMemory()) {
		if m.time >= m.perfMap.checked {
			m.perfMap.update(&m.cache.warner)
		}
		if jitted := m.perfMap.find(inside); jitted.symbol != "" {
			d, frame = &jitted, event.Frame{Address: address, Object: m.perfMap.path}
		}
		m.cache.touch(m.perfMap)
	}
	return d.appendFrames(frames, frame, kind)
}

// AppendVariable is AppendFrames for an address that may be data. Only code is
// announced, so it assumes that the file whose code lies nearest below was loaded whole.
func (m *Memory) AppendVariable(frames []event.Frame, address uint64) []event.Frame {
	if m.find(address) != nil {
		return m.AppendFrames(frames, address, Exact)
	}
	var nearest *mapping
	for i := range m.mappings {
		if c := &m.mappings[i]; c.file != nil && c.from <= m.time && c.end <= address && (nearest == nil || c.end >= nearest.end) {
			nearest = c
		}
	}
	m.cache.mu.Lock()
	defer m.cache.mu.Unlock()
	frame := event.Frame{Address: address}
	if place, ok := m.locateIn(nearest, address); ok {
		if s, ok := place.file.image.Symbol(place.address); ok {
			frame.Symbol, frame.Offset, frame.Object = m.cache.spell(s.Name), place.address-s.Start, place.file.path
		}
	}
	return append(frames, frame)
}

// location is a link-time address in a file whose image is loaded.
type location struct {
	file    *file
	address uint64
}

func (m *Memory) locate(address uint64) (location, bool) { return m.locateIn(m.find(address), address) }

func (m *Memory) locateIn(found *mapping, address uint64) (location, bool) {
	if found == nil || found.file == nil || m.cache.image(found.file) == nil {
		return location{}, false
	}
	// A mapping starts at a page, which may be before its segment does, and likewise ends after it.
	for _, anchor := range []uint64{address, found.start, found.start + (found.end-found.start)/2} {
		if linked, ok := found.file.image.Address(anchor - found.start + found.offset); ok && anchor < found.end {
			return location{found.file, linked + address - anchor}, true
		}
	}
	return location{}, false
}

// Place is an address in a process.
type Place struct {
	PID     uint32
	Address uint64
}

// Mappings returns the starts of the mappings of files that the living processes have, as far as they are wanted.
func (p *Processes) Mappings(wanted func(pid uint32, path string) bool) (places []Place) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for pid, s := range p.byPID {
		for _, m := range s.mappings {
			if s.until == forever && m.file != nil && wanted(pid, m.file.path) {
				places = append(places, Place{pid, m.start})
			}
		}
	}
	return places
}

// HasFile reports whether the process has mapped a file whose path matches.
func (m *Memory) HasFile(matches func(path string) bool) bool {
	return slices.ContainsFunc(m.mappings, func(mapped mapping) bool { return mapped.file != nil && matches(mapped.file.path) })
}

// Files yields the start of each mapping of a file's code, oldest first.
func (m *Memory) Files(yield func(address uint64, code Code) bool) {
	for i := range m.mappings {
		mapped := &m.mappings[i]
		if mapped.file == nil || m.find(mapped.start) != mapped {
			continue
		}
		code := mapped.file.asCode()
		if code.Offset = mapped.offset; code.File != nil && !yield(mapped.start, code) {
			return
		}
	}
}
