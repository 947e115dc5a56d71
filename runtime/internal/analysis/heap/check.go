package heap

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// Between windows nothing tells of a free. But most allocators write into a block that they take back, and the
// next owner writes into it under any allocator, while a block that has leaked is left alone. So a block counts as held
// for as long as its start is unchanged. That fails where the next owner writes the very same, which ghosts and replacingClasses show.

// content is the start of a block, and zeros past its end.
type content [64]byte

type ghost struct {
	block
	address uint64
	// age is what it had when it was seen to be freed.
	age uint64
}

// A scan reads blocks in the order of their addresses, and keeps only a few pages.
type scan struct {
	*proc.Memory
	reads int
	// pool is the last of Python's that has been read.
	pool pool
}

func (p *process) scan() *scan { return &scan{Memory: proc.OpenMemory(proc.LiveThread(int(p.pid)))} }

// content returns nil if the block is not mapped.
func (s *scan) content(address, size uint64) *content {
	if s.reads++; s.reads%1024 == 0 {
		s.Forget()
	}
	c := new(content)
	if !s.Read(c[:min(size, uint64(len(c)))], address) {
		return nil
	}
	return c
}

// hasChanged is false if the process cannot be read at all.
func (s *scan) hasChanged(address uint64, b block) bool {
	now := s.content(address, b.size)
	if now == nil {
		return s.Err() == nil
	}
	// Python's collector moves a live object from list to list. Its links come first, or after two words.
	for at := uint64(0); b.family == python && at <= 16 && *now != *b.content; at += 16 {
		const flags = 3
		next := binary.LittleEndian.Uint64(now[at:]) &^ flags
		if next == 0 && b.size > at+16 && now[at+16] != 0 && binary.LittleEndian.Uint64(now[at+8:])&^flags == 0 || next != 0 && s.Pointer(next+8)&^flags == address+at {
			copy(now[at:at+16], b.content[at:])
		}
	}
	return *now != *b.content
}

func (p *process) addresses(wanted func(block) bool) (addresses []uint64) {
	for address, b := range p.blocks {
		if wanted(b) {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

// readNew gives content to the blocks that lack it, and returns them.
func (p *process) readNew(sampledFrom uint64) []uint64 {
	s, addresses := p.scan(), p.addresses(func(b block) bool { return b.content == nil })
	for _, address := range addresses {
		b := p.blocks[address]
		if b.poolBits != 0 && s.isFree(address, b) {
			continue
		}
		b.content, b.isSample = s.content(address, b.size), b.born >= sampledFrom && !b.isUnique
		p.blocks[address] = b
	}
	p.noteFailure(s.Err())
	return addresses
}

func (p *process) noteFailure(err error) {
	if err != nil && !errors.Is(err, unix.ESRCH) {
		p.failure = err
	}
}

// check drops the blocks that have been freed without a record.
func (a *analyser) check(p *process) {
	began := proc.Now()
	counts, err := readProgress(a.run)
	p.noteFailure(err)
	p.readResident()
	p.findHidden()
	a.checkTouches(p)
	hasMissed := a.sweep(p)
	s := p.scan()
	goesByContent := func(b block) bool { return b.content != nil && (b.family != golang || hasMissed) }
	for _, address := range p.addresses(func(b block) bool { return b.poolBits != 0 || goesByContent(b) }) {
		if b := p.blocks[address]; b.poolBits != 0 && s.isFree(address, b) || goesByContent(b) && s.hasChanged(address, b) {
			a.remove(p, address, b)
		}
	}
	p.ghosts = slices.DeleteFunc(p.ghosts, func(g ghost) bool {
		isLaid := g.age < settling(a.now-p.start) || s.hasChanged(g.address, g.block) || g.poolBits != 0 && s.isFree(g.address, g.block)
		if isLaid {
			a.stacks.release(g.stack)
		}
		return isLaid
	})
	for i := range p.mappings {
		const isMapped = 2 // a flag in the size of a chunk
		if m := &p.mappings[i]; p.isSampled && !m.isChunk {
			header := s.Fresh(m.start+8, 8)
			m.isChunk = len(header) == 8 && binary.LittleEndian.Uint64(header) == m.end-m.start|isMapped
		}
	}
	p.noteFailure(s.Err())
	if s.Err() == nil && proc.Running(proc.LiveThread(int(p.pid))) {
		p.checked, p.checkedRecords = began, a.now
		if progress, isCounted := counts[p.pid]; isCounted { // the maps are gone at the end
			p.measured = moment{began, progress}
		}
	}
	p.earliestCheck = began + restAfter(began)
	p.nextCheck = max(p.earliestCheck, began+second/2)
}

// hiddenHeaps has, by the start of a file's name, the runtimes that share out their memory themselves.
var hiddenHeaps = [][2]string{
	{"libjvm.so", "the JVM's"}, {"libnode.so", "V8's"}, {"libv8", "V8's"}, {"libruby", "Ruby's"}, {"libphp", "PHP's"}, {"libcoreclr", ".NET's"},
}

var hiddenInPrograms = map[string]string{"node": "V8's", "nodejs": "V8's", "ruby": "Ruby's", "php": "PHP's", "php-fpm": "PHP's", "beam.smp": "Erlang's"}

func (p *process) findHidden() {
	for _, m := range proc.CodeMappings(proc.LiveThread(int(p.pid))) {
		path, _ := m.Name()
		p.isPython = p.isPython || isIn(event.Frame{Object: path}, "python", "libpython")
		for _, known := range hiddenHeaps {
			if isIn(event.Frame{Object: path}, known[0]) {
				p.hidden = known[1]
			}
		}
		if owner := hiddenInPrograms[strings.TrimRight(path[strings.LastIndex(path, "/")+1:], "0123456789.")]; owner != "" {
			p.hidden = owner
		}
	}
}
