package tasks

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/ktrace/ktrace/btf/ktypes"
)

// A program is an iterator that fills one record for each object, from members of the kernel's structs.
// It is assembled for the running kernel, so it needs no compiler. What that kernel lacks stays 0.
type program struct {
	kernel *ktypes.Kernel
	// record is the start of a value of the record's type, whose fields stand for their offsets.
	record unsafe.Pointer
	size   int32
	code   asm.Instructions
	labels int
}

// These keep their values across calls.
const (
	context = asm.R6
	record  = asm.R7
	task    = asm.R8
	// other is the file or, in an iterator over tasks, ktrace's own task.
	other = asm.R9
)

const (
	scratch = -8 // on the stack
	done    = "done"
)

// begin clears the record, and loads the task.
func begin[T any](kernel *ktypes.Kernel, template *T, buffer *ebpf.Map) *program {
	p := &program{kernel: kernel, record: unsafe.Pointer(template), size: int32(unsafe.Sizeof(*template))}
	p.emit(
		asm.Mov.Reg(context, asm.R1),
		asm.LoadMem(task, context, 8, asm.DWord),
		asm.JEq.Imm(task, 0, done),
		asm.LoadMapValue(record, buffer.FD(), 0),
		asm.Mov.Imm(asm.R3, 0), // a read that fails gives zeros
	)
	p.copyTo(0, p.size)
	return p
}

// end sends the record.
func (p *program) end() asm.Instructions {
	p.emit(
		asm.LoadMem(asm.R1, context, 0, asm.DWord),
		asm.LoadMem(asm.R1, asm.R1, 0, asm.DWord),
		asm.Mov.Reg(asm.R2, record),
		asm.Mov.Imm(asm.R3, p.size),
		asm.FnSeqWrite.Call(),
	)
	p.label(done)
	p.emit(asm.Return())
	return p.code
}

func (p *program) emit(code ...asm.Instruction) { p.code = append(p.code, code...) }

func (p *program) label(name string) { p.emit(asm.Mov.Imm(asm.R0, 0).WithSymbol(name)) }

func (p *program) newLabel() string {
	p.labels++
	return fmt.Sprint("label", p.labels)
}

func offsetOf[F any](p *program, field *F) int32 {
	return int32(uintptr(unsafe.Pointer(field)) - uintptr(p.record))
}

// copyTo reads from the address in R3.
func (p *program) copyTo(offset, size int32) {
	p.emit(asm.Mov.Reg(asm.R1, record), asm.Add.Imm(asm.R1, offset), asm.Mov.Imm(asm.R2, size), asm.FnProbeReadKernel.Call())
}

// dereference replaces the address in R3 by the pointer there.
func (p *program) dereference() {
	p.emit(
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, scratch), asm.Mov.Imm(asm.R2, 8), asm.FnProbeReadKernel.Call(),
		asm.LoadMem(asm.R3, asm.RFP, scratch, asm.DWord),
	)
}

// locate puts in R3 the address of the first of some paths that this kernel has, and returns its first bit there.
// A path is members with their structs, as in "task_struct.mm mm_struct.start_code", each a pointer to the next.
func (p *program) locate(root asm.Register, paths ...string) (bit uint32, found bool) {
	for _, path := range paths {
		var offsets []uint32
		hops := strings.Fields(path)
		for _, hop := range hops {
			names := strings.Split(hop, ".")
			if bits, has := p.kernel.BitOffset(names[0], names[1:]...); has {
				offsets, bit = append(offsets, bits/8), bits%8
			}
		}
		if len(offsets) < len(hops) {
			continue
		}
		p.emit(asm.Mov.Reg(asm.R3, root))
		for i, offset := range offsets {
			if i > 0 {
				p.dereference()
			}
			p.emit(asm.Add.Imm(asm.R3, int32(offset)))
		}
		return bit, true
	}
	return 0, false
}

// read fills a field, and reports whether this kernel has it.
func read[F any](p *program, field *F, root asm.Register, paths ...string) bool {
	_, found := p.locate(root, paths...)
	if found {
		p.copyTo(offsetOf(p, field), int32(unsafe.Sizeof(*field)))
	}
	return found
}

// readBit fills a field from a bitfield, or from a number that is 0 or 1.
func (p *program) readBit(field *bool, root asm.Register, path string) {
	bit, found := p.locate(root, path)
	if !found {
		return
	}
	at := offsetOf(p, field)
	p.copyTo(at, 1)
	p.emit(
		asm.LoadMem(asm.R0, record, int16(at), asm.Byte), asm.RSh.Imm(asm.R0, int32(bit)), asm.And.Imm(asm.R0, 1),
		asm.StoreMem(record, int16(at), asm.R0, asm.Byte),
	)
}

// readID fills a field from a member of struct upid: that of the task which a path leads to, in the pid namespace of a level.
func readID[F any](p *program, field *F, path string, level *uint32, member string) {
	const maxLevel = 63
	size, _ := p.kernel.Size("upid")
	offset, _ := p.kernel.Offset("upid", member)
	if _, found := p.locate(task, path+" task_struct.thread_pid pid.numbers"); !found {
		return
	}
	p.emit(
		asm.LoadMem(asm.R0, record, int16(offsetOf(p, level)), asm.Word), asm.And.Imm(asm.R0, maxLevel), asm.Mul.Imm(asm.R0, int32(size)),
		asm.Add.Reg(asm.R3, asm.R0), asm.Add.Imm(asm.R3, int32(offset)),
	)
	p.copyTo(offsetOf(p, field), int32(unsafe.Sizeof(*field)))
}

// when keeps reads to the objects that have those members. A stray pointer could lead to a device's registers.
func (p *program) when(field *uint16, mask, value int32, reads func()) {
	skip := p.newLabel()
	p.emit(asm.LoadMem(asm.R0, record, int16(offsetOf(p, field)), asm.Half), asm.And.Imm(asm.R0, mask), asm.JNE.Imm(asm.R0, value, skip))
	reads()
	p.label(skip)
}

// jumpIfIn looks up a key, which is a field with some more bits, or only those if the field is nil.
func (p *program) jumpIfIn(set *ebpf.Map, field *uint32, bits int32, label string) {
	p.emit(asm.Mov.Imm(asm.R0, 0))
	if field != nil {
		p.emit(asm.LoadMem(asm.R0, record, int16(offsetOf(p, field)), asm.Word))
	}
	p.emit(
		asm.Or.Imm(asm.R0, bits), asm.StoreMem(asm.RFP, scratch, asm.R0, asm.Word),
		asm.LoadMapPtr(asm.R1, set.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, scratch), asm.FnMapLookupElem.Call(),
		asm.JNE.Imm(asm.R0, 0, label),
	)
}
