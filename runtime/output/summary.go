package output

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// runSummary is what a profile or a timeline says of the run as a whole. Such a
// file travels without standard error, so it carries the losses itself.
type runSummary struct {
	clock       event.Clock
	first, last time.Time
	// subjects holds the first few probes and maps.
	subjects []string
	notes    []string
}

const maxSubjects, maxNotes = 4, 32

func (s *runSummary) observe(e event.Event) {
	switch e := e.(type) {
	case *event.Clock:
		s.clock = *e
	case *event.Record:
		s.include(e.Schema.Probe, e.Time())
	case *event.Map:
		s.include(e.Schema.Name, e.Time)
	case *event.Finding:
		s.include(e.Tool, e.Time)
	case *event.Loss:
		s.note(e.Text)
	case *event.Message:
		if e.Level != event.Note {
			s.note(e.Text)
		}
	}
}

func (s *runSummary) include(subject string, at uint64) {
	moment := s.clock.Time(at)
	if len(s.subjects) == 0 || moment.Before(s.first) {
		s.first = moment
	}
	if moment.After(s.last) {
		s.last = moment
	}
	if len(s.subjects) < maxSubjects && !slices.Contains(s.subjects, subject) {
		s.subjects = append(s.subjects, subject)
	}
}

func (s *runSummary) note(text string) {
	if s.clock.Node != "" {
		text = s.clock.Node + ": " + text
	}
	if text = render.Printable(text); len(s.notes) < maxNotes && !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

func (s *runSummary) subject() string {
	subjects := s.subjects
	if len(subjects) == maxSubjects {
		subjects = append(slices.Clone(subjects[:maxSubjects-1]), "…")
	}
	return render.Printable(strings.Join(subjects, ", "))
}

func (s *runSummary) title() string {
	return fmt.Sprintf("%s at %s", s.subject(), s.last.UTC().Format(time.DateTime+" MST"))
}

func (s *runSummary) span() (time.Time, time.Duration) {
	return s.first, s.last.Sub(s.first)
}
