// Package timeline writes events in the Chrome trace JSON format, which Perfetto
// opens. Each thread is a track. An entry is held back until its return comes,
// and the two become one slice; an end that finds no partner becomes an instant.
package timeline

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"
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
	Call     Call
	Edge     Edge
	// Values is a JSON object.
	Values []byte
}

// Writer writes a timeline as a stream.
type Writer struct {
	out       *bufio.Writer
	started   bool
	threads   map[uint32]*thread
	heldBytes int
	quoted    map[string][]byte // the names of probes and calls
	line      []byte
}

type thread struct {
	comm string
	open []Event // entries, outermost first
}

// NewWriter returns a Writer that writes nothing before its first event.
func NewWriter(out io.Writer) *Writer {
	return &Writer{out: bufio.NewWriterSize(out, 64<<10), threads: map[uint32]*thread{}, quoted: map[string][]byte{}}
}

// Empty reports whether no event was added.
func (w *Writer) Empty() bool { return !w.started }

// Add adds an event, which must not be older than its thread's last. It keeps no reference to Values.
func (w *Writer) Add(e Event) error {
	if w.heldBytes > maxHeldBytes || len(w.threads) > maxThreads {
		w.forgetThreads()
	}
	t := w.thread(&e)
	switch e.Edge {
	case Entry:
		if len(t.open) == maxOpenCalls {
			w.release(t.open[:maxOpenCalls/2])
			t.open = slices.Delete(t.open, 0, maxOpenCalls/2)
		}
		e.Values = bytes.Clone(e.Values)
		t.open = append(t.open, e)
		w.heldBytes += entryCost + len(e.Values)
	case Return:
		w.leave(t, &e)
	default:
		w.instant(&e)
	}
	_, err := w.out.Write(nil) // a bufio.Writer keeps its first error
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

func (w *Writer) thread(e *Event) *thread {
	t, known := w.threads[e.TID]
	if !known {
		t = &thread{}
		w.threads[e.TID] = t
	}
	if !known || t.comm != e.Comm {
		t.comm = e.Comm
		w.name("thread_name", e)
		if e.TID == e.PID {
			w.name("process_name", e)
		}
	}
	return t
}

// leave pairs a return with the latest entry of its call. Calls entered since then have missed their returns.
func (w *Writer) leave(t *thread, exit *Event) {
	for i := len(t.open) - 1; i >= 0; i-- {
		if entry := &t.open[i]; entry.Call == exit.Call && entry.Time <= exit.Time {
			w.release(t.open[i+1:])
			w.slice(entry, exit)
			w.heldBytes -= entryCost + len(entry.Values)
			t.open = slices.Delete(t.open, i, len(t.open))
			return
		}
	}
	w.instant(exit)
}

func (w *Writer) release(entries []Event) {
	for i := range entries {
		w.instant(&entries[i])
		w.heldBytes -= entryCost + len(entries[i].Values)
	}
}

func (w *Writer) forgetThreads() {
	for _, tid := range slices.Sorted(maps.Keys(w.threads)) {
		w.release(w.threads[tid].open)
	}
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
	line := append(w.begin("X", entry.Call.Name, entry), `,"dur":`...)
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
