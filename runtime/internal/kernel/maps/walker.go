package maps

import (
	"math"
	"math/bits"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// A walker reads a map while probes are live, or when it is large. Its program copies the elements into the buffer.
type walker struct {
	transferProgram
	source *ebpf.Map
	layout *layout
	// checks is set if a probe may replace a value while it is copied.
	checks bool
}

// walkRequest is the program's context.
type walkRequest struct {
	Count uint64 // 0; coming from outside, it is unknown to the verifier
	Take  uint64 // 1 to copy and delete only the generations before Bound
	Bound uint64
	// Only the elements count for which a hash of the key's last word, under Mask, is Part.
	Mask, Part uint64
}

// Offsets in walkRequest.
const (
	requestCount = 0
	requestTake  = 8
	requestBound = 16
	requestMask  = 24
	requestPart  = 32
	requestSize  = 40
)

// What the buffer may take. A walk costs as much however little it copies, so these trade time for memory.
const (
	visitBytes = 2 << 20
	readBytes  = 16 << 20
	stillBytes = 8 << 20
)

// read shows every element. Each is valid only during the call.
func (w *walker) read(visit func(element)) error {
	limit := math.MaxInt
	if w.layout.longKey.end > 0 { // a short key's last word need not vary, and then there is only one part
		limit = readBytes
	}
	return w.each(walkRequest{}, limit, visit)
}

// readStill is read in one walk, for a map that nothing changes. It shows nothing,
// and reports false, if the map may have changed or could need too large a buffer.
func (w *walker) readStill(fence *Fence, visit func(element)) bool {
	capacity := w.source.MaxEntries()
	if capacity > stillBytes/(roundUp(w.source.KeySize())+roundUp(w.source.ValueSize())) {
		return false
	}
	// The buffer has room for every key, which is too much to keep.
	once := walker{source: w.source, layout: w.layout}
	defer once.close()
	var found uint32
	done := fence.undisturbed(func() (err error) {
		if err = once.resize(capacity); err == nil {
			found, err = once.run(walkRequest{})
		}
		return err
	})
	if !done || found > capacity {
		return false
	}
	once.show(found, visit)
	return true
}

// take removes and shows the elements of the generations before bound. It
// walks until it finds none, since an element that a probe frees and reuses
// under the walk hides the rest of its bucket.
func (w *walker) take(bound uint32, visit func(element)) error {
	for {
		found, err := w.run(walkRequest{Take: 1, Bound: uint64(bound)})
		if found == 0 || err != nil {
			return err
		}
		w.show(min(found, w.buffer.MaxEntries()), visit)
		if wanted := min(found, readBytes/w.buffer.ValueSize()); wanted > w.buffer.MaxEntries() {
			if err := w.resize(wanted + wanted/4); err != nil {
				return err
			}
		}
	}
}

// each shows the elements that a request matches, which pass through the buffer in parts of about limit bytes.
func (w *walker) each(request walkRequest, limit int, visit func(element)) error {
	const maxParts = 256
	for {
		found, err := w.run(request)
		if err != nil {
			return err
		}
		if found <= w.buffer.MaxEntries() {
			w.show(found, visit)
			return nil
		}
		stride := request.Mask + 1
		parts := min(stride<<bits.Len(uint(int(found)*int(w.buffer.ValueSize())/limit)), maxParts)
		if parts > stride {
			for part := request.Part; part < parts && err == nil; part += stride {
				err = w.each(walkRequest{Mask: parts - 1, Part: part}, limit, visit)
			}
			return err
		}
		if err := w.resize(found + found/4); err != nil {
			return err
		}
	}
}

// run returns the number of elements that the request matches, which may be more than the buffer took.
func (w *walker) run(request walkRequest) (found uint32, err error) {
	const firstCapacity = 256
	if w.program == nil {
		if err := w.resize(min(firstCapacity, w.source.MaxEntries())); err != nil {
			return 0, err
		}
	}
	return w.program.Run(&ebpf.RunOptions{Context: request})
}

// show visits the first elements of the buffer.
func (w *walker) show(count uint32, visit func(element)) {
	keySize, valueSize, valueAt := w.source.KeySize(), w.source.ValueSize(), roundUp(w.source.KeySize())
	size := int(w.buffer.ValueSize())
	for slot := range slices.Chunk(w.memory[:int(count)*size], size) {
		visit(element{Key: slot[:keySize], Value: slot[valueAt:][:valueSize]})
	}
}

func (w *walker) resize(capacity uint32) error {
	if err := w.allocate(w.source, capacity); err != nil {
		return err
	}
	return w.load("kt_walk", slices.Concat(w.main(), w.visit()))
}

// main walks the map with a copy of the request on its stack, and returns the count.
func (w *walker) main() asm.Instructions {
	return function("kt_walk", append(copyContext(requestSize),
		asm.LoadMapPtr(asm.R1, w.source.FD()),
		loadCallback("kt_visit"),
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
	const oddMultiplier = 0x61c88647
	code := asm.Instructions{
		asm.Mov.Reg(key, asm.R2), asm.Mov.Reg(value, asm.R3), asm.Mov.Reg(request, asm.R4),

		asm.LoadMem(asm.R1, key, int16(max(w.source.KeySize(), 8)-8), asm.Word),
		asm.Mul.Imm32(asm.R1, oddMultiplier),
		asm.RSh.Imm32(asm.R1, 24),
		asm.LoadMem(asm.R2, request, requestMask, asm.DWord),
		asm.And.Reg(asm.R1, asm.R2),
		asm.LoadMem(asm.R2, request, requestPart, asm.DWord),
		asm.JNE.Reg(asm.R1, asm.R2, "done"),
	}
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
	)
	code = append(code, copyBytes(slot, 0, key, w.source.KeySize())...)
	code = append(code, copyBytes(slot, roundUp(w.source.KeySize()), value, w.source.ValueSize())...)
	if cleared {
		code = append(code,
			asm.LoadMem(asm.R1, request, requestTake, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, "check"),
			asm.LoadMapPtr(asm.R1, w.source.FD()),
			asm.Mov.Reg(asm.R2, slot),
			asm.FnMapDeleteElem.Call(),
			asm.Ja.Label("done"),
		)
	}
	code = append(code, asm.Mov.Imm(key, 0).WithSymbol("check"))
	if w.checks {
		code = append(code, w.check(key, request, slot)...)
	}
	return function("kt_visit", append(code, asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return()))
}

// copyBytes copies to an offset from a register. A few words take less time than the call of a helper.
func copyBytes(to asm.Register, offset uint32, from asm.Register, size uint32) (code asm.Instructions) {
	const fewBytes = 128
	if size > fewBytes || size%8 != 0 || offset > math.MaxInt16-fewBytes {
		return asm.Instructions{
			asm.Mov.Reg(asm.R1, to),
			asm.Add.Imm(asm.R1, int32(offset)),
			asm.Mov.Imm(asm.R2, int32(size)),
			asm.Mov.Reg(asm.R3, from),
			asm.FnProbeReadKernel.Call(),
		}
	}
	for at := int16(0); at < int16(size); at += 8 {
		code = append(code, asm.LoadMem(asm.R1, from, at, asm.DWord), asm.StoreMem(to, int16(offset)+at, asm.R1, asm.DWord))
	}
	return code
}

// check looks the copied key up, and copies its value again until that is the one in the map. An element
// that a probe has freed is reused at once, so the first copy may be torn, or another key's.
func (w *walker) check(tries, request, slot asm.Register) asm.Instructions {
	size, valueAt := int32(w.source.ValueSize()), int32(roundUp(w.source.KeySize()))
	const offset, differs = asm.R1, asm.R2
	return asm.Instructions{
		asm.LoadMapPtr(asm.R1, w.source.FD()).WithSymbol("again"),
		asm.Mov.Reg(asm.R2, slot),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, "gone"),

		asm.Mov.Imm(offset, 0),
		asm.Mov.Imm(differs, 0),
		asm.Mov.Reg(asm.R3, asm.R0).WithSymbol("word"),
		asm.Add.Reg(asm.R3, offset),
		asm.LoadMem(asm.R3, asm.R3, 0, asm.DWord),
		asm.Mov.Reg(asm.R4, slot),
		asm.Add.Reg(asm.R4, offset),
		asm.LoadMem(asm.R5, asm.R4, int16(valueAt), asm.DWord),
		asm.StoreMem(asm.R4, int16(valueAt), asm.R3, asm.DWord),
		asm.Xor.Reg(asm.R5, asm.R3),
		asm.Or.Reg(differs, asm.R5),
		asm.Add.Imm(offset, 8),
		asm.JLE.Imm(offset, size-8, "word"),

		asm.JEq.Imm(differs, 0, "done"),
		asm.Add.Imm(tries, 1),
		// The verifier goes through every word of every try.
		asm.JLT.Imm(tries, min(16, 1+(32<<10)/size), "again"),
		asm.Ja.Label("done"),

		asm.LoadMem(asm.R1, request, requestCount, asm.DWord).WithSymbol("gone"),
		asm.Sub.Imm(asm.R1, 1),
		asm.StoreMem(request, requestCount, asm.R1, asm.DWord),
	}
}
