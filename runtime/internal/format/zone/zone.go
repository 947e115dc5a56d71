// Package zone makes the time zones that package time cannot find by name.
package zone

import (
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// TZif is the parts of a zone file (RFC 8536), which is the only way to make a Location that has transitions.
type TZif struct {
	Times, Indexes, Types, Names []byte
	// Rule is in POSIX's form, and holds after the last transition.
	Rule string
}

// Load makes the zone.
func (z TZif) Load(name string) (*time.Location, error) {
	const typeSize = 6
	return time.LoadLocationFromTZData(name, slices.Concat(header(0, 0, 0), header(len(z.Indexes), len(z.Types)/typeSize, len(z.Names)),
		z.Times, z.Indexes, z.Types, z.Names, []byte("\n"+z.Rule+"\n")))
}

func header(transitions, types, nameBytes int) []byte {
	header := append([]byte("TZif2"), make([]byte, 15)...)
	for _, count := range []int{0, 0, 0, transitions, types, nameBytes} {
		header = binary.BigEndian.AppendUint32(header, uint32(count))
	}
	return header
}

// Local is time.Local, unless TZ is a rule such as JST-9, which that takes for UTC.
func Local() *time.Location { return local() }

// Unknown returns TZ if it is neither a zone nor a rule, and otherwise "".
func Unknown() string {
	if tz := strings.TrimPrefix(os.Getenv("TZ"), ":"); Local().String() == "UTC" && tz != "UTC" {
		return tz
	}
	return ""
}

var local = sync.OnceValue(func() *time.Location {
	if rule := os.Getenv("TZ"); time.Local.String() == "UTC" && rule != "" {
		if location, ok := ofRule(rule); ok {
			return location
		}
	}
	return time.Local
})

func ofRule(rule string) (*time.Location, bool) {
	const unparsed = "?" // the name that shows if the rule makes no sense
	location, err := TZif{Types: make([]byte, 6), Names: []byte(unparsed + "\x00"), Rule: rule}.Load(rule)
	if err != nil {
		return nil, false
	}
	name, _ := time.Now().In(location).Zone()
	return location, name != unparsed
}
