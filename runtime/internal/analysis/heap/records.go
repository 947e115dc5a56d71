package heap

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
	stacktrace "github.com/ktrace/ktrace/runtime/internal/stack"
)

// A reader takes one kind of the records of leaks.kt.
type reader struct {
	values int
	take   func(a *analyser, r *event.Record, fields decode.Value) error
}

var readers = map[string]reader{
	"older":     {1, (*analyser).takeOptions},
	"tick":      {1, func(a *analyser, _ *event.Record, _ decode.Value) error { a.tick(); return nil }},
	"allocated": about(3, (*analyser).takeAllocated),
	"pooled":    about(4, (*analyser).takePooled),
	"born":      about(2, (*analyser).takeBorn),
	"freed":     about(1, (*analyser).takeFreed),
	"replaced":  about(2, (*analyser).takeReplaced),
	"mapped":    about(3, (*analyser).takeMapped),
	"unmapped":  about(2, (*analyser).takeUnmapped),
	"remapped":  about(5, (*analyser).takeRemapped),
	"touched":   about(2, (*analyser).takeTouched),
	"opened":    about(2, (*analyser).takeOpened),
	"paired":    about(2, (*analyser).takePaired),
	"closed":    about(2, (*analyser).takeClosed),
	"started":   about(2, (*analyser).takeStarted),
	"ended":     {1, (*analyser).takeEnded},
	"executed":  about(1, (*analyser).takeExecuted),
	"exited":    {1, (*analyser).takeExited},
}

// about makes the reader of a record that is about the process which sent it.
func about(values int, take func(*analyser, *process, *event.Record, decode.Value)) reader {
	return reader{values, func(a *analyser, r *event.Record, fields decode.Value) error {
		p := a.process(r.PID())
		if p.comm == "" {
			p.comm = event.Text(r.Comm())
		}
		take(a, p, r, fields)
		return nil
	}}
}

// readerOf checks the record's shape, since a script may be a changed copy.
func readerOf(schema *event.Schema) (reader, error) {
	if members := schema.Plan.Root.Members; len(members) > 0 && readers[members[0].Name].values == len(members) {
		return readers[members[0].Name], nil
	}
	return reader{}, fmt.Errorf("%s:%d: the tool %s has no use for such a record: in its script, print with printf", schema.Place.File, schema.Place.Line, toolName)
}

func (a *analyser) takeOptions(_ *event.Record, fields decode.Value) error {
	older := fields.Member(0).Int()
	if older < 0 {
		return fmt.Errorf("--older cannot be %d: give a time, such as 10s", older)
	}
	a.older = uint64(older)
	return nil
}

func (a *analyser) originOf(r *event.Record, stack decode.Value) origin {
	return origin{r.Time(), a.stacks.hold(stack.Bytes().Data)}
}

func familyOf(function string) family {
	switch {
	case function == goMalloc:
		return golang
	case strings.HasPrefix(function, "Py"):
		return python
	}
	return native
}

func (a *analyser) takeAllocated(p *process, r *event.Record, fields decode.Value) {
	b := block{size: fields.Member(1).Uint(), family: familyOf(r.Schema.Func)}
	a.allocate(p, r, fields.Member(0).Uint(), b, stacktrace.AtCall(fields.Member(2).Bytes().Data))
}

// takePooled passes over what is no pool, in case other code has the same instructions.
func (a *analyser) takePooled(p *process, r *event.Record, fields decode.Value) {
	if size := fields.Member(3).Uint(); size == 4<<10 || size == 16<<10 {
		p.poolBits = uint8(bits.TrailingZeros64(size))
		b := block{size: fields.Member(1).Uint(), family: python, poolBits: p.poolBits}
		a.allocate(p, r, fields.Member(0).Uint(), b, fields.Member(2).Bytes().Data)
	}
}

// takeBorn finds the object's block, in which the collector's links and two more words may come first.
func (a *analyser) takeBorn(p *process, r *event.Record, fields decode.Value) {
	object := fields.Member(0).Uint()
	address, size := object, uint64(0)
	for offset := uint64(0); offset <= maxObjectOffset && size == 0; offset += 16 {
		if b := p.blocks[object-offset]; b.poolBits != 0 && offset < b.size {
			address, size = object-offset, b.size
		}
	}
	if size == 0 && a.opened != 0 && p.poolBits != 0 {
		address, size = p.blockOf(object)
	}
	if size != 0 {
		b := block{size: size, family: python, poolBits: p.poolBits, isObject: true, objectAt: uint8(object - address)}
		a.allocate(p, r, address, b, fields.Member(1).Bytes().Data)
	}
}

// allocate lets the outer call win, where one function of an allocator calls another.
func (a *analyser) allocate(p *process, r *event.Record, address uint64, b block, blob []byte) {
	a.free(p, address)
	b.isRecycled = a.meet(p, address, false)
	b.isUnique = p.resizing == r.TID()
	p.hasAllocated, p.resizing = true, 0
	switch {
	case a.opened == 0, r.Time() < a.start, b.family == golang && b.size == 0:
		return
	case a.blocks >= maxBlocks:
		p.dropped++
		return
	case b.family == golang:
		p.collector.open(p.pid)
	}
	b.origin = origin{r.Time(), a.stacks.hold(blob)}
	p.blocks[address] = b
	a.blocks++
}

