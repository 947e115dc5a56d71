// Package names is the event.Names of a live run.
//
// Data flows into it one way. The run tells it what has changed and what its maps
// still hold, and it never calls back. Any goroutine may look a name up.
package names

import (
	"sync"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/named"
	"github.com/ktrace/ktrace/internal/system/container"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack"
)

// Live names what a run's events hold as numbers.
type Live struct {
	*stack.Resolver
	system named.System

	mu       sync.Mutex
	messages []*event.Message
}

// Open starts to follow the code that the run will see. It keeps the messages itself, in place of options.Warn and options.Note.
func Open(options stack.Options, containers *container.Tracker) (_ *Live, err error) {
	l := &Live{system: named.System{Containers: containers}}
	options.Warn, options.Note = l.Warn, func(text string) { l.queue(event.Note, text) }
	if l.Resolver, err = stack.Open(options); err != nil {
		return nil, err
	}
	return l, nil
}

// Name implements event.Names.
func (l *Live) Name(mark typetag.Kind, number uint64, text string) string {
	return l.system.Name(string(mark), number, text)
}

// Warn queues a warning, since a lookup comes in the middle of a line of output.
func (l *Live) Warn(text string) { l.queue(event.Warning, text) }

func (l *Live) queue(level event.Level, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, &event.Message{Level: level, Text: text})
}

// TakeMessages returns the warnings and notes since the last call.
func (l *Live) TakeMessages() []*event.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages := l.messages
	l.messages = nil
	return messages
}

var _ event.Names = (*Live)(nil)
