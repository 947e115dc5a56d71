package recording

import (
	"bytes"
	"errors"
	"hash/maphash"
	"unique"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// nameTable is an event.Names that repeats the answers read so far. A merge has a table for each
// recording, so it is kept small. Answers stay encoded, since a frame takes one byte there and over
// a hundred when decoded, and they hold no pointers for the garbage collector to follow.
type nameTable struct {
	asker
	frames []sharedFrame
	// answers holds offsets in encoded, where each answer follows its length.
	answers map[digest]uint32
	encoded []byte
	timed   map[timedSubject][]byte // for the coming event only
	cost    int

	// stacks holds decoded answers, until they have maxDecoded frames in all.
	stacks              map[digest]*event.Stack
	decoded, maxDecoded int
}

// maxDecoded is for a recording that is read alone.
const maxDecoded = 1 << 15

// sharedFrame keeps once what is the same in every process that runs a program.
type sharedFrame struct {
	address uint64
	rest    unique.Handle[event.Frame]
}

// A digest stands for a subject, which for a stack is ten times as long as its answer.
// With 96 bits and seeds that no file can know, two of a million subjects meet once in 10^17 tables.
type digest [3]uint32

var digestSeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func digestOf(subject []byte) digest {
	first, second := maphash.Bytes(digestSeeds[0], subject), maphash.Bytes(digestSeeds[1], subject)
	return digest{uint32(first), uint32(first >> 32), uint32(second)}
}

type timedSubject struct {
	subject digest
	time    uint64
}

func (t *nameTable) forget() {
	*t = nameTable{answers: map[digest]uint32{}, stacks: map[digest]*event.Stack{}, maxDecoded: t.maxDecoded}
}

func (t *nameTable) addFrame(item []byte) (event.Frame, error) {
	f := fields{rest: item}
	frame := f.frame()
	rest := frame
	rest.Address = 0
	t.frames = append(t.frames, sharedFrame{frame.Address, unique.Make(rest)})
	t.cost += frameCost + len(item)
	return frame, f.err
}

func (t *nameTable) addAnswer(item []byte) error {
	f := fields{rest: item}
	isTimed := f.number()&answerTimed != 0
	var key timedSubject
	if isTimed {
		key.time = f.number()
	}
	key.subject = digestOf(f.bytes())
	encoded := f.rest

	f.bytes()
	f.number()
	for count := 0; len(f.rest) > 0; count++ {
		if f.number() >= uint64(len(t.frames)) || count == maxFrames {
			return errors.New("a stack has frames that are not in the file")
		}
	}
	if f.err != nil {
		return f.err
	}
	t.cost += answerCost + len(item)
	if !isTimed {
		t.answers[key.subject] = uint32(len(t.encoded)) // maxHeld keeps it within 32 bits
		t.encoded = appendText(t.encoded, encoded)
		delete(t.stacks, key.subject)
		return nil
	}
	if t.timed == nil {
		t.timed = map[timedSubject][]byte{}
	}
	t.timed[key] = bytes.Clone(encoded)
	return nil
}

// find returns the answer to a question, or an empty one if it was never asked.
func (t *nameTable) find(q question) answer {
	subject := digestOf(q.subject)
	encoded, isTimed := t.timed[timedSubject{subject, q.time}]
	if offset, known := t.answers[subject]; known && !isTimed {
		encoded = (&fields{rest: t.encoded[offset:]}).bytes()
	}
	f := fields{rest: encoded}
	a := answer{text: f.text(), truncated: f.number() != 0}
	count := 0
	for _, b := range f.rest {
		count += int(^b >> 7) // the last byte of a number
	}
	a.frames = make([]event.Frame, count)
	for i := range a.frames {
		frame := t.frames[f.number()]
		a.frames[i] = frame.rest.Value()
		a.frames[i].Address = frame.address
	}
	return a
}

func (t *nameTable) Stack(mark typetag.Kind, blob []byte) *event.Stack {
	q := t.stack(mark, blob)
	subject := digestOf(q.subject)
	if stack := t.stacks[subject]; stack != nil && t.timed == nil {
		return stack
	}
	a := t.find(q)
	stack := &event.Stack{Source: event.Source(a.text), Truncated: a.truncated, Frames: a.frames}
	if t.timed == nil {
		if t.decoded += 1 + len(a.frames); t.decoded > t.maxDecoded {
			clear(t.stacks)
			t.decoded = 0
		}
		t.stacks[subject] = stack
	}
	return stack
}

func (t *nameTable) Branches(blob []byte) []event.Branch {
	var branches []event.Branch
	for ends := t.find(t.blob(aboutBranches, blob)).frames; len(ends) >= 2; ends = ends[2:] {
		branches = append(branches, event.Branch{From: ends[0], To: ends[1]})
	}
	return branches
}

func (t *nameTable) UserSymbol(blob []byte) event.Frame {
	if a := t.find(t.blob(aboutUserSymbol, blob)); len(a.frames) > 0 {
		return a.frames[0]
	}
	return event.Frame{}
}

func (t *nameTable) Symbol(pid uint32, address, time uint64) event.Frame {
	if a := t.find(t.symbol(pid, address, time)); len(a.frames) > 0 {
		return a.frames[0]
	}
	return event.Frame{Address: address}
}

func (t *nameTable) Name(mark typetag.Kind, number uint64, text string) string {
	return t.find(t.name(mark, number, text)).text
}
