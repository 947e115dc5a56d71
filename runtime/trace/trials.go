package trace

import (
	"fmt"
	"strings"
	"time"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
)

// Trial is the result of a test or a bench probe.
type Trial struct {
	Name   string
	Failed bool
	// Took is the time of all Rounds of its action.
	Took   time.Duration
	Rounds int
}

// benchTime is how long a bench probe is run, again and again.
const benchTime = 200 * time.Millisecond

// runTrials runs each in turn. An exit ends only the one that it is in, which has failed unless the code is 0.
func (c *controller) runTrials() {
	var failures uint32
	for _, s := range c.probes.ofKind(c.trials) {
		c.globals.exitCode.Store(0)
		c.globals.state.Store(uint32(object.Live))
		trial, err := c.try(s)
		if err != nil {
			c.fail(fmt.Errorf("cannot run %s: %w", s.Name, err))
		}
		if err != nil || !c.sync() {
			return
		}
		if c.tried(trial); trial.Failed {
			failures = 1
		}
	}
	c.globals.exitCode.Store(failures)
}

func (c *controller) try(s *runSite) (trial Trial, err error) {
	_, trial.Name, _ = strings.Cut(s.Name, ":")
	start := time.Now()
	for again := true; again && err == nil; again = s.Kind == probe.Bench && trial.Took < benchTime && !c.globals.exited() {
		err = c.probes.run(s, c.fence)
		trial.Took = time.Since(start)
		trial.Rounds++
	}
	if trial.Failed = c.globals.exitCode.Load() != 0; s.Kind == probe.Bench {
		trial.Rounds, trial.Failed = trial.Rounds*probe.BenchRounds, c.globals.exited()
	}
	return trial, err
}
