package recording

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/ktrace/ktrace/runtime/internal/format/zone"
)

// Zone is a time zone spelled out, so that the reader needs no zone database,
// and a run that spans a change of the clocks is still told right.
type Zone []Period

// Period is a stretch of time with one offset from UTC. It lasts until the next.
type Period struct {
	// From is a Unix time in seconds. The first period also covers all time before it.
	From   int64  `json:"from"`
	Name   string `json:"name"`
	Offset int32  `json:"offset"`
}

// maxPeriods keeps the names of a zone within reach of TZif's one-byte indexes.
const maxPeriods, longestName = 16, 15

// ZoneAround returns the zone of t, from a year before it to a year after.
func ZoneAround(t time.Time) Zone {
	var periods Zone
	for at := t.AddDate(-1, 0, 0); !at.IsZero() && at.Before(t.AddDate(1, 0, 0)) && len(periods) < maxPeriods; _, at = at.ZoneBounds() {
		name, offset := at.Zone()
		periods = append(periods, Period{From: at.Unix(), Name: name, Offset: int32(offset)})
	}
	return periods
}

// Location returns the zone as package time wants it, or UTC if it makes no sense.
func (z Zone) Location() *time.Location {
	if len(z) == 0 || len(z) > maxPeriods {
		return time.UTC
	}
	var times, indexes, types, names []byte
	for i, period := range z {
		if len(period.Name) > longestName || slices.ContainsFunc([]byte(period.Name), func(c byte) bool { return c < ' ' || c > '~' }) {
			return time.UTC
		}
		if i > 0 {
			times, indexes = binary.BigEndian.AppendUint64(times, uint64(period.From)), append(indexes, byte(i))
		}
		types = append(binary.BigEndian.AppendUint32(types, uint32(period.Offset)), 0, byte(len(names)))
		names = append(append(names, period.Name...), 0)
	}
	location, err := zone.TZif{Times: times, Indexes: indexes, Types: types, Names: names}.Load("recorded")
	if err != nil {
		return time.UTC
	}
	return location
}
