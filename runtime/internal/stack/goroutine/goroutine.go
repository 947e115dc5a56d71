package goroutine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

const maxGoroutines = 1 << 26

// Runtime is that of one process. It is not safe for concurrent use.
type Runtime struct {
	layout
	memory  *proc.Memory
	all     uint64
	reasons []string
}

// Open takes a Go program, and what a process adds to its addresses.
func Open(file *elffile.File, bias uint64, memory *proc.Memory) (r *Runtime, err error) {
	im := image{file, bias, memory}
	r = &Runtime{memory: memory, reasons: im.waitReasons()}
	if r.layout, err = im.layout(); err == nil {
		r.all, err = im.allGoroutines(r.layout)
	}
	return r, cmp.Or(memory.Err(), err)
}

// Status is what a goroutine is doing.
type Status string

// The statuses.
const (
	Running  Status = "running"
	Runnable Status = "runnable"
	InCall   Status = "syscall"
	Waiting  Status = "waiting"
	Dead     Status = "dead"
)

// statuses is by the runtime's number. One whose stack is being moved runs, for all that can be read of it.
var statuses = []Status{Dead, Runnable, Running, InCall, Waiting, Dead, Dead, Dead, Running, Runnable, Waiting, Dead}

// Goroutine is one as it was at some moment.
type Goroutine struct {
	ID     uint64
	Status Status
	// Reason is the runtime's own word for a wait. Waited counts from the first collection that has met the wait, or is 0.
	Reason string
	Waited time.Duration
	// PC, SP and FP count if it is parked.
	PC, SP, FP uint64
	// Start is its first function, and CreatedAt the return address of its go statement.
	Start, CreatedAt uint64
	// Thread is the one that it is on, as that knows itself, or 0.
	Thread uint64
	// FindObjects sets these.
	Channels []uint64
	Lock     uint64

	runtime *Runtime
	address uint64
	content []byte
}

// All yields each goroutine, and at last an error if some could not be read.
func (r *Runtime) All(yield func(*Goroutine, error) bool) {
	header := r.memory.Fresh(r.all, 16)
	if len(header) < 16 || binary.LittleEndian.Uint64(header[8:]) > maxGoroutines {
		yield(nil, cmp.Or(r.memory.Err(), errors.New("their list is damaged")))
		return
	}
	array, count := binary.LittleEndian.Uint64(header), int(binary.LittleEndian.Uint64(header[8:]))
	const batch = 1 << 16
	var unread int
	for first := 0; first < count && r.memory.Err() == nil; first += batch {
		wanted := min(batch, count-first)
		pointers := r.memory.Fresh(array+8*uint64(first), 8*wanted)
		for unread += wanted - len(pointers)/8; len(pointers) >= 8; pointers = pointers[8:] {
			g := &Goroutine{runtime: r, address: binary.LittleEndian.Uint64(pointers)}
			if !g.read() {
				unread++
			} else if !yield(g, nil) {
				return
			}
		}
	}
	if err := r.memory.Err(); err != nil {
		yield(nil, err)
	} else if unread > 0 {
		yield(nil, fmt.Errorf("%d of %d entries of their list are damaged", unread, count))
	}
}

func (g *Goroutine) word(offset uint64) uint64 { return binary.LittleEndian.Uint64(g.content[offset:]) }

// read reports whether there is a goroutine at its address. Whatever is read of the process after it is as new as that.
func (g *Goroutine) read() bool {
	const beingScanned = 0x1000
	r := g.runtime
	*g = Goroutine{runtime: r, address: g.address, Status: Dead, content: r.memory.Fresh(g.address, r.size)}
	if r.memory.Forget(); len(g.content) < r.size {
		return false
	}
	status := uint32(g.word(r.status)) &^ beingScanned
	if int(status) >= len(statuses) {
		return false
	}
	if g.Status = statuses[status]; g.Status == Dead {
		return true
	}
	g.ID, g.Start, g.CreatedAt = g.word(r.id), g.word(r.start), g.word(r.createdAt)
	g.PC, g.SP, g.FP = g.word(r.pc), g.word(r.sp), g.word(r.fp)
	if m := g.word(r.m); m != 0 {
		g.Thread = r.memory.Pointer(m + r.thread)
	}
	if g.Status == InCall {
		if g.PC, g.SP = g.word(r.callPC), g.word(r.callSP); r.callFP != 0 {
			g.FP = g.word(r.callFP)
		}
	}
	if g.Status == Waiting {
		g.describeWait()
	}
	return g.word(r.self) == g.address
}

func (g *Goroutine) describeWait() {
	r := g.runtime
	number := int(g.content[r.reason])
	if g.Reason = fmt.Sprint("reason ", number); number < len(r.reasons) {
		g.Reason = cmp.Or(r.reasons[number], "waiting")
	}
	var now unix.Timespec
	if since := int64(g.word(r.since)); since > 0 && unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) == nil {
		g.Waited = max(time.Duration(now.Nano()-since), 0)
	}
}

// IsParked reports whether its stack can be walked.
func (g *Goroutine) IsParked() bool { return g.Status != Running && g.Status != Dead }

// HasStarted is false until it has first been given a thread.
func (g *Goroutine) HasStarted() bool { return g.PC != g.Start }

// Stands reports whether it is where it was when it was read. If not, it is read again.
func (g *Goroutine) Stands() bool {
	r := g.runtime
	now := r.memory.Fresh(g.address, r.size)
	stands := len(now) == r.size
	for _, offset := range []uint64{r.stackLow, r.sp, r.pc, r.callSP, r.callPC, r.id, r.waiting} {
		stands = stands && bytes.Equal(now[offset:offset+8], g.content[offset:offset+8])
	}
	if stands && now[r.status] == g.content[r.status] {
		return true
	}
	if !g.read() {
		g.Status = Dead
	}
	return false
}

// FindObjects finds the channels or the lock of a goroutine that waits for any.
func (g *Goroutine) FindObjects() {
	const maxCases, searchedWords = 64, 48
	r := g.runtime
	isOwn := func(sudog uint64) bool { return sudog%8 == 0 && r.memory.Pointer(sudog+r.sudogG) == g.address }
	switch {
	case strings.HasPrefix(g.Reason, "chan ") || strings.HasPrefix(g.Reason, "select"):
		for sudog := g.word(r.waiting); sudog != 0 && isOwn(sudog) && len(g.Channels) < maxCases; sudog = r.memory.Pointer(sudog + r.sudogNext) {
			g.Channels = append(g.Channels, r.memory.Pointer(sudog+r.sudogChannel))
		}
	case strings.HasPrefix(g.Reason, "sync.") && g.Reason != "sync.Cond.Wait" || g.Reason == "semacquire":
		// Its sudog is in a local variable. One that has served an earlier wait has no element.
		for at := g.SP; at < g.SP+8*searchedWords && g.Lock == 0; at += 8 {
			if sudog := r.memory.Pointer(at); sudog>>32 != 0 && isOwn(sudog) {
				g.Lock = r.memory.Pointer(sudog + r.sudogElement)
			}
		}
		if g.Lock != 0 {
			g.Lock -= semaphoreOffsets[g.Reason]
		}
	}
}

// semaphoreOffsets says where each lock has the semaphore of a wait.
var semaphoreOffsets = map[string]uint64{"sync.Mutex.Lock": 4, "sync.RWMutex.Lock": 8, "sync.RWMutex.RLock": 12, "sync.WaitGroup.Wait": 8}
