package unwind

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// An inode is a file as the probes know it.
type inode struct{ Device, Number uint64 }

// An inodeFinder asks the kernel which inode lies under a file, since on overlayfs and btrfs
// stat tells of another. It maps the file, and runs a program that looks at the mapping.
type inodeFinder struct {
	kernel *ktypes.Kernel

	mu      sync.Mutex
	program *ebpf.Program
	result  *ebpf.Map
	broken  error
}

func (f *inodeFinder) find(file *proc.File) (found inode, err error) {
	page, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_NONE, unix.MAP_PRIVATE)
	if err != nil {
		return found, err
	}
	defer func() { err = errors.Join(err, unix.Munmap(page)) }()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.program == nil && f.broken == nil {
		f.broken = f.load()
	}
	if f.broken != nil {
		return found, f.broken
	}
	address := binary.NativeEndian.AppendUint64(nil, uint64(uintptr(unsafe.Pointer(&page[0]))))
	const tries = 1000 // the helper does not wait while another thread changes the mappings
	for range tries {
		if status, err := f.program.Run(&ebpf.RunOptions{Context: address}); err != nil {
			return found, err
		} else if status == 0 {
			return found, f.result.Lookup(uint32(0), &found)
		}
	}
	return found, unix.EBUSY
}

func (f *inodeFinder) load() (err error) {
	if f.result, err = ebpf.NewMap(&ebpf.MapSpec{Name: "kt_inode", Type: ebpf.Array, KeySize: 4, ValueSize: 16, MaxEntries: 1}); err != nil {
		return err
	}
	follow := func(structure, member string, size asm.Size) asm.Instruction {
		offset, found := f.kernel.Offset(structure, member)
		if !found {
			err = fmt.Errorf("the kernel's BTF lacks %s.%s", structure, member)
		}
		return asm.LoadMem(asm.R2, asm.R2, int16(offset), size)
	}
	function := func(name string, first asm.Instruction) asm.Instruction {
		signature := &btf.FuncProto{Return: &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed}}
		return btf.WithFuncMetadata(first, &btf.Func{Name: name, Type: signature}).WithSymbol(name).WithSource(asm.Comment(name))
	}
	const name, callback = "kt_find_inode", "kt_note_inode"
	instructions := asm.Instructions{
		function(name, asm.LoadMem(asm.R6, asm.R1, 0, asm.DWord)),
		asm.FnGetCurrentTaskBtf.Call(),
		asm.Mov.Reg(asm.R1, asm.R0), asm.Mov.Reg(asm.R2, asm.R6),
		asm.Instruction{OpCode: asm.LoadImmOp(asm.DWord), Dst: asm.R3, Src: asm.PseudoFunc, Constant: -1}.WithReference(callback),
		asm.Mov.Imm(asm.R4, 0), asm.Mov.Imm(asm.R5, 0),
		asm.FnFindVma.Call(), asm.Return(),

		// R2 has the mapping.
		function(callback, asm.LoadMapValue(asm.R1, f.result.FD(), 0)),
		follow("vm_area_struct", "vm_file", asm.DWord), asm.JEq.Imm(asm.R2, 0, "done"),
		follow("file", "f_inode", asm.DWord), asm.Mov.Reg(asm.R3, asm.R2),
		follow("inode", "i_ino", asm.DWord), asm.StoreMem(asm.R1, 8, asm.R2, asm.DWord), asm.Mov.Reg(asm.R2, asm.R3),
		follow("inode", "i_sb", asm.DWord), follow("super_block", "s_dev", asm.Word), asm.StoreMem(asm.R1, 0, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return(),
	}
	if err == nil {
		f.program, err = ebpf.NewProgram(&ebpf.ProgramSpec{Name: name, Type: ebpf.RawTracepoint, License: "GPL", Instructions: instructions})
	}
	return err
}

func (f *inodeFinder) Close() error { return errors.Join(f.program.Close(), f.result.Close()) }
