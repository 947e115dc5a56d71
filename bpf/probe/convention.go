package probe

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/internal/binary/location"
)

// A value is an argument or a result, as a calling convention sees it.
type value struct {
	size, align int
	aggregate   bool
	// scalars holds the integers, pointers and floats in it, unless it is too large for registers.
	scalars []scalar
}

type scalar struct {
	offset, size int
	float        bool
}

// largestInRegisters is the size of four 16-byte floats on arm64.
const largestInRegisters = 64

func describe(t btf.Type) value {
	var v value
	v.size, _ = btf.Sizeof(t) // void has no size, and takes no register
	v.align = 1
	v.add(t, 0)
	switch btf.UnderlyingType(t).(type) {
	case *btf.Struct, *btf.Union, *btf.Array:
		v.aggregate = true
	}
	return v
}

func (v *value) add(t btf.Type, offset int) {
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	case *btf.Array:
		size, _ := btf.Sizeof(t.Type)
		for i := 0; i < int(t.Nelems) && size > 0 && offset+i*size <= largestInRegisters; i++ {
			v.add(t.Type, offset+i*size)
		}
	default:
		if size, err := btf.Sizeof(t); err == nil && size > 0 {
			_, float := t.(*btf.Float)
			v.scalars = append(v.scalars, scalar{offset, size, float})
			v.align = max(v.align, size)
		}
	}
	for _, member := range members {
		if at := offset + int(member.Offset.Bytes()); member.BitfieldSize > 0 {
			v.scalars = append(v.scalars, scalar{offset: at, size: 1})
		} else if at <= largestInRegisters {
			v.add(member.Type, at)
		}
	}
}

// IsAggregate reports whether a type is a struct, a union or an array that takes some room.
func IsAggregate(t btf.Type) bool {
	v := describe(t)
	return v.aggregate && v.size > 0
}

func (v value) words() int { return (v.size + 7) / 8 }

// passing is how a convention passes a value while it has registers left.
type passing struct {
	integers, floats int
	onStack          bool
	byPointer        bool
	// evenRegister makes the value start at an even register.
	evenRegister bool
	// closes is set if no later value gets a register once this one has found too few.
	closes bool
	// hiddenPointer is set if, as a result, its address takes the first argument register.
	hiddenPointer bool
}

func classifySystemV(v value) passing {
	if v.size > 16 {
		return passing{onStack: true, hiddenPointer: true}
	}
	var integer [2]bool
	for _, s := range v.scalars {
		switch {
		case s.float && s.size > 8: // long double
			return passing{onStack: true}
		case s.offset%s.size != 0:
			return passing{onStack: true, hiddenPointer: true}
		case !s.float && s.offset+s.size <= 16:
			integer[s.offset/8], integer[(s.offset+s.size-1)/8] = true, true
		}
	}
	var p passing
	for _, isInteger := range integer[:v.words()] {
		if isInteger {
			p.integers++
		} else {
			p.floats++
		}
	}
	return p
}

func classifyAAPCS(v value) passing {
	unlike := func(s scalar) bool { return !s.float || s.size != v.scalars[0].size }
	switch n := len(v.scalars); {
	case n >= 1 && n <= 4 && !slices.ContainsFunc(v.scalars, unlike):
		return passing{floats: n, closes: true}
	case v.size > 16:
		return passing{integers: 1, byPointer: true}
	default:
		return passing{integers: v.words(), evenRegister: v.align == 16, closes: true}
	}
}

const floatRegisters = 8

func paramName(param btf.FuncParam, index int) string {
	if param.Name == "" {
		return "arg" + strconv.Itoa(index)
	}
	return param.Name
}

func isVoid(t btf.Type) bool {
	_, void := btf.UnderlyingType(t).(*btf.Void)
	return void
}

func newSignature() *Signature { return &Signature{Args: &btf.Struct{}} }

// place adds an argument at an offset in the argument area.
func (s *Signature) place(name string, t btf.Type, offset, size int) {
	if offset+size > AreaSize {
		s.LeaveOut(name, fmt.Sprintf("it lies beyond the first %d bytes of arguments on the stack", AreaSize-AreaStackStart))
		return
	}
	s.add(name, t, offset, size)
}

