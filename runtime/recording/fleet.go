package recording

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

// Fleet makes one stream of the recordings of several machines. Whenever the machine changes it sends
// that one's event.Clock, with its Node, and its Names then answer for that machine. It is safe for concurrent use.
type Fleet struct {
	mutex   sync.Mutex
	names   nodeNames
	current event.Clock
	// sent is the sink's copy of current. Nearly every event of a merge changes the clock, so it is reused.
	sent event.Clock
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
	next event.Event
	at   int64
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
		f.current, f.sent = clock, clock
		if err := sink.Write(&f.sent); err != nil {
			return err
		}
	}
	return sink.Write(e)
}

// Replay writes to sink the events of all nodes that pass the filter, in order of time, and does not close it.
// A recording that is damaged ends there, and the others go on. The error then wraps ErrDamaged.
// Readers whose input can seek share their buffers from then on, which takes far less memory.
func (f *Fleet) Replay(sink event.Sink, nodes []Node, filter Filter) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var failures []error
	// goesOn reports whether the member has another event.
	goesOn := func(m *member, err error) bool {
		if err != nil && !errors.Is(err, io.EOF) {
			failures = append(failures, fmt.Errorf("%s: %w", m.Name, err))
		}
		return err == nil
	}
	var decoder chunk.Decoder
	var waiting queue
	members := make([]*member, len(nodes))
	for i, node := range nodes {
		m := newMember(node, filter)
		members[i] = m
		m.replay.postpones = node.Reader.share(&decoder, len(nodes))
		if goesOn(m, m.advance()) {
			waiting = append(waiting, queued{m.at, i})
		}
	}
	for waiting.sort(); len(waiting) > 0; {
		m := members[waiting[0].member]
		var err error
		if m.Reader.postponed {
			m.next, err = m.Reader.readPostponed()
		}
		if err == nil {
			if err := f.write(sink, m.clock, &m.Reader.names, m.next); err != nil {
				return err
			}
			err = m.advance()
		}
		if goesOn(m, err) {
			waiting.replaceFirst(queued{m.at, waiting[0].member})
			continue
		}
		waiting.dropFirst()
		if len(waiting) > 0 { // the last names stay, for the sink's Close
			m.Reader.release()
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
