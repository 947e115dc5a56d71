// Package timeline writes events in the Chrome trace JSON format, which Perfetto
// opens. Each thread is a track. An entry is held back until its return comes,
// and the two become one slice; an end that finds no partner becomes an instant.
package timeline

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/ktrace/ktrace/runtime/internal/analysis/calls"
)

// These bound the memory spent on entries that never return, and on threads that are gone.
const (
	maxOpenCalls = 1024
	maxHeldBytes = 32 << 20
	maxThreads   = 1 << 16
	// entryCost is roughly what a held entry takes beside its values.
	entryCost = 128
)

// Event is one point on a thread's track.
type Event struct {
	Time     uint64 // ns
	PID, TID uint32
	Comm     string
	Probe    string
	Track    calls.Track
	calls.Point
	Edge calls.Edge
	// Values is a JSON object.
	Values []byte
}

// Writer writes a timeline as a stream.
type Writer struct {
	out       *bufio.Writer
	started   bool
	threads   map[uint32]string // their names
	open      map[calls.Track]calls.Stack[Event]
	heldBytes int
	quoted    map[string][]byte // the names of probes and calls
	line      []byte
	arrows    uint64
}

// NewWriter returns a Writer that writes nothing before its first event.
func NewWriter(out io.Writer) *Writer {
	return &Writer{out: bufio.NewWriterSize(out, 64<<10), threads: map[uint32]string{}, open: map[calls.Track]calls.Stack[Event]{}, quoted: map[string][]byte{}}
}

// Empty reports whether no event was added.
func (w *Writer) Empty() bool { return !w.started }

// Add adds an event, which must not be older than its thread's last. It keeps no reference to Values.
func (w *Writer) Add(e Event) error {
	if w.heldBytes > maxHeldBytes || len(w.threads)+len(w.open) > maxThreads {
		w.forgetThreads()
	}
	w.nameThread(&e)
	switch open := w.open[e.Track]; {
	case e.Edge == calls.Entry && !open.Repeats(e.Point):
		open = w.release(open, open.Alive(e.Point), len(open))
		if len(open) == maxOpenCalls {
			open = w.release(open, 0, maxOpenCalls/2)
		}
		e.Values = bytes.Clone(e.Values)
		w.open[e.Track] = append(open, calls.Open[Event]{Point: e.Point, Kept: e})
		w.heldBytes += entryCost + len(e.Values)
	case e.Edge == calls.Return:
		w.leave(open, &e)
	default:
		w.instant(&e)
	}
	_, err := w.out.Write(nil) // a bufio.Writer keeps its first error
	return err
}

// AddSlice adds a stretch of time that starts at an event, in any order.
func (w *Writer) AddSlice(name string, start *Event, end uint64) error {
	if len(w.threads)+len(w.quoted) > maxThreads {
		clear(w.threads)
		clear(w.quoted)
	}
	w.nameThread(start)
	w.end(appendMicroseconds(append(w.begin("X", name, start), `,"dur":`...), end-start.Time))
	_, err := w.out.Write(nil)
	return err
}

// AddArrow adds a wake-up, between the slices that two events lie in.
func (w *Writer) AddArrow(from, to *Event) error {
	w.arrows++
	w.nameThread(from)
	w.end(strconv.AppendUint(append(w.begin("s", "wake-up", from), `,"cat":"wake-up","id":`...), w.arrows, 10))
	w.end(strconv.AppendUint(append(w.begin("f", "wake-up", to), `,"cat":"wake-up","bp":"e","id":`...), w.arrows, 10))
	_, err := w.out.Write(nil)
	return err
}

// Close ends the timeline, with notes on the run as its metadata.
func (w *Writer) Close(title string, notes []string) error {
	w.forgetThreads()
	metadata, err := json.Marshal(struct {
		Title string   `json:"title"`
		Notes []string `json:"notes,omitempty"`
	}{title, notes})
	if err != nil {
		return err
	}
	if !w.started {
		_, _ = w.out.WriteString(opening)
	}
	_, _ = w.out.WriteString("\n],\"metadata\":" + string(metadata) + "}\n") // Flush returns any error
	return w.out.Flush()
}

func (w *Writer) nameThread(e *Event) {
	if comm, known := w.threads[e.TID]; !known || comm != e.Comm {
		w.threads[e.TID] = e.Comm
		w.name("thread_name", e)
		if e.TID == e.PID {
			w.name("process_name", e)
		}
	}
}

func (w *Writer) leave(open calls.Stack[Event], exit *Event) {
	i := open.Find(exit.Point)
	if i < 0 || open[i].Kept.Time > exit.Time {
		w.instant(exit)
		return
	}
	entry := &w.release(open, i+1, len(open))[i].Kept
	w.slice(entry, exit)
	w.heldBytes -= entryCost + len(entry.Values)
	if w.open[exit.Track] = slices.Delete(open[:i+1], i, i+1); i == 0 {
		delete(w.open, exit.Track)
	}
}

// release makes instants of some entries, and returns the others.
func (w *Writer) release(open calls.Stack[Event], from, to int) calls.Stack[Event] {
	for i := from; i < to; i++ {
		w.instant(&open[i].Kept)
		w.heldBytes -= entryCost + len(open[i].Kept.Values)
	}
	return slices.Delete(open, from, to)
}

func (w *Writer) forgetThreads() {
	for _, open := range slices.SortedFunc(maps.Values(w.open), func(a, b calls.Stack[Event]) int {
		return cmp.Or(cmp.Compare(a[0].Kept.Time, b[0].Kept.Time), a[0].Kept.Track.Compare(b[0].Kept.Track))
	}) {
		w.release(open, 0, len(open))
	}
	clear(w.open)
	clear(w.threads)
}

func (w *Writer) name(what string, e *Event) {
	line := append(w.begin("M", what, e), `,"args":{"name":`...)
	w.end(append(append(line, quote(e.Comm)...), '}'))
}

func (w *Writer) instant(e *Event) {
	line := append(w.begin("i", e.Probe, e), `,"s":"t","args":`...)
	w.end(append(line, e.Values...))
}

func (w *Writer) slice(entry, exit *Event) {
	line := append(w.begin("X", entry.Name, entry), `,"dur":`...)
	line = appendMicroseconds(line, exit.Time-entry.Time)
	line = append(append(line, `,"args":{"entry":`...), entry.Values...)
	line = append(append(line, `,"return":`...), exit.Values...)
	w.end(append(line, '}'))
}

const opening = `{"displayTimeUnit":"ns","traceEvents":[`

func (w *Writer) begin(phase, name string, e *Event) []byte {
	separator := ","
	if !w.started {
		separator, w.started = opening, true
	}
	if w.quoted[name] == nil {
		w.quoted[name] = quote(name)
	}
	line := append(append(w.line[:0], separator...), "\n{\"ph\":\""...)
	line = append(append(line, phase...), `","name":`...)
	line = append(append(line, w.quoted[name]...), `,"pid":`...)
	line = append(strconv.AppendUint(line, uint64(e.PID), 10), `,"tid":`...)
	line = append(strconv.AppendUint(line, uint64(e.TID), 10), `,"ts":`...)
	return appendMicroseconds(line, e.Time)
}

func (w *Writer) end(line []byte) {
	w.line = append(line, '}')
	_, _ = w.out.Write(w.line) // Add and Close return any error
}

func appendMicroseconds(dst []byte, ns uint64) []byte {
	dst = strconv.AppendUint(dst, ns/1000, 10)
	return append(dst, '.', '0'+byte(ns/100%10), '0'+byte(ns/10%10), '0'+byte(ns%10))
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always marshals
	return quoted
}
