package recording

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

const (
	// A chunk is written when it holds chunkSize bytes, or its oldest item has waited chunkDelay.
	chunkSize  = 256 << 10
	chunkDelay = 250 * time.Millisecond
)

// Progress is what the recorder knows of the run while it lasts. Losses are summed
// up only at the end, so this is all that a file which was cut short can tell of them.
type Progress struct {
	Lost uint64 `json:"lost"`
}

// Stats says how much a Writer has taken and written.
type Stats struct {
	Events uint64
	Bytes  int64
}

// Writer is an event.Sink that writes a recording. It changes no event, and is
// safe for concurrent use. After a write has failed every call returns that
// error, and the file is a recording that was cut short.
type Writer struct {
	mutex   sync.Mutex
	chunks  *chunk.Writer
	out     countingWriter
	timer   *time.Timer
	pending []byte
	err     error
	events  uint64

	names      *nameKeeper
	schemas    map[*event.Schema]uint64
	mapSchemas map[*event.MapSchema]uint64
	history    history
	item       []byte
}

// NewWriter writes the start of a recording. It asks names about each event as it comes.
func NewWriter(out io.Writer, header Header, names event.Names) (*Writer, error) {
	return newWriter(out, header, names, func(write func()) { write() })
}

// newWriter makes the writes that no event has prompted through inBackground.
func newWriter(out io.Writer, header Header, names event.Names, inBackground func(write func())) (*Writer, error) {
	w := &Writer{out: countingWriter{Writer: out}, schemas: map[*event.Schema]uint64{}, mapSchemas: map[*event.MapSchema]uint64{}}
	w.names = newNameKeeper(names, w.put)
	if w.chunks, w.err = chunk.NewWriter(&w.out); w.err != nil {
		return nil, w.err
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.timer = time.AfterFunc(chunkDelay, func() { inBackground(w.writeWaiting) })
	w.putJSON(tagHeader, header)
	if w.writeChunk(false); w.err != nil {
		return nil, w.err
	}
	return w, nil
}

// Write implements event.Sink.
func (w *Writer) Write(e event.Event) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	switch e := e.(type) {
	case *event.Record:
		if len(e.Data) < wire.HeaderSize {
			return errors.New("a record is shorter than its header")
		}
		w.putRecord(e)
		w.events++
	case *event.Map:
		w.names.resolve(e)
		w.putMap(e, 0)
		w.events++
	case *event.Finding:
		w.names.resolve(e)
		w.putJSON(tagFinding, e)
		w.events++
	case *event.Output:
		w.putOutput(e)
		w.events++
	case *event.Clock:
		w.putJSON(tagClock, e)
	case *event.Attached:
		w.putJSON(tagAttached, e)
	case *event.Message:
		w.putJSON(tagMessage, e)
	case *event.Loss:
		w.putJSON(tagLoss, e)
	default:
		return fmt.Errorf("a recording cannot hold a %T", e)
	}
	return w.err
}

// WriteProgram adds the description of a BPF program.
func (w *Writer) WriteProgram(p *event.Program) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.putJSON(tagProgram, p)
	return w.err
}

// WriteProgress notes how the run stands.
func (w *Writer) WriteProgress(p Progress) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.putJSON(tagProgress, p)
	return w.err
}

// Flush only reports an earlier failure. A chunk for each batch of events would
// compress badly, and none waits longer than a quarter of a second anyway.
func (w *Writer) Flush() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.err
}

var errClosed = errors.New("the recording is closed")

// Close writes what is waiting, and marks the recording as whole.
func (w *Writer) Close() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.writeChunk(true)
	err := w.err
	w.fail(errClosed)
	return err
}

// Stats returns the counts so far.
func (w *Writer) Stats() Stats {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return Stats{Events: w.events, Bytes: w.out.bytes}
}

func (w *Writer) putRecord(r *event.Record) {
	number, known := w.schemas[r.Schema]
	if !known {
		number = uint64(len(w.schemas))
		w.schemas[r.Schema] = number
		w.putSchema(tagRecordSchema, r.Schema)
	}
	if r.Schema.Plan.Root.Symbolic || len(r.Maps) > 0 {
		w.names.resolve(r)
	}
	for _, m := range r.Maps {
		w.putMap(m, mapInRecord)
	}
	w.item = w.history.appendChanges(appendNumbers(w.item[:0], number, uint64(r.CPU)), number, r.Data)
	w.put(tagRecord, w.item)
}

// putMap writes the entries first, in batches, so that a map of any size fits the chunks.
func (w *Writer) putMap(m *event.Map, flags uint64) {
	number, known := w.mapSchemas[m.Schema]
	if !known {
		number = uint64(len(w.mapSchemas))
		w.mapSchemas[m.Schema] = number
		w.putSchema(tagMapSchema, m.Schema)
	}
	w.item = w.item[:0]
	for i, entry := range m.Entries {
		w.item = appendText(appendText(w.item, entry.Key), entry.Value)
		if len(w.item) >= chunkSize || i == len(m.Entries)-1 {
			w.put(tagEntries, w.item)
			w.item = w.item[:0]
		}
	}
	w.item = appendNumbers(w.item, number, flags|flag(m.Final, mapFinal)|flag(m.Window, mapWindow), m.Time, uint64(m.Generation), m.Top, m.Div)
	w.put(tagMap, w.item)
}

func (w *Writer) putOutput(o *event.Output) {
	w.item = append(appendText(w.item[:0], string(o.Action)), o.Text...)
	w.put(tagOutput, w.item)
}

func (w *Writer) putSchema(t tag, schema encoding.BinaryMarshaler) {
	item, err := schema.MarshalBinary()
	w.fail(err)
	w.put(t, item)
}

func (w *Writer) putJSON(t tag, value any) {
	item, err := json.Marshal(value)
	w.fail(err)
	w.put(t, item)
}

func (w *Writer) put(t tag, item []byte) {
	if w.err != nil {
		return
	}
	if len(w.pending) == 0 {
		w.timer.Reset(chunkDelay)
	}
	w.pending = appendText(append(w.pending, byte(t)), item)
	if len(w.pending) >= chunkSize {
		w.writeChunk(false)
	}
}

func (w *Writer) writeWaiting() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if len(w.pending) > 0 {
		w.writeChunk(false)
	}
}

func (w *Writer) writeChunk(last bool) {
	w.timer.Stop()
	if w.err == nil {
		w.err = w.chunks.Write(w.pending, last)
	}
	w.pending = w.pending[:0]
}

// fail keeps the first error.
func (w *Writer) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

type countingWriter struct {
	io.Writer
	bytes int64
}

func (c *countingWriter) Write(data []byte) (int, error) {
	n, err := c.Writer.Write(data)
	c.bytes += int64(n)
	return n, err
}
