package event

import (
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
)

// Names gives names to what events hold as numbers. A live run asks the
// system, and a recording repeats the answers. Callers change no result, and
// keep no blob.
//
// A blob is the content of a stack, branches or usym value, without its header.
// Its first word is the time of capture. An empty blob is never asked about.
type Names interface {
	// Stack resolves a blob of typetag.Kstack or typetag.Ustack. It never returns nil.
	Stack(tag typetag.Kind, blob []byte) *Stack
	// Branches resolves a blob of typetag.Branches, newest first.
	Branches(blob []byte) []Branch
	// UserSymbol resolves a blob of typetag.Usym.
	UserSymbol(blob []byte) Frame
	// Symbol resolves an address as of a boot time: in the kernel if pid is 0, else in that process.
	Symbol(pid uint32, address, time uint64) Frame
	// Name names a value of kind decode.Cgroup, decode.Username or decode.Named, or returns "".
	// The tag and the text are those of the value's type.
	Name(tag typetag.Kind, number uint64, text string) string
}

// Source is where a stack's frames came from.
type Source string

// The sources.
const (
	SourceKernel Source = "kernel"
	SourceFP     Source = "fp"
	SourceLBR    Source = "lbr"
	SourceLBRFP  Source = "lbr+fp"
	SourceCFI    Source = "cfi"
	SourceLBRCFI Source = "lbr+cfi"
)

// Stack is a call stack, innermost frame first.
type Stack struct {
	Source Source `json:"source"`
	// Truncated is set when there were more frames than were kept or could be found.
	Truncated bool    `json:"truncated,omitempty"`
	Frames    []Frame `json:"frames"`
}

// Complete reports whether the stack is known to reach its thread's start. A user stack without frames is: the thread has none.
func (s *Stack) Complete() bool {
	if s.Source == SourceKernel {
		return !s.Truncated && len(s.Frames) > 0
	}
	return !s.Truncated && (len(s.Frames) == 0 || s.Frames[len(s.Frames)-1].Outermost)
}

// MarkerIncomplete is the Marker that ends a user stack whose further frames could not be found.
const MarkerIncomplete = "[incomplete]"

// Frame is an address, and all that is known of it.
type Frame struct {
	Address uint64 `json:"address"`
	// Symbol is empty if the address has no name. Offset counts from the symbol's start.
	Symbol string `json:"symbol,omitempty"`
	Offset uint64 `json:"offset,omitempty"`
	// Object is the file, or the kernel's module, that holds the code.
	Object string `json:"object,omitempty"`
	// FileOffset is the address's place in Object, which is the same in every run of a program.
	FileOffset uint64 `json:"file_offset,omitempty"`
	BuildID    string `json:"build_id,omitempty"`
	File       string `json:"file,omitempty"`
	Line       int    `json:"line,omitempty"`
	// Inlined is set on a function that was inlined into the next frame, which has the same address.
	Inlined bool `json:"inlined,omitempty"`
	Kernel  bool `json:"kernel,omitempty"`
	// Marker, if set, makes this no frame but a remark, such as "[frames missing]", shown as it is.
	Marker string `json:"marker,omitempty"`
	// Guessed is set on a frame that nothing vouches for. It may be false, or the frame inside it may be missing.
	Guessed bool `json:"guessed,omitempty"`
	// Outermost is set on the frame at which a thread starts.
	Outermost bool `json:"outermost,omitempty"`
	// FunctionOffset is where in Object a function without a Symbol starts, or 0 if that is not known.
	FunctionOffset uint64 `json:"function_offset,omitempty"`
	// Language is set on code that a runtime interprets or compiles, such as "python". An interpreted frame has no Address.
	Language string `json:"language,omitempty"`
	// Glue is set on a native frame that only leads from one interpreted frame to the next.
	Glue bool `json:"glue,omitempty"`
}

// Branch is a jump, call or return that the CPU took.
type Branch struct {
	From Frame `json:"from"`
	To   Frame `json:"to"`
}

// Scope is Names as one event sees it: in its process, at its time.
type Scope struct {
	Names Names
	PID   uint32
	Time  uint64
}

// Scope returns the scope of the record's values.
func (r *Record) Scope(names Names) Scope { return Scope{Names: names, PID: r.PID(), Time: r.Time()} }

// Scope returns the scope of the map's keys and values.
func (m *Map) Scope(names Names) Scope { return Scope{Names: names, Time: m.Time} }

// Stack resolves a value of kind decode.Stack.
func (s Scope) Stack(v decode.Value) *Stack {
	content := v.Bytes()
	if len(content.Data) > 0 {
		return s.Names.Stack(v.Type.Tag, content.Data)
	}
	empty := &Stack{Source: SourceFP, Truncated: content.State != decode.Whole}
	if v.Type.Tag == typetag.Kstack {
		empty.Source = SourceKernel
	}
	return empty
}

// A stackFiller is Names that can resolve a stack into the memory of an earlier one.
type stackFiller interface {
	FillStack(room *Stack, tag typetag.Kind, blob []byte)
}

// StackIn is Stack for a caller that goes through many stacks and keeps none.
// It may use the memory of room, so its result is valid only until room is used again.
func (s Scope) StackIn(room *Stack, v decode.Value) *Stack {
	if filler, fills := s.Names.(stackFiller); fills {
		if blob := v.Bytes().Data; len(blob) > 0 {
			filler.FillStack(room, v.Type.Tag, blob)
			return room
		}
	}
	return s.Stack(v)
}

// Branches resolves a value of kind decode.Branches.
func (s Scope) Branches(v decode.Value) []Branch {
	if blob := v.Bytes().Data; len(blob) > 0 {
		return s.Names.Branches(blob)
	}
	return nil
}

// Symbol resolves a value of kind decode.Ksym, decode.Usym or decode.Function.
func (s Scope) Symbol(v decode.Value) Frame {
	if v.Type.Kind == decode.Usym {
		if blob := v.Bytes().Data; len(blob) > 0 {
			return s.Names.UserSymbol(blob)
		}
		return Frame{}
	}
	switch address := v.Uint(); {
	case address == 0:
		return Frame{}
	case v.Type.Kind == decode.Ksym || int64(address) < 0:
		return s.Names.Symbol(0, address, s.Time)
	case s.PID == 0:
		return Frame{Address: address}
	default:
		return s.Names.Symbol(s.PID, address, s.Time)
	}
}

// Resolve asks names every question that printing the event can ask, so that
// a recorder can keep the answers.
func Resolve(e Event, names Names) {
	switch e := e.(type) {
	case *Record:
		if e.Schema.Plan.Root.Symbolic {
			e.Fields().Walk(e.Scope(names).resolve)
		}
		for _, snapshot := range e.Maps {
			Resolve(snapshot, names)
		}
	case *Finding:
		e.Stacks(names)
	case *Map:
		resolve := e.Scope(names).resolve
		for _, entry := range e.Entries {
			e.Schema.Key.Value(entry.Key).Walk(resolve)
			e.Schema.Value.Value(entry.Value).Walk(resolve)
		}
	}
}

func (s Scope) resolve(v decode.Value) {
	switch v.Type.Kind {
	case decode.Stack:
		s.Stack(v)
	case decode.Branches:
		s.Branches(v)
	case decode.Cgroup, decode.Username, decode.Named:
		s.Names.Name(v.Type.Tag, v.Uint(), v.Type.Text)
	default:
		s.Symbol(v)
	}
}
