package output

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/width"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// screen redraws a terminal with the largest keys of each window.
type screen struct {
	out      io.Writer
	terminal *os.File
	printer  render.Printer
	// windowEnd is the time of the tables, which are still to be drawn if isDue.
	windowEnd uint64
	tables    []screenTable
	isDue     bool
	// A redraw wipes what was said on standard error, so it repeats the latest.
	remarks []string
	records uint64
}

type screenTable struct {
	name         string
	values, keys []string
	count        int
}

func newScreen(w io.Writer, options Options) event.Sink {
	return &screen{out: w, terminal: options.terminal, printer: render.Printer{Names: options.Names, Zone: options.Zone}}
}

func (s *screen) Write(e event.Event) error {
	const maxRemarks, tallest = 3, 500
	switch e := e.(type) {
	case *event.Clock:
		s.printer.Clock = *e
	case *event.Record, *event.Output:
		s.records++
	case *event.Message:
		s.remarks = append(s.remarks[max(len(s.remarks)-maxRemarks+1, 0):], string(e.Level)+": "+render.Printable(e.Text))
	case *event.Map:
		// The last window is only a part of one.
		if !e.Window || e.Final && s.tables != nil && e.Time != s.windowEnd {
			break
		}
		if e.Time != s.windowEnd {
			s.windowEnd, s.tables = e.Time, nil
		}
		table := screenTable{name: render.Printable(e.Schema.Name)}
		table.values, table.keys, table.count = s.printer.Largest(e, tallest)
		s.tables, s.isDue = append(s.tables, table), true
	}
	return nil
}

func (s *screen) Flush() error {
	if !s.isDue {
		return nil
	}
	s.isDue = false
	columns, rows := terminalSize(s.terminal)
	text := []byte("\x1b[H")
	for _, line := range s.lines(rows - 1) {
		text = append(append(text, fit(line, columns-1)...), "\x1b[K\n"...)
	}
	_, err := s.out.Write(append(text, "\x1b[J"...))
	return err
}

func (s *screen) Close() error { return s.Flush() }

func (s *screen) lines(rows int) []string {
	heading := s.printer.Clock.Time(s.windowEnd).In(s.printer.Zone).Format(time.TimeOnly)
	if s.records > 0 {
		heading += fmt.Sprintf("  (--top leaves out the script's own output: %d so far)", s.records)
	}
	lines := append([]string{heading}, s.remarks...)
	// Each table has an equal share of the rows, and one that needs fewer leaves them to the rest.
	shares, room := make([]int, len(s.tables)), rows-len(lines)-2*len(s.tables)
	for given := true; given; {
		given = false
		for i, table := range s.tables {
			if room > 0 && shares[i] < len(table.keys) {
				shares[i], room, given = shares[i]+1, room-1, true
			}
		}
	}
	for i, table := range s.tables {
		title := table.name
		if shares[i] < table.count {
			title += fmt.Sprintf(": the largest %d of %d", shares[i], table.count)
		}
		lines = append(lines, "", title)
		digits := 10
		for _, value := range table.values[:shares[i]] {
			digits = max(digits, len(value))
		}
		for row := range shares[i] {
			lines = append(lines, strings.TrimRight(fmt.Sprintf("%*s  %s", digits, table.values[row], table.keys[row]), " "))
		}
	}
	return lines[:min(len(lines), max(rows, 1))]
}

// fit cuts a line to so many columns.
func fit(line string, columns int) string {
	for i, r := range line {
		if columns--; slices.Contains([]width.Kind{width.EastAsianWide, width.EastAsianFullwidth}, width.LookupRune(r).Kind()) {
			columns--
		}
		if columns < 0 {
			return line[:i] + "…"
		}
	}
	return line
}
