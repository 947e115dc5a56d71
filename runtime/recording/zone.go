package recording

import (
	"encoding/binary"
	"slices"
	"time"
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

// mostPeriods keeps the names of a zone within reach of TZif's one-byte indexes.
const mostPeriods, longestName = 16, 15

// ZoneAround returns the zone of t, from a year before it to a year after.
func ZoneAround(t time.Time) Zone {
	var zone Zone
	for at := t.AddDate(-1, 0, 0); !at.IsZero() && at.Before(t.AddDate(1, 0, 0)) && len(zone) < mostPeriods; _, at = at.ZoneBounds() {
		name, offset := at.Zone()
		zone = append(zone, Period{From: at.Unix(), Name: name, Offset: int32(offset)})
	}
	return zone
}

// Location returns the zone as package time wants it, or UTC if it makes no sense.
func (z Zone) Location() *time.Location {
	if len(z) == 0 || len(z) > mostPeriods {
		return time.UTC
	}
	// The only way to make a Location with transitions is to load TZif (RFC 8536).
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
	location, err := time.LoadLocationFromTZData("recorded",
		slices.Concat(tzifHeader(0, 0, 0), tzifHeader(len(indexes), len(z), len(names)), times, indexes, types, names))
	if err != nil {
		return time.UTC
	}
	return location
}

func tzifHeader(transitions, types, nameBytes int) []byte {
	header := append([]byte("TZif2"), make([]byte, 15)...)
	for _, count := range []int{0, 0, 0, transitions, types, nameBytes} {
		header = binary.BigEndian.AppendUint32(header, uint32(count))
	}
	return header
}
