// Package goroutine reads the goroutines of a running Go program from outside.
//
// It needs no symbols and no DWARF, and has no table of versions. The runtime describes its own structs
// to the garbage collector, with their fields' names, and its variables are known by what they hold.
package goroutine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// oldestMinor is the first Go whose fields have plain offsets.
const oldestMinor = 19

// A field is abi.StructField.
type field struct{ offset, kind uint64 }

type fields map[string]field

const fieldSize = 24

// Where a type has what follows abi.Type: a pointer's element, and a struct's slice of fields.
const elementOffset, fieldsOffset = 48, 56

// image is a program's sections, as a process has them.
type image struct {
	file   *elffile.File
	bias   uint64
	memory *proc.Memory
}

// chunks yields the content of some sections. Pieces overlap a little, so that nothing short is split in all of them.
func (im image) chunks(sections ...string) iter.Seq2[uint64, []byte] {
	const step, overlap, largest = 1 << 20, 64, 1 << 30
	return func(yield func(uint64, []byte) bool) {
		for _, name := range sections {
			start, size := im.file.Section(name)
			for at := uint64(0); at < min(size, largest); at += step {
				address := im.bias + start + at
				if !yield(address, im.memory.Fresh(address, int(min(step+overlap, size-at)))) {
					return
				}
			}
		}
	}
}

// find yields each address in some sections that has a pattern.
func (im image) find(pattern []byte, sections ...string) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for address, data := range im.chunks(sections...) {
			for at := 0; ; at++ {
				i := bytes.Index(data[at:], pattern)
				if i < 0 {
					break
				}
				if at += i; !yield(address + uint64(at)) {
					return
				}
			}
		}
	}
}

func word(value uint64) []byte { return binary.LittleEndian.AppendUint64(nil, value) }

// fieldsOfStruct finds a struct by a field that is rare, and some others that it has. It may return nil.
func (im image) fieldsOfStruct(rare string, others ...string) fields {
	const maxFields = 256
	types := []string{".go.type", ".data.rel.ro", ".data.rel.ro.go.type", ".rodata"}
	for name := range im.find(append([]byte{0, byte(len(rare))}, rare...), types...) {
		for at := range im.find(word(name), types...) {
			for n := 0; n < maxFields && im.memory.Pointer(at+16) != 0; n++ {
				at -= fieldSize
			}
			found := im.fieldsAt(at, maxFields)
			if !slices.ContainsFunc(others, func(name string) bool { return found[name] == field{} }) {
				return found
			}
		}
	}
	return nil
}

// fieldsAt reads up to count fields, for as long as they make sense.
func (im image) fieldsAt(address uint64, count int) fields {
	found := fields{}
	var last uint64
	for ; count > 0; address, count = address+fieldSize, count-1 {
		name, f := im.memory.Pointer(address), field{kind: im.memory.Pointer(address + 8), offset: im.memory.Pointer(address + 16)}
		text := im.memory.Bytes(name+2, int(im.memory.Number(name+1, 1)))
		if len(text) == 0 || f.offset < last || f.offset >= 1<<16 {
			break
		}
		if _, repeated := found[string(text)]; !repeated {
			found[string(text)] = f
		}
		last = f.offset
	}
	return found
}

func (im image) fieldsOf(structType uint64) fields {
	return im.fieldsAt(im.memory.Pointer(structType+fieldsOffset), int(min(im.memory.Pointer(structType+fieldsOffset+8), 256)))
}

func (im image) fieldsBehind(pointer field) fields {
	return im.fieldsOf(im.memory.Pointer(pointer.kind + elementOffset))
}

// layout has the offsets that a Runtime reads.
type layout struct {
	size                                                  int
	stackLow, m, sp, pc, fp, self, callSP, callPC, callFP uint64
	status, id, since, reason, createdAt, start, waiting  uint64
	thread                                                uint64 // in an m
	sudogG, sudogElement, sudogChannel, sudogNext         uint64
}

func (im image) layout() (l layout, err error) {
	if minor := im.file.GoVersion(); minor != 0 && minor < oldestMinor {
		return l, fmt.Errorf("it was built by Go 1.%d, and ktrace reads those from 1.%d on", minor, oldestMinor)
	}
	g := im.fieldsOfStruct("atomicstatus", "goid", "sched")
	if g == nil {
		return l, errors.New("the program does not describe runtime.g")
	}
	sched, sudog, m := im.fieldsOf(g["sched"].kind), im.fieldsBehind(g["waiting"]), im.fieldsBehind(g["m"])
	offset := func(of fields, name string) uint64 {
		f, has := of[name]
		if !has {
			err = fmt.Errorf("its runtime has no field %s where ktrace expects one", name)
		}
		return f.offset
	}
	saved := g["sched"].offset
	l = layout{
		stackLow: offset(g, "stack"), m: offset(g, "m"),
		sp: saved + offset(sched, "sp"), pc: saved + offset(sched, "pc"), fp: saved + offset(sched, "bp"), self: saved + offset(sched, "g"),
		callSP: offset(g, "syscallsp"), callPC: offset(g, "syscallpc"), callFP: g["syscallbp"].offset,
		status: offset(g, "atomicstatus"), id: offset(g, "goid"), since: offset(g, "waitsince"), reason: offset(g, "waitreason"),
		createdAt: offset(g, "gopc"), start: offset(g, "startpc"), waiting: offset(g, "waiting"), thread: offset(m, "procid"),
		sudogG: offset(sudog, "g"), sudogElement: offset(sudog, "elem"), sudogChannel: offset(sudog, "c"), sudogNext: offset(sudog, "waitlink"),
	}
	for _, f := range g {
		l.size = max(l.size, int(f.offset)+8)
	}
	return l, err
}

// waitReasons finds the array of their names by its second element.
func (im image) waitReasons() (names []string) {
	const second, maxReasons, longest = "GC assist marking", 128, 64
	text := func(header uint64) string {
		return string(im.memory.Bytes(im.memory.Pointer(header), int(min(im.memory.Pointer(header+8), longest))))
	}
	for length := range im.find(word(uint64(len(second))), ".data") {
		if text(length-8) != second {
			continue
		}
		for i := range uint64(maxReasons) {
			names = append(names, text(length-24+16*i))
		}
		break
	}
	return names
}

// allGoroutines returns the address of the slice runtime.allgs.
func (im image) allGoroutines(l layout) (address uint64, err error) {
	if address, found := im.file.Lookup("runtime.allgs"); found {
		return im.bias + address, nil
	}
	// Of the slices that start with the first goroutine it is the longest.
	isG := func(g uint64) bool { return g != 0 && im.memory.Pointer(g+l.self) == g }
	var longest uint64
	for start, data := range im.chunks(".bss") {
		for at := 0; at+24 <= len(data); at += 8 {
			array, length, room := binary.LittleEndian.Uint64(data[at:]), binary.LittleEndian.Uint64(data[at+8:]), binary.LittleEndian.Uint64(data[at+16:])
			if length <= longest || length > room || room > maxGoroutines || array == 0 || array%8 != 0 {
				continue
			}
			first, last := im.memory.Pointer(array), im.memory.Pointer(array+8*(length-1))
			if isG(first) && im.memory.Pointer(first+l.id) == 1 && last != 0 && (length == room || im.memory.Pointer(array+8*length) == 0) {
				address, longest = start+uint64(at), length
			}
		}
	}
	if address == 0 {
		return 0, errors.New("its list of them cannot be found")
	}
	return address, nil
}
