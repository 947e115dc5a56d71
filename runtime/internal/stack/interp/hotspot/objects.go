package hotspot

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"

	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

// A heap reads Java's objects. The collector may move them meanwhile, so each member is found through its object's class.
type heap struct {
	*instance
	compressed, compressedClasses, compactHeaders bool
	// colored is set under ZGC, whose references cannot be followed.
	colored                                  bool
	narrowBase, narrowShift                  uint64
	classBase, classShift                    uint64
	super, constants, fields, javaFieldCount uint16
	// offsets holds those of the members that have been looked for, or 0.
	offsets map[classMember]uint64
}

type classMember struct {
	class uint64
	name  string
}

func (p *instance) openHeap(f *finder) *heap {
	value := func(size int, names ...string) uint64 { return p.memory.Number(p.base+f.variable(names...), size) }
	flags := p.flags(f)
	return &heap{
		instance: p, offsets: map[classMember]uint64{},
		compressed: flags["UseCompressedOops"], compressedClasses: flags["UseCompressedClassPointers"], compactHeaders: flags["UseCompactObjectHeaders"], colored: flags["UseZGC"],
		narrowBase: value(8, "CompressedOops::_base", "CompressedOops::_narrow_oop._base"), narrowShift: value(4, "CompressedOops::_shift", "CompressedOops::_narrow_oop._shift"),
		classBase:  value(8, "CompressedKlassPointers::_base", "CompressedKlassPointers::_narrow_klass._base"),
		classShift: value(4, "CompressedKlassPointers::_shift", "CompressedKlassPointers::_narrow_klass._shift"),
		super:      f.member("Klass::_super"), constants: f.member("InstanceKlass::_constants"),
		fields: f.member("InstanceKlass::_fieldinfo_stream", "InstanceKlass::_fields"), javaFieldCount: uint16(f.members["InstanceKlass::_java_fields_count"]),
	}
}

// flags returns the JVM's options that start with Use, all of which are true or false.
func (p *instance) flags(f *finder) map[string]bool {
	const maxFlags, longestName = 1 << 13, 32
	flags := map[string]bool{}
	first := p.memory.Pointer(p.base + f.variable("JVMFlag::flags"))
	for i := range min(p.memory.Pointer(p.base+f.variable("JVMFlag::numFlags")), maxFlags) {
		flag := first + i*uint64(f.size("JVMFlag"))
		if name, _, _ := strings.Cut(string(p.memory.Bytes(p.pointer(flag, f.member("JVMFlag::_name")), longestName)), "\x00"); strings.HasPrefix(name, "Use") {
			flags[name] = p.memory.Number(p.pointer(flag, f.member("JVMFlag::_addr")), 1) != 0
		}
	}
	return flags
}

// handle returns the object that the JVM itself refers to from a slot.
func (h *heap) handle(slot uint64) uint64 {
	const tags = 3
	if h.colored {
		return 0
	}
	return h.memory.Pointer(h.memory.Pointer(slot) &^ tags)
}

func (h *heap) classOf(object uint64) uint64 {
	const classWord, compactShift = 8, 42
	switch {
	case object == 0:
		return 0
	case h.compactHeaders:
		return h.classBase + h.memory.Pointer(object)>>compactShift<<h.classShift
	case h.compressedClasses:
		return h.classBase + h.memory.Number(object+classWord, 4)<<h.classShift
	}
	return h.memory.Pointer(object + classWord)
}

func (h *heap) nameOfClass(class uint64) string {
	return strings.ReplaceAll(modifiedUTF8(h.symbol(h.pointer(class, h.ClassName)).Text()), "/", ".")
}

// member returns the address of a member that one of an object's classes declares, or 0.
func (h *heap) member(object uint64, class, name string) uint64 {
	const maxDepth = 64
	key := classMember{h.classOf(object), class + "." + name}
	if _, known := h.offsets[key]; !known {
		h.offsets[key] = 0
		for at, depth := key.class, 0; at != 0 && depth < maxDepth; at, depth = h.pointer(at, h.super), depth+1 {
			if h.nameOfClass(at) == class {
				h.offsets[key] = h.declared(at)[name]
				break
			}
		}
	}
	if h.offsets[key] == 0 {
		return 0
	}
	return object + h.offsets[key]
}

// declared returns the offsets of a class's own fields. Before Java 21 each has six shorts, and since then some compressed numbers.
func (h *heap) declared(class uint64) map[string]uint64 {
	const arrayData, maxBytes = 4, 1 << 16
	offsets := map[string]uint64{}
	pool, array := h.pointer(class, h.constants), h.pointer(class, h.fields)
	if h.javaFieldCount != 0 {
		const size, name, offset, tagBits = 12, 2, 8, 2
		for i := range h.short(class, h.javaFieldCount) {
			field := array + arrayData + size*i
			offsets[h.poolSymbol(pool, h.short(field, name)).Data] = (h.short(field, offset) | h.short(field, offset+2)<<16) >> tagBits
		}
		return offsets
	}
	numbers := stream{string(h.memory.Bytes(array+arrayData, int(min(h.signed(array, 0), maxBytes)))), h.ExcludedBytes}
	count := numbers.unsigned()
	numbers.unsigned() // the JVM's own, which come last
	for ; count > 0 && numbers.data != ""; count-- {
		const initialized, generic, contended = 1 << 0, 1 << 2, 1 << 4
		name, _, offset, _, flags := numbers.unsigned(), numbers.unsigned(), numbers.unsigned(), numbers.unsigned(), numbers.unsigned()
		offsets[h.poolSymbol(pool, uint64(name)).Data] = uint64(offset)
		for _, optional := range []uint32{initialized, generic, contended} {
			if flags&optional != 0 {
				numbers.unsigned()
			}
		}
	}
	return offsets
}

// reference returns the object that a member refers to, or 0.
func (h *heap) reference(object uint64, class, name string) uint64 {
	slot := h.member(object, class, name)
	if !h.compressed {
		return h.memory.Pointer(slot)
	}
	if narrow := h.memory.Number(slot, 4); narrow != 0 {
		return h.narrowBase + narrow<<h.narrowShift
	}
	return 0
}

// text returns "" for anything but a String.
func (h *heap) text(object uint64) string {
	const class, utf16Coder = "java.lang.String", 1
	array := h.reference(object, class, "value")
	if h.nameOfClass(h.classOf(array)) != "[B" {
		return ""
	}
	length := array + 16
	switch {
	case h.compactHeaders:
		length = array + 8
	case h.compressedClasses:
		length = array + 12
	}
	start := length + 4
	if h.version < 23 { // an array's elements start at a whole word
		start = (start + 7) &^ 7
	}
	data := h.memory.Bytes(start, int(min(h.signed(length, 0), interp.MaxText)))
	if h.memory.Number(h.member(object, class, "coder"), 1) != utf16Coder {
		return string(interp.NewPart(data, 1).CodePoints())
	}
	units := make([]uint16, len(data)/2)
	_, _ = binary.Decode(data, binary.LittleEndian, units) // the sizes agree
	return string(utf16.Decode(units))
}
