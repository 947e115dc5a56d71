package maps

import (
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// An inserter adds elements to a map, but for those whose keys it has.
type inserter struct {
	transferProgram
	target *ebpf.Map
}

// putRequest is the program's context.
type putRequest struct {
	Count   uint64
	Refused uint64 // 0; coming from outside, it is unknown to the verifier
}

// Offsets in putRequest.
const (
	putCount   = 0
	putRefused = 8
	putSize    = 16
)

// put returns how many of the elements the map had no room for.
func (p *inserter) put(elements []element) (refused uint64, err error) {
	const capacity = 256
	if p.program == nil {
		if err := p.allocate(p.target, capacity); err != nil {
			return 0, err
		}
		if err := p.load("kt_put", slices.Concat(p.main(), p.putOne())); err != nil {
			return 0, err
		}
	}
	for batch := range slices.Chunk(elements, capacity) {
		for i, e := range batch {
			slot := p.memory[i*int(p.buffer.ValueSize()):]
			clear(slot[:p.buffer.ValueSize()])
			copy(slot, e.Key)
			copy(slot[roundUp(p.target.KeySize()):], e.Value)
		}
		n, err := p.program.Run(&ebpf.RunOptions{Context: putRequest{Count: uint64(len(batch))}})
		if err != nil {
			return refused, err
		}
		refused += uint64(n)
	}
	return refused, nil
}

func (p *inserter) main() asm.Instructions {
	return function("kt_put", append(copyContext(putSize),
		asm.LoadMem(asm.R1, asm.RFP, putCount-putSize, asm.DWord),
		loadCallback("kt_put_one"),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, -putSize),
		asm.Mov.Imm(asm.R4, 0),
		asm.FnLoop.Call(),
		asm.LoadMem(asm.R0, asm.RFP, putRefused-putSize, asm.DWord),
		asm.Return(),
	))
}

func (p *inserter) putOne() asm.Instructions {
	const request = asm.R6
	return function("kt_put_one", asm.Instructions{
		asm.Mov.Reg(request, asm.R2),
		asm.StoreMem(asm.RFP, -4, asm.R1, asm.Word),
		asm.LoadMapPtr(asm.R1, p.buffer.FD()),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, -4),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, "done"),

		asm.LoadMapPtr(asm.R1, p.target.FD()),
		asm.Mov.Reg(asm.R2, asm.R0),
		asm.Mov.Reg(asm.R3, asm.R0),
		asm.Add.Imm(asm.R3, int32(roundUp(p.target.KeySize()))),
		asm.Mov.Imm(asm.R4, int32(ebpf.UpdateNoExist)),
		asm.FnMapUpdateElem.Call(),
		asm.JEq.Imm32(asm.R0, 0, "done"),
		asm.JEq.Imm32(asm.R0, -int32(unix.EEXIST), "done"),

		asm.LoadMem(asm.R1, request, putRefused, asm.DWord),
		asm.Add.Imm(asm.R1, 1),
		asm.StoreMem(request, putRefused, asm.R1, asm.DWord),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("done"),
		asm.Return(),
	})
}
