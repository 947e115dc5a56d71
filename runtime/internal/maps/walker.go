package maps

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// A walker reads a map while probes are live. The map system calls will not do
// for that: while one runs, the kernel skips kprobes and tracepoints on its CPU.
// So a small BPF program copies the elements into a buffer that is mapped here.
type walker struct {
	source  *ebpf.Map
	layout  *layout
	program *ebpf.Program
	buffer  *ebpf.Map
	memory  []byte
}

// walkRequest is the program's context.
type walkRequest struct {
	Count uint64 // 0; coming from outside, it is unknown to the verifier
	Take  uint64 // 1 to copy and delete only the generations before Bound
	Bound uint64
}

// Offsets in walkRequest.
const (
	requestCount = 0
	requestTake  = 8
	requestBound = 16
	requestSize  = 24
)

// read copies every element.
func (w *walker) read() ([]element, error) {
	for {
		if elements, whole, err := w.walk(walkRequest{}); whole || err != nil {
			return elements, err
		}
	}
}

// take removes and returns the elements of the generations before bound. It
// walks until it finds none, since an element that a probe frees and reuses
// under the walk hides the rest of its bucket.
func (w *walker) take(bound uint32) ([]element, error) {
	var all []element
	for {
		elements, _, err := w.walk(walkRequest{Take: 1, Bound: uint64(bound)})
		if len(elements) == 0 || err != nil {
			return all, err
		}
		all = append(all, elements...)
	}
}

// walk runs the program once. If the buffer was too small, it is large enough afterwards.
func (w *walker) walk(request walkRequest) (_ []element, whole bool, err error) {
	const firstCapacity = 256
	if w.program == nil {
		if err := w.resize(min(firstCapacity, w.source.MaxEntries())); err != nil {
			return nil, false, err
		}
	}
	found, err := w.program.Run(&ebpf.RunOptions{Context: request})
	if err != nil {
		return nil, false, err
	}
	capacity, size := w.buffer.MaxEntries(), int(w.buffer.ValueSize())
	elements := make([]element, min(found, capacity))
	bytes := slices.Clone(w.memory[:len(elements)*size])
	for i := range elements {
		slot := bytes[i*size:]
		elements[i] = element{slot[:w.source.KeySize()], slot[roundUp(w.source.KeySize()):][:w.source.ValueSize()]}
	}
	if found > capacity {
		return elements, false, w.resize(found + found/4)
	}
	return elements, true, nil
}

func roundUp(size uint32) uint32 { return (size + 7) &^ 7 }

func (w *walker) resize(capacity uint32) (err error) {
	if err := w.close(); err != nil {
		return err
	}
	size := roundUp(w.source.KeySize()) + roundUp(w.source.ValueSize())
	w.buffer, err = ebpf.NewMap(&ebpf.MapSpec{
		Name: "kt_walked", Type: ebpf.Array, KeySize: 4, ValueSize: size, MaxEntries: capacity, Flags: unix.BPF_F_MMAPABLE,
	})
	if err != nil {
		return fmt.Errorf("create a buffer for %d keys: %w", capacity, err)
	}
	if w.memory, err = unix.Mmap(w.buffer.FD(), 0, int(size)*int(capacity), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("map a buffer for %d keys: %w", capacity, err)
	}
	w.program, err = ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "kt_walk", Type: ebpf.RawTracepoint, License: "Dual BSD/GPL", Instructions: slices.Concat(w.main(), w.visit()),
	})
	return err
}

// main walks the map with a copy of the request on its stack, and returns the count.
func (w *walker) main() asm.Instructions {
	var code asm.Instructions
	for offset := int16(0); offset < requestSize; offset += 8 {
		code = append(code, asm.LoadMem(asm.R2, asm.R1, offset, asm.DWord), asm.StoreMem(asm.RFP, offset-requestSize, asm.R2, asm.DWord))
	}
	return function("kt_walk", append(code,
		asm.LoadMapPtr(asm.R1, w.source.FD()),
		asm.Instruction{OpCode: asm.LoadImmOp(asm.DWord), Dst: asm.R2, Src: asm.PseudoFunc, Constant: -1}.WithReference("kt_visit"),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, -requestSize),
		asm.Mov.Imm(asm.R4, 0),
		asm.FnForEachMapElem.Call(),
		asm.LoadMem(asm.R0, asm.RFP, requestCount-requestSize, asm.DWord),
		asm.Return(),
	))
}

// visit counts one element and, if the buffer has room, copies it.
func (w *walker) visit() asm.Instructions {
	const key, value, request, slot = asm.R6, asm.R7, asm.R8, asm.R9
	code := asm.Instructions{asm.Mov.Reg(key, asm.R2), asm.Mov.Reg(value, asm.R3), asm.Mov.Reg(request, asm.R4)}
	cleared := w.layout.generation.end > 0
	if cleared {
		code = append(code,
			asm.LoadMem(asm.R1, request, requestTake, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, "copy"),
			asm.LoadMem(asm.R1, key, int16(w.layout.generation.start), asm.Word),
			asm.LoadMem(asm.R2, request, requestBound, asm.DWord),
			asm.Sub.Reg32(asm.R1, asm.R2),
			asm.JSGE.Imm32(asm.R1, 0, "done"),
		)
	}
	code = append(code,
		asm.LoadMem(asm.R1, request, requestCount, asm.DWord).WithSymbol("copy"),
		asm.StoreMem(asm.RFP, -4, asm.R1, asm.Word),
		asm.Add.Imm(asm.R1, 1),
		asm.StoreMem(request, requestCount, asm.R1, asm.DWord),
		asm.LoadMapPtr(asm.R1, w.buffer.FD()),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, -4),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, "done"),
		asm.Mov.Reg(slot, asm.R0),

		asm.Mov.Reg(asm.R1, slot),
		asm.Mov.Imm(asm.R2, int32(w.source.KeySize())),
		asm.Mov.Reg(asm.R3, key),
		asm.FnProbeReadKernel.Call(),
		asm.Mov.Reg(asm.R1, slot),
		asm.Add.Imm(asm.R1, int32(roundUp(w.source.KeySize()))),
		asm.Mov.Imm(asm.R2, int32(w.source.ValueSize())),
		asm.Mov.Reg(asm.R3, value),
		asm.FnProbeReadKernel.Call(),
	)
	if cleared {
		code = append(code,
			asm.LoadMem(asm.R1, request, requestTake, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, "done"),
			asm.LoadMapPtr(asm.R1, w.source.FD()),
			asm.Mov.Reg(asm.R2, slot),
			asm.FnMapDeleteElem.Call(),
		)
	}
	return function("kt_visit", append(code, asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return()))
}

// function names a function, and gives it the BTF that the kernel asks of a program with callbacks.
func function(name string, code asm.Instructions) asm.Instructions {
	prototype := &btf.FuncProto{Return: &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed}}
	code[0] = btf.WithFuncMetadata(code[0].WithSymbol(name), &btf.Func{Name: name, Type: prototype, Linkage: btf.StaticFunc})
	return code
}

func (w *walker) close() error {
	err := errors.Join(w.program.Close(), w.buffer.Close())
	if w.memory != nil {
		err = errors.Join(err, unix.Munmap(w.memory))
	}
	w.program, w.buffer, w.memory = nil, nil, nil
	return err
}
