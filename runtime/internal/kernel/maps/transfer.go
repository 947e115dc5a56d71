package maps

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// A transferProgram is a small BPF program that moves elements between a map and a
// buffer that is mapped here. The map system calls will not do while probes are
// live: as long as one runs, the kernel skips kprobes, tracepoints and samples on its CPU.
type transferProgram struct {
	program *ebpf.Program
	// Each element of buffer holds a key and a value, both rounded up.
	buffer *ebpf.Map
	memory []byte
}

func roundUp(size uint32) uint32 { return (size + 7) &^ 7 }

// allocate starts afresh, with a buffer for so many of a map's elements.
func (s *transferProgram) allocate(like *ebpf.Map, capacity uint32) (err error) {
	if err := s.close(); err != nil {
		return err
	}
	size := roundUp(like.KeySize()) + roundUp(like.ValueSize())
	s.buffer, err = ebpf.NewMap(&ebpf.MapSpec{
		Name: "kt_transfer", Type: ebpf.Array, KeySize: 4, ValueSize: size, MaxEntries: capacity, Flags: unix.BPF_F_MMAPABLE,
	})
	if err != nil {
		return fmt.Errorf("create a buffer for %d keys: %w", capacity, err)
	}
	if s.memory, err = Mmap(s.buffer); err != nil {
		return fmt.Errorf("map a buffer for %d keys: %w", capacity, err)
	}
	return nil
}

func (s *transferProgram) load(name string, code asm.Instructions) (err error) {
	s.program, err = ebpf.NewProgram(&ebpf.ProgramSpec{Name: name, Type: ebpf.RawTracepoint, License: "Dual BSD/GPL", Instructions: code})
	return err
}

func (s *transferProgram) close() error {
	err := errors.Join(s.program.Close(), s.buffer.Close())
	if s.memory != nil {
		err = errors.Join(err, unix.Munmap(s.memory))
	}
	*s = transferProgram{}
	return err
}

// function names a function, and gives it the BTF that the kernel asks of a program with callbacks.
func function(name string, code asm.Instructions) asm.Instructions {
	prototype := &btf.FuncProto{Return: &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed}}
	code[0] = btf.WithFuncMetadata(code[0].WithSymbol(name), &btf.Func{Name: name, Type: prototype, Linkage: btf.StaticFunc})
	return code
}

// copyContext copies the program's context to the top of its stack.
func copyContext(size int16) (code asm.Instructions) {
	for offset := int16(0); offset < size; offset += 8 {
		code = append(code, asm.LoadMem(asm.R2, asm.R1, offset, asm.DWord), asm.StoreMem(asm.RFP, offset-size, asm.R2, asm.DWord))
	}
	return code
}

// loadCallback puts a function's address where the helpers that loop take it.
func loadCallback(name string) asm.Instruction {
	return asm.Instruction{OpCode: asm.LoadImmOp(asm.DWord), Dst: asm.R2, Src: asm.PseudoFunc, Constant: -1}.WithReference(name)
}
