package tasks

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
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

func load(kernel *ktypes.Kernel, kind string, code asm.Instructions) (_ *ebpf.Program, err error) {
	const name = "kt_look"
	spec := &ebpf.ProgramSpec{Name: name, Type: ebpf.Tracing, AttachType: ebpf.AttachTraceIter, AttachTo: kind, Instructions: code, License: "Dual BSD/GPL"}
	var collection *ebpf.Collection
	kernel.UseCache(func(cache *btf.Cache) {
		programs := &ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{name: spec}}
		collection, err = ebpf.NewCollectionWithOptions(programs, ebpf.CollectionOptions{Cache: cache})
	})
	if err != nil {
		return nil, err
	}
	return collection.DetachProgram(name), nil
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