func (a *analyser) takeFreed(p *process, _ *event.Record, fields decode.Value) {
	a.meet(p, fields.Member(0).Uint(), true)
	a.free(p, fields.Member(0).Uint())
}

// meet reports whether an address held a block when the window opened, which it has since seen freed.
func (a *analyser) meet(p *process, address uint64, inFree bool) bool {
	const maxMet = 1 << 18
	if a.sampler == nil || a.opened == 0 || len(p.wasOld) >= maxMet {
		return false
	}
	wasOld, isMet := p.wasOld[address]
	if !isMet {
		p.wasOld[address] = inFree
	}
	return wasOld
}

func (a *analyser) takeReplaced(p *process, r *event.Record, fields decode.Value) {
	address := fields.Member(0).Uint()
	b, isKnown := p.blocks[address]
	if !isKnown || b.content != nil {
		p.resizing = r.TID()
	}
	if isKnown && b.born < fields.Member(1).Uint() {
		a.free(p, address)
	}
}

func (a *analyser) free(p *process, address uint64) {
	b, isKnown := p.blocks[address]
	if !isKnown {
		return
	}
	isLongOpen := a.opened != 0 && a.now > a.opened+longWindow
	if age := a.now - b.born; b.content != nil && b.family != golang && !isLongOpen && age >= settling(a.now-p.start) {
		b.stack.users++
		p.ghosts = append(p.ghosts, ghost{b, address, age})
	}
	a.remove(p, address, b)
}

func extent(fields decode.Value, first int) (start, end uint64) {
	start = fields.Member(first).Uint()
	return start, start + min(wholePages(fields.Member(first+1).Uint()), math.MaxUint64-start)
}

func (a *analyser) takeMapped(p *process, r *event.Record, fields decode.Value) {
	if start, end := extent(fields, 0); start < end {
		p.mappings.add(a.stacks, mapping{origin: a.originOf(r, fields.Member(2)), start: start, end: end})
	}
}

func (a *analyser) takeUnmapped(p *process, _ *event.Record, fields decode.Value) {
	if start, end := extent(fields, 0); start < end && start == wholePages(start) { // or else the call fails
		p.mappings.remove(a.stacks, start, end)
	}
}

// takeRemapped passes over a mapping that is older than the trace, since that may be a file's.
func (a *analyser) takeRemapped(p *process, r *event.Record, fields decode.Value) {
	from, to := extent(fields, 2)
	if p.mappings.at(from) != nil {
		p.mappings.remove(a.stacks, from, to)
		start, end := extent(fields, 0)
		p.mappings.add(a.stacks, mapping{origin: a.originOf(r, fields.Member(4)), start: start, end: end})
	}
}

func (a *analyser) open(p *process, fd uint32, from origin) {
	p.close(a.stacks, fd, fd)
	p.descriptors[fd] = descriptor{origin: from}
}

func (a *analyser) takeOpened(p *process, r *event.Record, fields decode.Value) {
	a.open(p, uint32(fields.Member(0).Uint()), a.originOf(r, fields.Member(1)))
}

func (a *analyser) takePaired(p *process, r *event.Record, fields decode.Value) {
	both := fields.Member(0).Uint()
	a.open(p, uint32(both), a.originOf(r, fields.Member(1)))
	a.open(p, uint32(both>>32), a.originOf(r, fields.Member(1)))
}

func (a *analyser) takeClosed(p *process, _ *event.Record, fields decode.Value) {
	p.close(a.stacks, uint32(fields.Member(0).Uint()), uint32(fields.Member(1).Uint()))
}

func (a *analyser) takeStarted(p *process, r *event.Record, fields decode.Value) {
	p.threads[uint32(fields.Member(0).Uint())] = a.originOf(r, fields.Member(1))
}

func (a *analyser) takeEnded(r *event.Record, fields decode.Value) error {
	if p, thread := a.processes[r.PID()], uint32(fields.Member(0).Uint()); p != nil && p.threads[thread].stack != nil {
		a.stacks.release(p.threads[thread].stack)
		delete(p.threads, thread)
	}
	return nil
}

func (a *analyser) takeExecuted(p *process, r *event.Record, _ decode.Value) {
	a.forget(p)
	a.before[p.pid] = p.measured.progress
	p = a.process(r.PID())
	p.comm, p.firstResident = event.Text(r.Comm()), resident{time: a.now}
}

// takeExited reports what a process held when it ended. Two of its threads may both tell of that.
func (a *analyser) takeExited(r *event.Record, _ decode.Value) error {
	p := a.processes[r.PID()]
	if p == nil {
		return nil
	}
	defer a.forget(p)
	delete(a.before, p.pid)
	return a.send(p)
}
