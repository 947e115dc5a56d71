package cdefs

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/ctypes"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/lang/internal/ir"
)

// commonTypedefs spares most scripts a second run of clang.
const commonTypedefs = `typedef signed char s8, __s8, int8_t; typedef unsigned char u8, __u8, uint8_t;
typedef short s16, __s16, int16_t; typedef unsigned short u16, __u16, uint16_t;
typedef int s32, __s32, int32_t; typedef unsigned int u32, __u32, uint32_t;
typedef long long s64, __s64, int64_t; typedef unsigned long long u64, __u64, uint64_t;
`

// standIns declares the kernel's types that the script's definitions use. A
// struct keeps only its size and alignment; the checker puts the real one back.
type standIns struct {
	kernel object.Types
	text   string
	done   map[string]bool
}

var missingType = lazy.Regexp(`unknown type name '(\w+)'|incomplete (?:element )?type '(?:const )?(struct|union|enum) (\w+)'`)

// addFor reports whether it could add a type that the messages miss.
func (s *standIns) addFor(messages []cc.Message) bool {
	before := s.text
	for _, m := range messages {
		if match := missingType().FindStringSubmatch(m.Text); match != nil && match[1] != "" {
			s.add("typedef", match[1])
		} else if match != nil {
			s.add(match[2], match[3])
		}
	}
	return s.text != before
}

func (s *standIns) add(kind, name string) {
	t, err := s.kernel.Type(kind, name)
	if s.done[kind+name] || err != nil {
		return
	}
	if s.done == nil {
		s.done = map[string]bool{}
	}
	s.done[kind+name] = true
	size, _ := btf.Sizeof(t) // clang reports a type without a size
	body := fmt.Sprintf("{ char %s[%d]; } __attribute__((aligned(%d)))", ir.StandInMember, size, alignment(t))
	under := btf.UnderlyingType(t)
	switch innerKind, innerName, _ := ir.Identify(under); {
	case kind == "enum":
		s.text += fmt.Sprintf("enum %s { kt_stand_in_%[1]s };\n", name)
	case kind != "typedef":
		s.text += fmt.Sprintf("%s %s %s;\n", kind, name, body)
	case ctypes.Members(under) != nil && innerName != "":
		s.add(innerKind, innerName)
		s.text += fmt.Sprintf("typedef %s %s %s;\n", innerKind, innerName, name)
	case scalarName(under) != "":
		s.text += fmt.Sprintf("typedef %s %s;\n", scalarName(under), name)
	default:
		s.text += fmt.Sprintf("typedef struct %s %s;\n", body, name)
	}
}

func scalarName(t btf.Type) string {
	switch t := t.(type) {
	case *btf.Int:
		return strings.TrimPrefix(t.Name, "signed ")
	case *btf.Enum:
		return "unsigned int"
	case *btf.Pointer:
		return "void *"
	}
	return ""
}

// alignment is what a type's members ask for, or less if their offsets show it to be packed. BTF does not record it.
func alignment(t btf.Type) int {
	size, _ := btf.Sizeof(t) // 0 for a type without one
	if array, ok := btf.UnderlyingType(t).(*btf.Array); ok {
		return alignment(array.Type)
	}
	members := ctypes.Members(t)
	if members == nil {
		return min(max(size, 1), 16)
	}
	most := 1
	for _, member := range members {
		own := alignment(member.Type)
		if member.BitfieldSize == 0 && int(member.Offset/8)%own != 0 || size%own != 0 {
			return 1
		}
		most = max(most, own)
	}
	return most
}
