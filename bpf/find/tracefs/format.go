package tracefs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
)

// A field is one line of a tracepoint's format file.
type field struct {
	name, typeName string
	// bound is the text between the brackets of an array.
	bound        string
	array        bool
	offset, size uint32
	signed       bool
}

// commonSize is that of the fields that all records start with. The kernel writes a pointer over them.
const commonSize = 8

func parseFormat(text string) ([]field, error) {
	var fields []field
	for line := range strings.Lines(text) {
		line, isField := strings.CutPrefix(strings.TrimSpace(line), "field:")
		if !isField {
			continue
		}
		declaration, numbers, _ := strings.Cut(line, ";")
		f := parseDeclaration(declaration)
		var values [3]uint64
		for i, label := range [...]string{"offset:", "size:", "signed:"} {
			part, rest, ended := strings.Cut(numbers, ";")
			number, labelled := strings.CutPrefix(strings.TrimSpace(part), label)
			value, err := strconv.ParseUint(number, 10, 16)
			if !ended || !labelled || err != nil || f.name == "" {
				return nil, fmt.Errorf("cannot read the field %q", line)
			}
			values[i], numbers = value, rest
		}
		f.offset, f.size, f.signed = uint32(values[0]), uint32(values[1]), values[2] != 0
		fields = append(fields, f)
	}
	return fields, nil
}

func parseDeclaration(text string) (f field) {
	text = strings.TrimSpace(text)
	if open := strings.IndexByte(text, '['); open >= 0 && strings.HasSuffix(text, "]") {
		text, f.bound, f.array = text[:open], text[open+1:len(text)-1], true
	}
	cut := strings.LastIndexAny(text, " *") + 1
	f.typeName, f.name = strings.TrimSpace(text[:cut]), text[cut:]
	return f
}

func (tf *FS) recordOf(event Event, fields []field) *probe.Signature {
	signature := &probe.Signature{Args: &btf.Struct{}}
	isSyscall := event.Category == probe.SyscallCategory
	for _, f := range fields {
		// The strings that newer kernels add to a system call's record are not filled in for BPF.
		if f.offset < commonSize || isSyscall && strings.HasPrefix(f.typeName, typetag.DataLocTypedef) {
			continue
		}
		member := btf.Member{Name: f.name, Type: tf.fieldType(f, isSyscall), Offset: btf.Bits(f.offset * 8)}
		signature.Args.Members = append(signature.Args.Members, member)
		signature.Args.Size = max(signature.Args.Size, f.offset+f.size)
	}
	return signature
}

// fieldType trusts the declared type as far as it agrees with the field's size.
// The arguments of a system call each lie in a word, whatever their type.
func (tf *FS) fieldType(f field, inWord bool) btf.Type {
	if wrapper, element, _ := strings.Cut(f.typeName, " "); wrapper == typetag.DataLocTypedef || wrapper == typetag.RelLocTypedef {
		element, isArray := strings.CutSuffix(element, "[]")
		t := tf.parseType(element)
		if !isArray || sizeOf(t) == 0 { // such as a cpumask_t, which is cut to the CPUs that there are
			t = integer(1, false)
		}
		return &btf.Typedef{Name: wrapper, Type: arrayOf(t, 0)}
	}
	t := tf.parseType(f.typeName)
	size := sizeOf(t)
	switch {
	case f.array && size > 0 && f.size%size == 0:
		return arrayOf(t, f.size/size)
	case f.array:
	case size == f.size && size > 0, inWord && size > 0 && size < f.size:
		return t
	case slices.Contains([]uint32{1, 2, 4, 8}, f.size):
		return integer(f.size, f.signed)
	}
	return arrayOf(integer(1, false), f.size)
}

func sizeOf(t btf.Type) uint32 {
	if t == nil {
		return 0
	}
	size, _ := btf.Sizeof(t) // an unsized type is as good as an unknown one
	return uint32(size)
}

func arrayOf(element btf.Type, length uint32) *btf.Array {
	return &btf.Array{Index: integer(4, false), Type: element, Nelems: length}
}

func integer(size uint32, signed bool) *btf.Int {
	if signed {
		return &btf.Int{Name: fmt.Sprintf("s%d", size*8), Size: size, Encoding: btf.Signed}
	}
	return &btf.Int{Name: fmt.Sprintf("u%d", size*8), Size: size}
}

// parseType reads a type as format files spell it. It returns nil for one that
// is unknown, and a pointer to an unknown type points to void.
func (tf *FS) parseType(text string) btf.Type {
	base, _, _ := strings.Cut(text, "*")
	words := strings.Fields(base)
	isConst := slices.Contains(words, "const")
	t := tf.baseType(slices.DeleteFunc(words, func(word string) bool {
		return word == "const" || word == "volatile" || word == "__user" || strings.HasPrefix(word, "__attribute__")
	}))
	pointers := strings.Count(text, "*")
	if t == nil && pointers > 0 {
		t = &btf.Void{}
	}
	if isConst && pointers > 0 {
		t = &btf.Const{Type: t}
	}
	for range pointers {
		t = &btf.Pointer{Target: t}
	}
	return t
}

func (tf *FS) baseType(words []string) btf.Type {
	if t := builtinType(words); t != nil {
		return t
	}
	if len(words) == 1 {
		words = []string{"typedef", words[0]}
	}
	if len(words) == 2 {
		if t, err := tf.kernel.Type(words[0], words[1]); err == nil {
			return t
		}
	}
	return nil
}

// builtinType reads the types that C itself has.
func builtinType(words []string) btf.Type {
	t := &btf.Int{Name: strings.Join(words, " "), Size: 4, Encoding: btf.Signed}
	switch t.Name {
	case "":
		return nil
	case "void":
		return &btf.Void{}
	case "bool":
		return &btf.Int{Name: t.Name, Size: 1, Encoding: btf.Bool}
	}
	for _, word := range words {
		switch word {
		case "char":
			t.Size = 1
		case "short":
			t.Size = 2
		case "long":
			t.Size = 8
		case "unsigned":
			t.Encoding = btf.Unsigned
		case "int", "signed":
		default:
			return nil
		}
	}
	return t
}