func (s *Signature) add(name string, t btf.Type, offset, size int) {
	s.Args.Members = append(s.Args.Members, btf.Member{Name: name, Type: t, Offset: btf.Bits(offset * 8)})
	s.Args.Size, s.order = max(s.Args.Size, uint32(roundUp(offset+size, 8))), append(s.order, name)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// Call lays out a function's arguments by the CPU's C calling convention.
func (a *Arch) Call(proto *btf.FuncProto) *Signature {
	signature := newSignature()
	integers, floats, stack := 0, 0, 0
	switch result := a.classify(describe(proto.Return)); {
	case isVoid(proto.Return):
		signature.Return = &btf.Void{}
	case result.hiddenPointer:
		integers++
	case result.integers == 1 && result.floats == 0 && !result.byPointer:
		signature.Return = proto.Return
	}
	for i, param := range proto.Params {
		if isVoid(param.Type) { // the dots of a variadic function
			continue
		}
		name, t, v := paramName(param, i), param.Type, describe(param.Type)
		p := a.classify(v)
		if p.byPointer {
			t = &btf.Pointer{Target: t}
			v = describe(t)
		}
		if p.evenRegister {
			integers = roundUp(integers, 2)
		}
		if !p.onStack && integers+p.integers <= len(a.Arguments) && floats+p.floats <= floatRegisters {
			if p.floats > 0 {
				signature.LeaveOut(name, location.InFloat)
			} else {
				signature.place(name, t, integers*8, v.size)
			}
			integers, floats = integers+p.integers, floats+p.floats
			continue
		}
		if p.closes && p.floats > 0 {
			floats = floatRegisters
		} else if p.closes {
			integers = len(a.Arguments)
		}
		stack = roundUp(stack, max(v.align, 8))
		signature.place(name, t, AreaStackStart+stack, v.size)
		stack += v.words() * 8
	}
	return signature
}

// Sequence lays out arguments one after another in whole words, as the kernel
// hands them to fentry, fexit and raw tracepoint programs.
func Sequence(proto *btf.FuncProto) *Signature {
	signature, offset := newSignature(), 0
	if describe(proto.Return).size <= 8 {
		signature.Return = proto.Return
	}
	for i, param := range proto.Params {
		if v := describe(param.Type); !isVoid(param.Type) {
			signature.place(paramName(param, i), param.Type, offset, v.size)
			offset += v.words() * 8
		}
	}
	return signature
}

// RustCall lays out the arguments that Rust passes as C does: scalars, and
// pairs of words such as slices. Its convention for the rest is not stable.
func (a *Arch) RustCall(proto *btf.FuncProto) *Signature {
	const unstable = "Rust has no stable way to pass it, or a value before it"
	likeC := a.RustPassesAsC
	known := *proto
	if size := describe(proto.Return).size; !likeC(proto.Return) && size > 8 && size <= 16 {
		known.Params = nil // whether such a result takes a hidden pointer depends on the compiler's version
	}
	if i := slices.IndexFunc(known.Params, func(p btf.FuncParam) bool { return !likeC(p.Type) }); i >= 0 {
		known.Params = known.Params[:i]
	}
	signature := a.Call(&known)
	// A pair is two values to Rust, of which the first can take the last register.
	onStack := func(m btf.Member) bool { return m.Offset.Bytes() >= AreaStackStart && describe(m.Type).aggregate }
	if i := slices.IndexFunc(signature.Args.Members, onStack); i >= 0 {
		for n, param := range known.Params {
			if paramName(param, n) == signature.Args.Members[i].Name {
				known.Params = known.Params[:n]
			}
		}
		signature = a.Call(&known)
	}
	if !likeC(proto.Return) {
		signature.Return = nil
	}
	return signature.leaveOutRest(proto, len(known.Params), unstable)
}

// RustPassesAsC reports whether a type is a scalar or a pair of words.
func (*Arch) RustPassesAsC(t btf.Type) bool {
	v := describe(t)
	pair := v.size == 16 && len(v.scalars) == 2 && v.scalars[0].size == 8 && v.scalars[1].size == 8
	return !v.aggregate || v.size == 0 || pair && v.scalars[0].offset == 0
}

func (s *Signature) leaveOutRest(proto *btf.FuncProto, first int, reason string) *Signature {
	for i := first; i < len(proto.Params); i++ {
		s.LeaveOut(paramName(proto.Params[i], i), reason)
	}
	return s
}

// WideResult returns where a result is that Call does not find in one register, unless it is left in memory.
func (a *Arch) WideResult(t btf.Type) (at location.Location, ok bool) {
	v := describe(t)
	switch p := a.classify(v); {
	case isVoid(t) || p.hiddenPointer || p.byPointer || len(v.scalars) == 0:
		return at, false
	case p.floats > 0 || p.onStack:
		return location.Nowhere(location.InFloat), true
	}
	for i, register := range []string{a.Result, a.secondResult}[:v.words()] {
		at.Pieces = append(at.Pieces, location.Piece{Offset: 8 * i, Size: 8, Operations: location.Of(register)})
	}
	return at, v.words() == 2
}

// NarrowCall says where a 32-bit x86 function has its arguments at entry, which is on the stack, and its result at its return.
func NarrowCall(proto *btf.FuncProto) (params []location.Location, result location.Location) {
	offset, returned := 4, describe(proto.Return)
	switch {
	case returned.aggregate:
		offset += 4
		result = location.Of("ax").Value(4).Widened().Target(returned.size)
	case len(returned.scalars) > 0 && returned.scalars[0].float:
		result = location.Nowhere(location.InFloat)
	default:
		result.Pieces = []location.Piece{{Size: 4, Operations: location.Of("ax")}, {Offset: 4, Size: 4, Operations: location.Of("dx")}}
	}
	if _, isPointer := btf.UnderlyingType(proto.Return).(*btf.Pointer); isPointer {
		result = result.Widened()
	}
	for _, param := range proto.Params {
		size, _ := btf.Sizeof(param.Type)
		at := location.At(location.Of("sp").Plus(int64(offset)), size)
		if _, isPointer := btf.UnderlyingType(param.Type).(*btf.Pointer); isPointer {
			at, size = at.Widened(), 4
		}
		at.InFrame = true
		params, offset = append(params, at), offset+roundUp(size, 4)
	}
	return params, result
}
