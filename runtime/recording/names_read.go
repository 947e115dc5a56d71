package recording

import (
	"bytes"
	"errors"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// nameTable is an event.Names that repeats the answers read so far. Answers stay
// encoded, since a frame takes one byte there and over a hundred when decoded.
type nameTable struct {
	asker
	frames  []event.Frame
	answers map[string][]byte
	timed   map[timedSubject][]byte // for the coming event only
	cost    int

	// stacks holds decoded answers, until they have maxDecoded frames in all.
	stacks  map[string]*event.Stack
	decoded int
}

const maxDecoded = 1 << 15

type timedSubject struct {
	subject string
	time    uint64
}

func (t *nameTable) forget() {
	*t = nameTable{answers: map[string][]byte{}, stacks: map[string]*event.Stack{}}
}

func (t *nameTable) addFrame(item []byte) error {
	f := fields{rest: item}
	t.frames = append(t.frames, f.frame())
	t.cost += frameCost + len(item)
	return f.err
}

func (t *nameTable) addAnswer(item []byte) error {
	f := fields{rest: item}
	isTimed := f.number()&answerTimed != 0
	var key timedSubject
	if isTimed {
		key.time = f.number()
	}
	key.subject = f.text()
	encoded := bytes.Clone(f.rest)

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
		t.answers[key.subject] = encoded
		delete(t.stacks, key.subject)
		return nil
	}
	if t.timed == nil {
		t.timed = map[timedSubject][]byte{}
	}
	t.timed[key] = encoded
	return nil
}

// find returns the answer to a question, or an empty one if it was never asked.
func (t *nameTable) find(q question) answer {
	encoded := t.answers[string(q.subject)]
	if t.timed != nil {
		if exact, ok := t.timed[timedSubject{string(q.subject), q.time}]; ok {
			encoded = exact
		}
	}
	f := fields{rest: encoded}
	a := answer{text: f.text(), truncated: f.number() != 0}
	count := 0
	for _, b := range f.rest {
		count += int(^b >> 7) // the last byte of a number
	}
	a.frames = make([]event.Frame, count)
	for i := range a.frames {
		a.frames[i] = t.frames[f.number()]
	}
	return a
}

func (t *nameTable) Stack(mark typetag.Kind, blob []byte) *event.Stack {
	q := t.stack(mark, blob)
	if stack := t.stacks[string(q.subject)]; stack != nil && t.timed == nil {
		return stack
	}
	a := t.find(q)
	stack := &event.Stack{Source: event.Source(a.text), Truncated: a.truncated, Frames: a.frames}
	if t.timed == nil {
		if t.decoded += 1 + len(a.frames) + len(q.subject)/frameCost; t.decoded > maxDecoded {
			clear(t.stacks)
			t.decoded = 0
		}
		t.stacks[string(q.subject)] = stack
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
