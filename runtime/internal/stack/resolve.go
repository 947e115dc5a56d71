package stack

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/symbol"
)

// blob is a captured value; see bpf/object/stacks.go.
type blob []byte

func (b blob) words() int { return len(b) / 8 }

func (b blob) word(i int) uint64 {
	if i >= b.words() {
		return 0
	}
	return binary.NativeEndian.Uint64(b[8*i:])
}

func (b blob) time() uint64           { return b.word(object.StackTimeWord) }
func (b blob) info() object.StackInfo { return object.StackInfo(b.word(object.StackInfoWord)) }

// split returns what follows a header of so many words.
func (b blob) split(header int) (branches []branch, addresses []uint64) {
	return b.splitIn(nil, header)
}

// splitIn is split that puts the addresses in the memory of room, if they fit.
func (b blob) splitIn(room []uint64, header int) (branches []branch, addresses []uint64) {
	i := header
	for ; len(branches) < b.info().Branches() && i+1 < b.words(); i += 2 {
		branches = append(branches, branch{b.word(i), b.word(i + 1)})
	}
	addresses = slices.Grow(room[:0], max(b.words()-i, 0))
	for ; i < b.words(); i++ {
		addresses = append(addresses, b.word(i))
	}
	return branches, addresses
}

// Stack resolves a kernel or user stack.
func (r *Resolver) Stack(mark typetag.Kind, data []byte) *event.Stack {
	stack := new(event.Stack)
	r.FillStack(stack, mark, data)
	return stack
}

// A lookup is the memory that naming one stack takes. It is used again, since
// garbage would make the collector search a large map over and over.
type lookup struct {
	addresses []uint64
	memory    symbol.Memory
}

var lookups = sync.Pool{New: func() any { return new(lookup) }}

// FillStack is Stack into the memory of an earlier result; see event.Scope.StackIn.
func (r *Resolver) FillStack(stack *event.Stack, mark typetag.Kind, data []byte) {
	l := lookups.Get().(*lookup)
	defer lookups.Put(l)
	if mark == typetag.Kstack {
		r.kernelStack(stack, data, l)
	} else {
		r.userStack(stack, data, l)
	}
}

// kindAt tells the running instruction from the return addresses after it.
func kindAt(depth int) symbol.Kind {
	if depth == 0 {
		return symbol.Exact
	}
	return symbol.Return
}

func (r *Resolver) kernelStack(stack *event.Stack, b blob, l *lookup) {
	_, l.addresses = b.splitIn(l.addresses, object.KernelStackHeader)
	frames := stack.Frames[:0]
	if frames == nil {
		frames = make([]event.Frame, 0, len(l.addresses))
	}
	for i, address := range l.addresses {
		frames = r.kernel.AppendFrames(frames, address, kindAt(i), b.time())
	}
	*stack = event.Stack{Source: event.SourceKernel, Truncated: len(l.addresses) > 0 && len(l.addresses) == b.info().Limit(), Frames: frames}
}

// UserSymbol resolves the value of usym.
func (r *Resolver) UserSymbol(data []byte) event.Frame {
	b := blob(data)
	return r.userSymbol(b.info().PID(), b.word(object.UserStackHeader), b.time())
}

func (r *Resolver) userSymbol(pid uint32, address, time uint64) event.Frame {
	memory := r.processes.Memory(pid, time, address)
	return outermost(memory.AppendVariable(make([]event.Frame, 0, 1), address))
}

// Symbol resolves an address as of a boot time: in the kernel if pid is 0, else in that process.
func (r *Resolver) Symbol(pid uint32, address, time uint64) event.Frame {
	if pid != 0 {
		return r.userSymbol(pid, address, time)
	}
	return outermost(r.kernel.AppendFrames(make([]event.Frame, 0, 1), address, symbol.Exact, time))
}

// outermost returns the real function among those at one address.
func outermost(frames []event.Frame) event.Frame { return frames[len(frames)-1] }

// Branches resolves the kernel's last branches, without those that the probe took itself.
func (r *Resolver) Branches(data []byte) []event.Branch {
	b := blob(data)
	taken, _ := b.split(object.KernelStackHeader)
	branches := make([]event.Branch, len(taken))
	for i, t := range taken {
		branches[i] = event.Branch{From: r.Symbol(0, t.from, b.time()), To: r.Symbol(0, t.to, b.time())}
	}
	return trimProbe(branches)
}
