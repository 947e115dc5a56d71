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
	passes := filter.Selector()
	bySource := len(filter.Probes)+len(filter.PIDs)+len(filter.Comms) > 0
	var records, kept uint64
	var unfiltered bool
	e, err := r.Next()
	for ; err == nil; e, err = r.Next() {
		_, isRecord := e.(*event.Record)
		records += flag(isRecord, 1)
		if !passes(e) {
			continue
		}
		kept += flag(isRecord, 1)
		if _, isMap := e.(*event.Map); isMap && bySource {
			unfiltered = true
		}
		if err := sink.Write(e); err != nil {
			return err
		}
	}
	var remarks []*event.Message
	if unfiltered {
		remarks = append(remarks, &event.Message{Level: event.Warning, Text: "maps are shown whole, since only records have a probe, a pid and a comm to filter by"})
	}
	if kept == 0 && records > 0 {
		remarks = append(remarks, &event.Message{Level: event.Warning, Text: fmt.Sprintf("the filters leave out every record, of %d", records)})
	}
	if errors.Is(err, ErrCutShort) {
		remarks = append(remarks, r.cutShort(err))
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	for _, remark := range remarks {
		if err := sink.Write(remark); err != nil {
			return err
		}
	}
	return nil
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
