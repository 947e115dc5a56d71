package tasks

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
)

// An iterator gives a T for each object of some kind.
type iterator[T any] struct {
	kind string
	link *link.Iter
}

// newIterator calls fill to assemble the reads of a record.
func newIterator[T any](kernel *ktypes.Kernel, kind string, fill func(p *program, record *T)) (*iterator[T], error) {
	var template T
	buffer, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(template)), MaxEntries: 1})
	if err != nil {
		return nil, err
	}
	defer buffer.Close()
	p := begin(kernel, &template, buffer)
	fill(p, &template)
	loaded, err := load(kernel, kind, p.end())
	if err != nil {
		return nil, fmt.Errorf("the kernel refuses an iterator over %ss: %w", kind, err)
	}
	defer loaded.Close()
	attached, err := link.AttachIter(link.IterOptions{Program: loaded})
	return &iterator[T]{kind, attached}, err
}

// loadRequest is the start of the kernel's union bpf_attr, for BPF_PROG_LOAD.
type loadRequest struct {
	programType, count uint32
	code, license      unsafe.Pointer
	_                  [24]byte
	name               [16]byte
	_, attachType      uint32
	_                  [36]byte
	attachTo           uint32
}

// load makes the system call itself. The library would index all of the kernel's types to find one id, which is a sixth of a look.
func load(kernel *ktypes.Kernel, kind string, code asm.Instructions) (*ebpf.Program, error) {
	var encoded bytes.Buffer
	if err := code.Marshal(&encoded, binary.LittleEndian); err != nil {
		return nil, err
	}
	request := loadRequest{
		programType: unix.BPF_PROG_TYPE_TRACING, attachType: unix.BPF_TRACE_ITER, attachTo: kernel.FuncID("bpf_iter_" + kind),
		count: uint32(encoded.Len() / asm.InstructionSize), code: unsafe.Pointer(&encoded.Bytes()[0]), license: unsafe.Pointer(unsafe.StringData("Dual BSD/GPL\x00")),
	}
	copy(request.name[:], "kt_look")
	for {
		switch fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request)); errno {
		case 0:
			return ebpf.NewProgramFromFD(int(fd))
		case unix.EAGAIN: // a signal has stopped the verifier
		default:
			return nil, errno
		}
	}
}

// each calls take with a record that it then uses again.
func (it *iterator[T]) each(take func(*T)) error {
	walk, err := it.link.Open()
	if err != nil {
		return fmt.Errorf("list the %ss: %w", it.kind, err)
	}
	defer walk.Close()
	var record T
	in := bufio.NewReaderSize(patientReader{walk}, 64<<10)
	for {
		if _, err := io.ReadFull(in, unsafe.Slice((*byte)(unsafe.Pointer(&record)), unsafe.Sizeof(record))); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("list the %ss: %w", it.kind, err)
		}
		take(&record)
	}
}

// patientReader goes on where the kernel pauses, which is after a million objects.
type patientReader struct{ io.Reader }

func (r patientReader) Read(dst []byte) (int, error) {
	for {
		if n, err := r.Reader.Read(dst); !errors.Is(err, unix.EAGAIN) {
			return n, err
		}
	}
}
