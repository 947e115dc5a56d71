package trace

import (
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/tools"
)

// runTools is the Go code that a script has asked for.
type runTools struct {
	wanted []analysis.Tool
	run    analysis.Run
}

func (s *settings) prepareTools() (*runTools, error) {
	wanted, err := tools.For(&s.config)
	if err != nil {
		return nil, err
	}
	setup := &analysis.Setup{Manifest: s.manifest, Config: &s.config, Named: s.Named, Finder: s.Finder, Status: s.Status, Verbose: s.Log != nil}
	if setup.Status == nil {
		setup.Status = func(string) {}
	}
	for _, tool := range wanted {
		if tool.Prepare == nil {
			continue
		}
		if err := tool.Prepare(setup); err != nil {
			return nil, err
		}
	}
	return &runTools{wanted: wanted, run: analysis.Run{Setup: setup}}, nil
}

// connect gives the tools the parts of a run that they may use.
func (t *runTools) connect(run attached, inContainers bool) *runTools {
	t.run.Names, t.run.Follow, t.run.Command = run.names, run.target.follow, run.target.childPID()
	switch {
	case len(run.target.pids) > 0:
		t.run.Processes = func() []int { return run.target.pids }
	case inContainers:
		t.run.Processes = run.containers.Processes
	}
	return t
}

// runTools calls one of the functions of each tool.
func (d *delivery) runTools(pick func(analysis.Tool) func(*analysis.Run) error) error {
	d.tools.run.Write = d.sink.Write
	for _, tool := range d.tools.wanted {
		if step := pick(tool); step != nil {
			if err := step(&d.tools.run); err != nil {
				return err
			}
		}
	}
	return nil
}

func beginOf(tool analysis.Tool) func(*analysis.Run) error { return tool.Begin }
func endOf(tool analysis.Tool) func(*analysis.Run) error   { return tool.End }
