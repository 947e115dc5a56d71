package recording

import (
	"hash/maphash"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
)

// nameBudget bounds what writer and reader remember of names from one event to the next.
const nameBudget = 16 << 20

// nameKeeper is an event.Names that passes each question on, and writes down the answer.
type nameKeeper struct {
	live event.Names
	put  func(tag, []byte)
	asker

	frames  map[uint64][]keptFrame // by address, which is quicker to hash than all of a frame
	count   uint64                 // of frames
	answers map[string]*keptAnswer
	cost    int
	event   uint64 // counts the events

	encoded, item []byte
}

var frameSeed = maphash.MakeSeed()

type keptFrame struct {
	event.Frame
	number uint64
}

type keptAnswer struct {
	encoded string
	event   uint64 // the last that relied on it
}

func newNameKeeper(live event.Names, put func(tag, []byte)) *nameKeeper {
	return &nameKeeper{live: live, put: put, frames: map[uint64][]keptFrame{}, answers: map[string]*keptAnswer{}}
}

// resolve writes the answers that the event needs, and that a reader lacks.
func (k *nameKeeper) resolve(e event.Event) {
	if k.cost > nameBudget {
		k.frames, k.answers, k.count, k.cost = map[uint64][]keptFrame{}, map[string]*keptAnswer{}, 0, 0
		k.put(tagForget, nil)
	}
	k.event++
	event.Resolve(e, k)
}

func (k *nameKeeper) keep(q question, a answer) {
	k.encoded = appendNumbers(appendText(k.encoded[:0], a.text), flag(a.truncated, 1))
	for i := range a.frames {
		k.encoded = appendNumbers(k.encoded, k.frameNumber(&a.frames[i]))
	}
	kept := k.answers[string(q.subject)]
	switch {
	case kept == nil:
		kept = &keptAnswer{}
		k.answers[string(q.subject)] = kept
		k.cost += answerCost + len(q.subject)
		k.item = appendNumbers(k.item[:0], 0)
	case kept.encoded == string(k.encoded):
		kept.event = k.event
		return
	case kept.event == k.event:
		k.item = appendNumbers(k.item[:0], answerTimed, q.time)
		kept = &keptAnswer{}
	default:
		k.item = appendNumbers(k.item[:0], 0)
	}
	*kept = keptAnswer{string(k.encoded), k.event}
	k.cost += len(k.encoded)
	k.item = append(appendText(k.item, q.subject), k.encoded...)
	k.put(tagAnswer, k.item)
}

func (k *nameKeeper) frameNumber(frame *event.Frame) uint64 {
	key := frame.Address
	if key == 0 { // an interpreter's frame
		key = maphash.String(frameSeed, frame.Symbol) + uint64(frame.Line)
	}
	kept := k.frames[key]
	for i := range kept {
		if kept[i].Frame == *frame {
			return kept[i].number
		}
	}
	// Programs can follow each other at one address without end. A frame that is dropped is only written again.
	const maxAtOneAddress = 32
	k.frames[key] = append(kept[max(len(kept)-maxAtOneAddress, 0):], keptFrame{*frame, k.count})
	k.item = appendFrame(k.item[:0], frame)
	k.cost += frameCost + len(k.item)
	k.put(tagFrame, k.item)
	k.count++
	return k.count - 1
}

func (k *nameKeeper) Stack(mark typetag.Kind, blob []byte) *event.Stack {
	stack := k.live.Stack(mark, blob)
	k.keep(k.stack(mark, blob), answer{string(stack.Source), stack.Truncated, stack.Frames})
	return stack
}

func (k *nameKeeper) Branches(blob []byte) []event.Branch {
	branches := k.live.Branches(blob)
	ends := make([]event.Frame, 0, 2*len(branches))
	for i := range branches {
		ends = append(ends, branches[i].From, branches[i].To)
	}
	k.keep(k.blob(aboutBranches, blob), answer{frames: ends})
	return branches
}

func (k *nameKeeper) UserSymbol(blob []byte) event.Frame {
	frame := k.live.UserSymbol(blob)
	k.keep(k.blob(aboutUserSymbol, blob), answer{frames: []event.Frame{frame}})
	return frame
}

func (k *nameKeeper) Symbol(pid uint32, address, time uint64) event.Frame {
	frame := k.live.Symbol(pid, address, time)
	k.keep(k.symbol(pid, address, time), answer{frames: []event.Frame{frame}})
	return frame
}

func (k *nameKeeper) Name(mark typetag.Kind, number uint64, text string) string {
	name := k.live.Name(mark, number, text)
	k.keep(k.name(mark, number, text), answer{text: name})
	return name
}
