package waits

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// Blocked tells of the threads that are in a system call already, which no probe will see until it returns.
var Blocked = analysis.Tool{Wanted: func(c *object.Config) bool { return c.ShowBlocked }, Begin: noteBlocked}

func noteBlocked(run *analysis.Run) error {
	if run.Processes == nil || run.Command != 0 {
		return nil
	}
	s, err := surveyStacks(run)
	if err != nil {
		return run.Write(&event.Message{Level: event.Warning, Text: "the threads that are blocked already cannot be shown: " + err.Error()})
	}
	for _, t := range s.sorted() {
		if t.call.name == "" || t.State() == tasks.Runnable {
			continue
		}
		kernel, user := s.stacksOf(t).Stacks(run.Names)
		text := render.Printable(fmt.Sprintf("%s is blocked in %s", label(t.Task), t.call.text))
		if err := run.Write(&event.Message{Level: event.Note, Text: text, Hint: strings.Join(slices.Concat(frames.Texts(kernel.Frames), frames.Texts(user.Frames)), "\n    ")}); err != nil {
			return err
		}
	}
	return nil
}

func surveyStacks(run *analysis.Run) (_ *survey, err error) {
	reader, err := tasks.Open(run.Finder.Kernel())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, reader.Close()) }()
	s := newSurvey(run, reader)
	s.stacksOnly = true
	pids, err := s.chosen()
	if err != nil {
		return nil, err
	}
	return s, s.examine(pids)
}
