package trace

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/tools"
)

// runTools is the Go code that a script has asked for.
type runTools struct {
	wanted []analysis.Tool
	run    analysis.Run
	// analyser is set once the probes are on, if a tool has one.
	analyser analysis.Analyser
}

// prepareTools takes the processes of the chosen containers, or nil if none are chosen.
func (s *settings) prepareTools(target *target, inContainers func() []int) (*runTools, error) {
	wanted, err := tools.For(&s.config)
	if err != nil {
		return nil, err
	}
	setup := &analysis.Setup{
		Manifest: s.manifest, Config: &s.config, Named: s.Named, Finder: s.Finder, Status: s.Status, Verbose: s.Log != nil,
		Processes: inContainers, Follow: target.follow, Command: target.childPID(), Program: target.program, HasWindows: s.Interval > 0,
	}
	if len(target.pids) > 0 {
		setup.Processes = func() []int { return target.pids }
	}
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

// visitStacks visits the user stacks that a tool holds.
func (t *runTools) visitStacks(visit func(blob []byte)) {
	if t.analyser != nil {
		t.analyser.Stacks(visit)
	}
}

// goLive turns on the probes that have started paused.
func (t *runTools) goLive() {
	if t.run.Pauses {
		t.run.Uprobes.Resume()
	}
	t.run.Began = proc.Now()
}

// equipTools gives the tools the parts of a run that they may use. An analyser takes its first readings
// here, before the user hears that the probes are on, so that nothing done after that is in them.
func (d *delivery) equipTools() {
	run := &d.tools.run
	run.Names, run.Write, run.Count, run.Map = d.names, d.sink.Write, d.count, d.mapNamed
	run.Lost = func() uint64 { return unwritten(run.Manifest, d.maps.globals) }
	run.Stopped = d.stop.raised
	if d.metrics != nil {
		run.Publish = d.metrics.Publish
	}
	for _, tool := range d.tools.wanted {
		if tool.Analyse != nil {
			d.tools.analyser = tool.Analyse(run)
		}
	}
}

func (d *delivery) beginTools() error {
	for _, tool := range d.tools.wanted {
		if tool.Begin == nil {
			continue
		}
		if err := tool.Begin(&d.tools.run); err != nil {
			return err
		}
	}
	return nil
}

func (d *delivery) endTools() error {
	for _, tool := range d.tools.wanted {
		if tool.End == nil {
			continue
		}
		if err := tool.End(&d.tools.run); err != nil {
			return err
		}
	}
	if d.tools.analyser != nil {
		return d.tools.analyser.End()
	}
	return nil
}

func (d *delivery) mapNamed(name string) (*event.Map, error) {
	index := slices.IndexFunc(d.maps.declared, func(m object.Map) bool { return m.Name == name })
	if index < 0 {
		return nil, fmt.Errorf("the tool %s needs its script to have the map %s", d.config.Tool, name)
	}
	return d.maps.current(index)
}
