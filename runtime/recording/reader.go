package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

// maxHeld bounds what a file can make a Reader hold at once: schemas, names, and the maps of one event.
const maxHeld = 2 << 30

// Reader reads a recording as a stream, in memory that does not grow with its length.
type Reader struct {
	// OnProgram and OnFrame, if set, are called as Next passes the description
	// of a BPF program, or of an address.
	OnProgram func(*event.Program)
	OnFrame   func(*event.Frame)

	items    items
	err      error
	header   Header
	progress Progress

	names       nameTable
	schemas     []*event.Schema
	mapSchemas  []*event.MapSchema
	schemasCost int
	history     history

	// These are the parts of the coming event.
	entries  []event.Entry
	maps     []*event.Map
	mapsCost int
	record   event.Record

	// postponed is set while the last event is only the outline of a map.
	postponed bool
}

// NewReader reads the start of a recording.
func NewReader(in io.Reader) (*Reader, error) {
	chunks, err := chunk.NewReader(in)
	if err != nil {
		return nil, err
	}
	r := &Reader{items: newItems(chunks), names: nameTable{maxDecoded: maxDecoded}}
	r.names.forget()
	t, item, err := r.items.next()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if t != tagHeader || json.Unmarshal(item, &r.header) != nil {
		return nil, fmt.Errorf("%w: it does not start with a header", ErrDamaged)
	}
	return r, nil
}

// Header describes the run.
func (r *Reader) Header() Header { return r.header }

// Progress returns the last that the file has said of how the run stood.
func (r *Reader) Progress() Progress { return r.progress }

// Offset returns how many bytes of the file were read and found sound.
func (r *Reader) Offset() int64 { return r.items.chunks.Offset() }

// Names gives the names for the event that Next returned last.
func (r *Reader) Names() event.Names { return &r.names }

// Next returns the next event, which is valid until the next call. After the last
// the error is io.EOF, or ErrCutShort if the writer did not finish.
func (r *Reader) Next() (event.Event, error) { return r.next(false) }

func (r *Reader) next(mayPostpone bool) (event.Event, error) {
	if r.postponed { // nobody has wanted the map, but later events may rely on its names
		if _, err := r.readPostponed(); err != nil {
			return nil, err
		}
	}
	r.maps, r.mapsCost, r.names.timed = nil, 0, nil
	return r.read(mayPostpone)
}

// read takes items until they complete an event.
func (r *Reader) read(mayPostpone bool) (event.Event, error) {
	defer r.items.yield()
	for taken := 0; r.err == nil; {
		before := r.items.place
		t, item, err := r.items.next()
		if err != nil {
			r.err = err
			break
		}
		if mayLeadToMap(t) {
			taken += len(item)
		}
		if mayPostpone && taken > largeEvent {
			if outline := r.postpone(before); outline != nil {
				return outline, nil
			}
			mayPostpone = false
			continue
		}
		e, err := r.take(t, item)
		switch {
		case err != nil:
			r.err = r.items.damaged(err)
		case e != nil:
			return e, nil
		case r.names.cost+r.schemasCost+r.mapsCost > maxHeld:
			r.err = fmt.Errorf("an event before byte %d needs more than the limit of %d GiB of memory", r.Offset(), maxHeld>>30)
		}
	}
	return nil, r.err
}

// take reads one item, and returns the event that it completes, if any.
func (r *Reader) take(t tag, item []byte) (event.Event, error) {
	switch t {
	case tagRecord:
		return r.takeRecord(item)
	case tagMap:
		return r.takeMap(item)
	case tagOutput:
		f := fields{rest: item}
		action := object.Action(f.text())
		return &event.Output{Action: action, Text: bytes.Clone(f.rest)}, f.err
	case tagClock:
		return fromJSON[event.Clock](item)
	case tagAttached:
		return fromJSON[event.Attached](item)
	case tagMessage:
		return fromJSON[event.Message](item)
	case tagFinding:
		return fromJSON[event.Finding](item)
	case tagLoss:
		return fromJSON[event.Loss](item)
	}
	return nil, r.remember(t, item)
}

// remember reads an item that is no event.
func (r *Reader) remember(t tag, item []byte) error {
	switch t {
	case tagRecordSchema:
		schema := new(event.Schema)
		r.schemas, r.schemasCost = append(r.schemas, schema), r.schemasCost+schemaCost(item)
		return schema.UnmarshalBinary(bytes.Clone(item))
	case tagMapSchema:
		schema := new(event.MapSchema)
		r.mapSchemas, r.schemasCost = append(r.mapSchemas, schema), r.schemasCost+schemaCost(item)
		return schema.UnmarshalBinary(bytes.Clone(item))
	case tagEntries:
		return r.addEntries(item)
	case tagFrame:
		frame, err := r.names.addFrame(item)
		if err == nil && r.OnFrame != nil {
			r.OnFrame(new(frame))
		}
		return err
	case tagAnswer:
		return r.names.addAnswer(item)
	case tagForget:
		r.names.forget()
	case tagProgress:
		return json.Unmarshal(item, &r.progress)
	case tagProgram:
		if r.OnProgram == nil {
			break
		}
		program, err := fromJSON[event.Program](item)
		if err == nil {
			r.OnProgram(program)
		}
		return err
	}
	return nil
}

var errNoSchema = errors.New("an event has no schema")

func (r *Reader) takeRecord(item []byte) (event.Event, error) {
	f := fields{rest: item}
	schema, cpu := f.number(), uint32(f.number())
	if schema >= uint64(len(r.schemas)) {
		return nil, errNoSchema
	}
	data, err := r.history.applyChanges(&f, schema)
	r.record.Schema, r.record.CPU, r.record.Data, r.record.Maps = r.schemas[schema], int(cpu), data, r.maps
	return &r.record, err
}

func (r *Reader) addEntries(item []byte) error {
	r.mapsCost += len(item)
	f := fields{rest: bytes.Clone(item)}
	for len(f.rest) > 0 && r.mapsCost <= maxHeld {
		r.entries = append(r.entries, event.Entry{Key: f.bytes(), Value: f.bytes()})
		r.mapsCost += entryCost
	}
	return f.err
}

func (r *Reader) takeMap(item []byte) (event.Event, error) {
	f := fields{rest: item}
	schema, flags := f.number(), f.number()
	if schema >= uint64(len(r.mapSchemas)) {
		return nil, errNoSchema
	}
	m := &event.Map{
		Schema: r.mapSchemas[schema], Final: flags&mapFinal != 0, Window: flags&mapWindow != 0, Entries: r.entries,
		Time: f.number(), Generation: uint32(f.number()), Top: f.number(), Div: f.number(),
	}
	r.entries = nil
	if flags&mapInRecord == 0 {
		return m, f.err
	}
	r.maps, r.mapsCost = append(r.maps, m), r.mapsCost+2*entryCost
	return nil, f.err
}

func fromJSON[T any](item []byte) (*T, error) {
	value := new(T)
	return value, json.Unmarshal(item, value)
}
