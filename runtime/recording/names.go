package recording

import (
	"encoding/binary"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// A question is one call of event.Names, as bytes.
//
// The same stack comes again and again with only its time changed, and nearly
// always gets the same answer. So an answer is filed under the subject alone,
// holds until another replaces it, and is written only when it changes. Where
// one event gets two answers on one subject, the second is filed under the
// subject and the time, for that event only.
type question struct {
	subject []byte
	time    uint64
}

// The first byte of a subject.
const (
	aboutKernelStack = 1 + iota
	aboutUserStack
	aboutBranches
	aboutUserSymbol
	aboutSymbol
	aboutUser
	aboutCgroup
	aboutNumber // of any other mark, which follows
)

// An answer has room for the result of any method of event.Names.
type answer struct {
	text      string // a name, or a stack's source
	truncated bool
	frames    []event.Frame
}

// maxFrames is far above what a record has room for, with inlined functions added.
const maxFrames = 1 << 16

// asker makes questions, each valid until the next.
type asker struct{ subject []byte }

func (a *asker) stack(mark typetag.Kind, blob []byte) question {
	if mark == typetag.Kstack {
		return a.blob(aboutKernelStack, blob)
	}
	return a.blob(aboutUserStack, blob)
}

func (a *asker) blob(about byte, blob []byte) question {
	var time [8]byte
	rest := blob[copy(time[:], blob):]
	a.subject = append(append(a.subject[:0], about), rest...)
	return question{a.subject, binary.LittleEndian.Uint64(time[:])}
}

func (a *asker) symbol(pid uint32, address, time uint64) question {
	a.subject = appendNumbers(append(a.subject[:0], aboutSymbol), uint64(pid), address)
	return question{a.subject, time}
}

func (a *asker) name(mark typetag.Kind, number uint64, text string) question {
	switch mark {
	case typetag.Username:
		a.subject = append(a.subject[:0], aboutUser)
	case typetag.Cgroup:
		a.subject = append(a.subject[:0], aboutCgroup)
	default:
		a.subject = appendText(append(a.subject[:0], aboutNumber), string(mark))
	}
	a.subject = append(appendNumbers(a.subject, number), text...)
	return question{subject: a.subject}
}

// The flags of a frame item.
const (
	frameInlined = 1 << iota
	frameKernel
	frameGuessed
	frameOutermost
	frameGlue
)

// The flags of an answer item.
const answerTimed = 1

func appendFrame(dst []byte, f *event.Frame) []byte {
	flags := flag(f.Inlined, frameInlined) | flag(f.Kernel, frameKernel) | flag(f.Guessed, frameGuessed) | flag(f.Outermost, frameOutermost) |
		flag(f.Glue, frameGlue)
	dst = appendNumbers(dst, f.Address, f.Offset, f.FileOffset, uint64(f.Line), flags)
	for _, text := range [...]string{f.Symbol, f.Object, f.BuildID, f.File, f.Marker} {
		dst = appendText(dst, text)
	}
	if f.FunctionOffset != 0 || f.Language != "" {
		dst = appendNumbers(dst, f.FunctionOffset)
	}
	if f.Language != "" {
		dst = appendText(dst, f.Language)
	}
	return dst
}

func (f *fields) frame() event.Frame {
	frame := event.Frame{Address: f.number(), Offset: f.number(), FileOffset: f.number(), Line: int(f.number())}
	flags := f.number()
	frame.Inlined, frame.Kernel = flags&frameInlined != 0, flags&frameKernel != 0
	frame.Symbol, frame.Object, frame.BuildID, frame.File, frame.Marker = f.text(), f.text(), f.text(), f.text(), f.text()
	frame.Guessed, frame.Outermost, frame.Glue = flags&frameGuessed != 0, flags&frameOutermost != 0, flags&frameGlue != 0
	if len(f.rest) > 0 {
		frame.FunctionOffset = f.number()
	}
	if len(f.rest) > 0 {
		frame.Language = f.text()
	}
	return frame
}

// Roughly what an entry of a table takes in memory, beside its bytes.
const (
	frameCost  = 160
	answerCost = 80
	entryCost  = 48
)

func schemaCost(item []byte) int { return 1024 + 8*len(item) }
