package probe

import (
	"slices"
	"strconv"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/binary/location"
)

// A Layout puts values whose locations are known into an area.
type Layout struct {
	Arch *Arch
	// Registers are those that fill the argument area anyway, and AtEntry says that the stack's words do too.
	// A value that lies there costs no operation. Locals and results have neither.
	Registers []string
	AtEntry   bool
	// Kept is set if the area is read later, when the memory that the values are in may have changed.
	Kept bool
}

// numberedWords is how much of the argument area argN can read, which is never used for anything else.
const numberedWords = AreaRegisters + 2

// Arguments lays out a function's arguments.
func (l Layout) Arguments(variables []location.Variable) *Signature {
	return l.lay(variables, 8*numberedWords, AreaSize)
}

// Values lays out locals or results.
func (l Layout) Values(variables []location.Variable) *Signature {
	return l.lay(variables, 0, ValuesSize)
}

func (l Layout) lay(variables []location.Variable, next, room int) *Signature {
	s := newSignature()
	s.User = true
	variables = slices.Clone(variables)
	inPlace, taken := map[int]int{}, map[int]bool{}
	for i := range variables {
		v := &variables[i]
		size, _ := btf.Sizeof(v.Type)
		if v.Location.Lacking == "" && !isCovered(v.Location, v.Type, 0) {
			v.Location = location.Nowhere(location.OptimisedOut + ", in part")
		}
		if offset, found := l.usualPlace(v.Location, size); found && v.Location.Lacking == "" && !taken[offset] && !taken[(offset+size-1)&^7] {
			inPlace[i], taken[offset], taken[(offset+size-1)&^7] = offset, true, true
			next = max(next, roundUp(offset+size, 8))
		}
	}
	s.Located = next
	for i, v := range variables {
		name := paramName(btf.FuncParam{Name: v.Name}, i)
		if _, repeated := s.Arg(name); repeated || s.Unavailable[name] != "" { // as in a pack of parameters
			name += strconv.Itoa(i)
		}
		size, err := btf.Sizeof(v.Type)
		if offset, found := inPlace[i]; found || err == nil && size == 0 && !isArray(v.Type) {
			s.add(name, v.Type, offset, size)
			continue
		}
		if l.staysInMemory(v, size) {
			v.Type, v.Location, size = &btf.Typedef{Name: typetag.AtTypedef, Type: &btf.Pointer{Target: v.Type}}, v.Location.AddressOf(size, 8), 8
		}
		switch {
		case v.Location.Lacking != "":
			s.LeaveOut(name, v.Location.Lacking)
		case size == 0:
			s.LeaveOut(name, "its length is only known as the program runs")
		case next+size > room:
			s.LeaveOut(name, "the values before it leave no room for it")
		default:
			s.add(name, v.Type, next, size)
			s.Operations = append(s.Operations, v.Location.CopyTo(next, size)...)
			next += roundUp(size, 8)
		}
	}
	return s
}

func isArray(t btf.Type) bool {
	_, is := btf.UnderlyingType(t).(*btf.Array)
	return is
}

// staysInMemory picks what is large, and what may be in a page that cannot be read.
func (l Layout) staysInMemory(v location.Variable, size int) bool {
	const large = 64
	return !l.Kept && size > 0 && v.Location.Address(size) != nil && (size > large || isArray(v.Type) || !v.Location.InFrame)
}

// isCovered reports whether a location has all of a value that lies at an offset in it, but for its padding.
func isCovered(at location.Location, t btf.Type, offset int) bool {
	size, _ := btf.Sizeof(t)
	if at.Covers(offset, size) {
		return true
	}
	s, isStruct := btf.UnderlyingType(t).(*btf.Struct)
	return isStruct && !slices.ContainsFunc(s.Members, func(m btf.Member) bool {
		if m.BitfieldSize > 0 {
			return !at.Covers(offset+int(m.Offset/8), int(m.Offset%8+m.BitfieldSize+7)/8)
		}
		return !isCovered(at, m.Type, offset+int(m.Offset.Bytes()))
	})
}

// usualPlace returns where in the argument area a value lies without any operation.
func (l Layout) usualPlace(at location.Location, size int) (offset int, found bool) {
	if base, above, ok := at.Address(size).Split(); ok {
		offset = AreaStackStart + int(above) - l.Arch.ReturnAddressSize
		return offset, l.AtEntry && base == l.Arch.StackPointer && offset >= AreaStackStart && offset%8 == 0 && offset+size <= AreaSize
	}
	first := -1
	for i, piece := range at.Pieces {
		if piece.InMemory || len(piece.Operations) != 1 || piece.Offset != 8*i {
			return 0, false
		}
		register := slices.Index(l.Registers, piece.Operations[0].Register)
		if i == 0 {
			first = register
		}
		if register < 0 || register != first+i {
			return 0, false
		}
	}
	return 8 * first, first >= 0 && size > 0 && 8*first+size <= AreaStackStart
}

// Locations is the inverse of Layout.Arguments, for a signature that a calling convention has given.
func (a *Arch) Locations(s *Signature, proto *btf.FuncProto) []location.Location {
	locations := make([]location.Location, len(proto.Params))
	for i, param := range proto.Params {
		member, placed := s.Arg(paramName(param, i))
		size, _ := btf.Sizeof(member.Type)
		at, offset := &locations[i], int(member.Offset.Bytes())
		switch {
		case !placed:
			at.Lacking = s.Unavailable[paramName(param, i)]
		case offset >= AreaStackStart:
			*at = a.onStack(offset-AreaStackStart, size)
		default:
			for done := 0; done < size; done += 8 {
				at.Pieces = append(at.Pieces, location.Piece{Offset: done, Size: min(size-done, 8), Operations: location.Of(a.Arguments[(offset+done)/8])})
			}
		}
		if placed && member.Type != param.Type { // it is passed by a pointer
			size, _ = btf.Sizeof(param.Type)
			*at = at.Target(size)
		}
	}
	return locations
}

// onStack is the location of an argument at an offset among those on the stack, at a function's entry.
func (a *Arch) onStack(offset, size int) location.Location {
	at := location.At(location.Of(a.StackPointer).Plus(int64(a.ReturnAddressSize+offset)), size)
	at.InFrame = true
	return at
}

// NarrowOperations fill the words that argN reads from the stack of a 32-bit program, at a function's entry.
func NarrowOperations() (ops location.Operations) {
	for n := range AreaRegisters {
		word := location.At(location.Of(AMD64.StackPointer).Plus(int64(4+4*n)), 4).Widened()
		ops = append(ops, word.CopyTo(AMD64.NumberedOffset(n), 8)...)
	}
	return ops
}

// NumberedOffset returns where argN is in the argument area.
func (a *Arch) NumberedOffset(n int) int {
	if n < len(a.Arguments) {
		return 8 * n
	}
	return AreaStackStart + 8*(n-len(a.Arguments))
}

// rawSignature has the registers that may hold a function's arguments.
func (s *Site) rawSignature() *Signature {
	raw, registers := newSignature(), Host().Arguments
	raw.Raw, raw.User = true, s.Kind.Traits().User
	if s.Narrow {
		raw.Operations, raw.Located = NarrowOperations(), 8*numberedWords
	} else if s.Go {
		registers = Host().GoArguments[:AreaRegisters]
		raw.Registers = registers
	}
	for n, name := range registers {
		if raw.Registers == nil {
			name = "arg" + strconv.Itoa(n)
		}
		raw.add(name, &btf.Int{Name: "u64", Size: 8}, 8*n, 8)
	}
	return raw
}
