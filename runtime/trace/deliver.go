package trace

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/calls"
	"github.com/ktrace/ktrace/runtime/internal/format/metrics"
	"github.com/ktrace/ktrace/runtime/internal/kernel/ring"
	"github.com/ktrace/ktrace/runtime/internal/names"
)

// A delivery turns the records of the rings into events, and does what the others ask of user space.
type delivery struct {
	config object.Config
	// limit is Options.Count.
	limit                      uint64
	hasWindows, expectsResults bool
	onSnapshot                 func(at uint64) error
	logf                       func(format string, args ...any)

	target    *target
	tools     *runTools
	packets   pcapFiles
	reader    *ring.Reader
	schemas   *schemas
	maps      *scriptMaps
	snapshots *snapshots
	names     *names.Live
	upkeep    nameUpkeep
	losses    *losses
	unwatch   func(address uint64) error
	stop      *stopSignal
	metrics   *metrics.Exporter // or nil
	// snapshotWanted has the time of a call of Tracer.Snapshot.
	snapshotWanted chan uint64
	// hasResults is set once a probe has sent a record, or a map has been printed with something in it.
	hasResults   bool
	lastSnapshot uint64

	sink  event.Sink
	clock event.Clock
	// clockRead is when clock was read.
	clockRead time.Time
	// record is reused for every event.
	record event.Record
	// counted is how many records count towards Options.Count.
	counted uint64
	// cutTold holds the cat statements that have warned of a long file.
	cutTold map[int]bool
}

// round delivers what is ready.
func (d *delivery) round() error {
	defer d.losses.faults.release()
	if _, isLoop := d.sink.(yieldSink); !isLoop { // what a loop over Events does is the program's own work
		defer d.maps.globals.markWriter(deliveryWriter)()
	}
	if clockWasSet(d.clockRead) {
		if err := d.tellClock(); err != nil {
			return err
		}
	}
	if err := d.reader.Deliver(d.upkeep.beforeRound, d.take); err != nil {
		return err
	}
	d.losses.late.Store(d.reader.Late())
	if err := d.sayPending(); err != nil {
		return err
	}
	return d.sink.Flush()
}

func (d *delivery) tellClock() error {
	clock := readClock()
	d.clock, d.clockRead = clock, time.Now()
	return d.sink.Write(&clock)
}

// sayPending passes on the warnings that came up while names were looked up.
func (d *delivery) sayPending() error {
	for _, message := range d.names.TakeMessages() {
		if err := d.sink.Write(message); err != nil {
			return err
		}
	}
	return nil
}

var errShortRecord = errors.New("the object is damaged: it sent a record that is shorter than its header says")

func (d *delivery) take(cpu int, data []byte) error {
	if len(data) < wire.HeaderSize {
		return errShortRecord
	}
	length := int(binary.LittleEndian.Uint16(data[wire.HeaderLength:]))
	if length < wire.HeaderSize || length > len(data) {
		return errShortRecord
	}
	site, index := binary.LittleEndian.Uint32(data[wire.HeaderSite:]), binary.LittleEndian.Uint16(data[wire.HeaderRecord:])
	bound, err := d.schemas.record(int(site%(1<<wire.ContextShift)), int(index))
	if err != nil {
		return err
	}
	record := &d.record
	record.Schema, record.CPU, record.Data, record.Maps = bound.schema, cpu, data[:length], nil
	if bound.prints && d.losses.speculations.hold(record) {
		return nil
	}
	d.hasResults = d.hasResults || bound.counted && !bound.schema.Action.IsControl()
	if d.tools.analyser != nil && bound.schema.Action == object.Out {
		return d.tools.analyser.Take(record)
	}
	if bound.counted && !d.count() {
		return nil
	}
	if bound.captures && decode.Faults(record.Data) > 0 {
		d.losses.faults.settle(record, d.clock)
	}

	switch bound.schema.Action {
	case object.PrintMap, object.ClearMap, object.ZeroMap:
		return d.control(record, bound.mapFields[0])
	case object.Cat:
		return d.cat(record)
	case object.System:
		return d.system(record)
	case object.Packet:
		return d.packets.write(record, d.clock)
	case object.Speculate:
		d.losses.speculations.begin(calls.TrackOf(record))
		return nil
	case object.Commit:
		return d.losses.speculations.commit(calls.TrackOf(record), d.take)
	case object.CommitOnError:
		if d.losses.speculations.endsInError(record) {
			return d.losses.speculations.commit(calls.TrackOf(record), d.take)
		}
		fallthrough
	case object.Discard:
		d.losses.speculations.end(calls.TrackOf(record))
		return nil
	case object.Snapshot:
		return d.snapshot(record.Time())
	case object.Unwatch:
		return d.unwatch(record.Fields().Member(0).Uint())
	}
	for _, i := range bound.mapFields {
		snapshot, err := d.snapshots.take(printOf(record, i))
		if err != nil {
			return err
		}
		record.Maps = append(record.Maps, snapshot)
	}
	return d.sink.Write(record)
}

// count counts a result, and reports whether it is within Options.Count.
func (d *delivery) count() bool {
	if d.counted++; d.counted == d.limit {
		d.stop.raise()
	}
	return d.limit == 0 || d.counted <= d.limit
}

func (d *delivery) snapshot(at uint64) error {
	if d.onSnapshot != nil {
		// The results so far belong in it. A script may ask far more often than snapshots are written.
		if at > d.lastSnapshot+uint64(time.Second) {
			d.lastSnapshot = at
			if err := d.printMaps(false, func(m *object.Map) bool { return m.Aggregate != object.Plain }); err != nil {
				return err
			}
		}
		return d.onSnapshot(at)
	}
	if d.lastSnapshot != 0 {
		return nil
	}
	d.lastSnapshot = at
	return d.sink.Write(&event.Message{Level: event.Warning, Text: "snapshot() does nothing here", Hint: "it is for ktrace record --last"})
}

// control prints, clears or zeroes a map.
func (d *delivery) control(record *event.Record, mapField int) error {
	fields, p := record.Fields(), printOf(record, mapField)
	switch record.Schema.Action {
	case object.ClearMap:
		return d.retire(p.index, p.generation, d.maps.store.Clear)
	case object.ZeroMap:
		return d.retire(p.index, p.generation, d.maps.store.Zero)
	}
	snapshot, err := d.snapshots.take(p)
	if err != nil {
		return err
	}
	for i, argument := range []*uint64{&snapshot.Top, &snapshot.Div} {
		if field := mapField + 1 + i; field < len(fields.Type.Members) {
			*argument = fields.Member(field).Uint()
		}
	}
	return d.writeMap(snapshot)
}
