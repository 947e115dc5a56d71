package recording

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
)

// Replay writes to sink the events that pass the filter, and does not close it.
// That a recording was cut short is no error, but a last event that says so.
func (r *Reader) Replay(sink event.Sink, filter Filter) error {
	for replay := r.newReplay(filter, r.header.Host.Name); ; {
		e, err := replay.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = sink.Write(e)
		}
		if err != nil {
			return err
		}
	}
}

// replay gives the events that pass a filter, and then what there is to say of the recording and the filter.
type replay struct {
	reader        *Reader
	passes        func(event.Event) bool
	bySource      bool
	records, kept uint64
	unfiltered    bool
	// byTime is set if the filter has a range, and straddled once a map has been kept or left out whole by it.
	byTime, straddled bool
	// postpones lets a large map come as an outline; see Reader.postpone.
	postpones bool

	ended    bool
	cutShort error
	remarks  []*event.Message
}

func (r *Reader) newReplay(filter Filter, node string) *replay {
	return &replay{reader: r, passes: filter.selector(node), bySource: len(filter.Probes)+len(filter.PIDs)+len(filter.Names)+len(filter.Comms) > 0,
		byTime: !filter.Since.IsZero() || !filter.Until.IsZero()}
}

func (p *replay) next() (event.Event, error) {
	for !p.ended {
		e, err := p.reader.next(p.postpones)
		if errors.Is(err, ErrCutShort) || errors.Is(err, io.EOF) {
			p.end(err)
			break
		} else if err != nil {
			return nil, err
		}
		_, isRecord := e.(*event.Record)
		printed, isMap := e.(*event.Map)
		p.straddled = p.straddled || p.byTime && isMap && !printed.Window
		if p.records += flag(isRecord, 1); p.passes(e) {
			p.kept, p.unfiltered = p.kept+flag(isRecord, 1), p.unfiltered || isMap && p.bySource
			return e, nil
		}
	}
	for len(p.remarks) > 0 {
		remark := p.remarks[0]
		if p.remarks = p.remarks[1:]; p.passes(remark) {
			return remark, nil
		}
	}
	return nil, io.EOF
}

func (p *replay) end(why error) {
	p.ended = true
	if p.unfiltered {
		p.remarks = append(p.remarks, &event.Message{Level: event.Warning, Text: "maps are shown whole, since only records have a probe, a pid and a comm to filter by"})
	}
	if p.straddled {
		p.remarks = append(p.remarks, &event.Message{
			Level: event.Warning, Text: "a map is shown or left out whole, by when it was printed and not by when it was filled",
			Hint: "to take a part of a map's time, record with --interval",
		})
	}
	if p.kept == 0 && p.records > 0 {
		p.remarks = append(p.remarks, &event.Message{Level: event.Warning, Text: fmt.Sprintf("the filters leave out every record, of %d", p.records)})
	}
	if errors.Is(why, ErrCutShort) {
		p.cutShort, p.remarks = why, append(p.remarks, p.reader.cutShort(why))
	}
}

func (r *Reader) cutShort(cause error) *event.Message {
	warning := &event.Message{
		Level: event.Warning,
		Text:  cause.Error() + ", so it lacks its last moments, and the maps and losses that are printed at exit",
		Hint:  "the recorder was killed or is still running, its disk was full, or the file was not copied whole",
	}
	if r.progress.Lost > 0 {
		warning.Text += fmt.Sprintf("; the count of losses had reached %d", r.progress.Lost)
	}
	return warning
}

// ParseTime reads a moment of the run: a span since its start (1.5s, or 1.5), a
// time of day in the host's zone (10:42:07.3), or a date and time (RFC 3339).
func (h Header) ParseTime(text string) (time.Time, error) {
	span := text
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		span += "s"
	}
	if duration, err := time.ParseDuration(span); err == nil && duration >= 0 {
		return h.Started.Add(duration), nil
	}
	zone := h.Zone.Location()
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime} {
		if at, err := time.ParseInLocation(layout, text, zone); err == nil {
			return at, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			return h.timeOfDay(clock, zone), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is no time: give one such as 1.5s (since the start), 10:42:07.3 or 2026-01-05T10:42:07Z", text)
}

// timeOfDay returns the first moment that the clock shows, from an hour before the start on.
func (h Header) timeOfDay(clock time.Time, zone *time.Location) time.Time {
	earliest := h.Started.Add(-time.Hour).In(zone)
	year, month, day := earliest.Date()
	at := time.Date(year, month, day, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone)
	if at.Before(earliest) {
		return at.AddDate(0, 0, 1)
	}
	return at
}
