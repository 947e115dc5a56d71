package recording

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/ktrace/ktrace/runtime/event"
)

// Fleet makes one stream of the recordings of several machines. Whenever the machine changes it sends
// that one's event.Clock, with its Node, and its Names then answer for that machine. It is safe for concurrent use.
type Fleet struct {
	mutex   sync.Mutex
	names   nodeNames
	current event.Clock
}

// Node is one machine's recording.
type Node struct {
	// Name yields to the names in a recording that is of a fleet itself.
	Name   string
	Reader *Reader
}

// Names gives the names for the event that is being written.
func (f *Fleet) Names() event.Names { return &f.names }

// member is a node as it is being read.
type member struct {
	Node
	replay *replay
	clock  event.Clock
	// next is its coming event, and at the Unix time of that.
	next  event.Event
	at    int64
	order int
}

func newMember(node Node, filter Filter) *member {
	return &member{Node: node, replay: node.Reader.newReplay(filter, node.Name), clock: event.Clock{Node: node.Name}, at: node.Reader.header.Started.UnixNano()}
}

// advance returns io.EOF after the last event.
func (m *member) advance() (err error) {
	for {
		if m.next, err = m.replay.next(); err != nil {
			return err
		}
		switch e := m.next.(type) {
		case *event.Clock:
			m.clock = *e
			m.clock.Node = cmp.Or(e.Node, m.Name)
			continue
		case *event.Record:
			m.at = m.clock.Boot + int64(e.Time())
		case *event.Finding:
			m.at = m.clock.Boot + int64(e.Time)
		case *event.Map:
			m.at = m.clock.Boot + int64(e.Time)
		}
		return nil
	}
}

func (f *Fleet) write(sink event.Sink, clock event.Clock, names *nameTable, e event.Event) error {
	if f.names.nameTable = names; clock != f.current {
		f.current = clock
		if err := sink.Write(&clock); err != nil {
			return err
		}
	}
	return sink.Write(e)
}

// Replay writes to sink the events of all nodes that pass the filter, in order of time, and does not close it.
// A recording that is damaged ends there, and the others go on. The error then wraps ErrDamaged.
func (f *Fleet) Replay(sink event.Sink, nodes []Node, filter Filter) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var queue memberQueue
	var failures []error
	// advance reports whether the member has another event.
	advance := func(m *member) bool {
		err := m.advance()
		if err != nil && !errors.Is(err, io.EOF) {
			failures = append(failures, fmt.Errorf("%s: %w", m.Name, err))
		}
		return err == nil
	}
	for i, node := range nodes {
		if m := newMember(node, filter); advance(m) {
			m.order, queue = i, append(queue, m)
		}
	}
	for heap.Init(&queue); len(queue) > 0; {
		m := queue[0]
		if err := f.write(sink, m.clock, &m.Reader.names, m.next); err != nil {
			return err
		}
		if advance(m) {
			heap.Fix(&queue, 0)
		} else {
			heap.Pop(&queue)
		}
	}
	return errors.Join(failures...)
}

// ErrSink wraps the error of a sink, which is no fault of the node whose event it was given.
var ErrSink = errors.New("the output has failed")

// Follow writes to sink a node's events as they come, among those of other calls. It returns ErrCutShort if they break off.
func (f *Fleet) Follow(sink event.Sink, node Node) error {
	m := newMember(node, Filter{})
	for {
		if err := m.advance(); errors.Is(err, io.EOF) {
			return m.replay.cutShort
		} else if err != nil {
			return err
		}
		f.mutex.Lock()
		err := f.write(sink, m.clock, &m.Reader.names, m.next)
		f.mutex.Unlock()
		if err != nil {
			return fmt.Errorf("%w: %w", ErrSink, err)
		}
	}
}

// Tell writes a message about a node, among the events that Follow writes.
func (f *Fleet) Tell(sink event.Sink, node string, message *event.Message) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return cmp.Or(f.write(sink, event.Clock{Node: node}, new(nameTable), message), sink.Flush())
}

// Flush flushes the sink between the events that Follow writes.
func (f *Fleet) Flush(sink event.Sink) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return sink.Flush()
}

// nodeNames has the methods of whichever table is current.
type nodeNames struct{ *nameTable }

type memberQueue []*member

func (q memberQueue) Len() int      { return len(q) }
func (q memberQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q memberQueue) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(q[i].at, q[j].at), cmp.Compare(q[i].order, q[j].order)) < 0
}
func (q *memberQueue) Push(any) { panic("members only leave") }
func (q *memberQueue) Pop() any {
	*q = (*q)[:len(*q)-1]
	return nil
}
