// Package heap finds the memory, descriptors and threads that a process has gained and still holds.
//
// The probes of leaks.kt send each block that is allocated or freed, and a table here keeps those that are live. That is
// exact for as long as the probes stay on. If they cost too much they are on only in short windows (sampler.go). Frees
// are then missed, so each block is looked at from outside (check.go), and stands for many (estimate.go).
package heap

import (
	"time"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

const toolName = "leaks"

// Leaks is the tool of that name.
var Leaks = analysis.Tool{Name: toolName, Prepare: prepare, Analyse: newAnalyser, Report: newReport}

const second = uint64(time.Second)

// maxBlocks bounds the table, of all processes together. docs/reference/leaks.md states it.
const maxBlocks = 4 << 20

type analyser struct {
	run *analysis.Run
	// older is the option, and allocators has the names of the functions with probes.
	older      uint64
	allocators map[string]bool
	readers    map[*event.Schema]reader
	stacks     stacks
	processes  map[uint32]*process
	// start is when the trace began, and now is the time of the last record.
	start, now uint64
	// before has how far each process had come at the start.
	before map[uint32]progress
	// blocks counts those that the table has.
	blocks int

	// sampler is nil with --exact. next is its edge that the records have not reached yet.
	sampler *sampler
	next    *edge
	// opened is when the window began that the records are in, or 0 between two.
	opened uint64

	nextPublishing uint64
}

func newAnalyser(run *analysis.Run) analysis.Analyser {
	now := run.Began
	a := &analyser{
		run: run, allocators: probedFunctions(run.Named), readers: map[*event.Schema]reader{}, stacks: stacks{},
		processes: map[uint32]*process{}, start: now, now: now, opened: now,
	}
	// The counts have begun while the probes in programs were put in. If they cannot be read, the first check says so.
	a.before, _ = readProgress(run)
	if exact, isGiven := run.Named["exact"]; !isGiven || exact == "false" || exact == "0" {
		a.sampler = startSampler(run)
	}
	if run.Processes != nil && run.Command == 0 {
		for _, pid := range run.Processes() {
			a.process(uint32(pid))
		}
	}
	return a
}

// Take implements analysis.Analyser.
func (a *analyser) Take(r *event.Record) (err error) {
	read, known := a.readers[r.Schema]
	if !known {
		if read, err = readerOf(r.Schema); err != nil {
			return err
		}
		a.readers[r.Schema] = read
	}
	a.now = max(a.now, r.Time())
	a.passEdges()
	return read.take(a, r, r.Fields())
}

// Stacks implements analysis.Analyser.
func (a *analyser) Stacks(visit func(blob []byte)) {
	for _, s := range a.stacks {
		if s.blob != "" {
			visit([]byte(s.blob))
		}
	}
}

// End implements analysis.Analyser.
func (a *analyser) End() error {
	if a.sampler != nil {
		if err := a.sampler.wait(); err != nil {
			return err
		}
	}
	for _, p := range a.sortedProcesses() {
		a.check(p)
		p.describeDescriptors(a.stacks)
		if err := a.send(p); err != nil {
			return err
		}
	}
	return nil
}

// tick does what is due.
func (a *analyser) tick() {
	for _, p := range a.processes {
		p.readResident()
		hasCollected := p.collector.poll()
		if now := proc.Now(); now >= p.nextCheck || hasCollected && now >= p.earliestCheck {
			a.check(p)
		}
	}
	if began := proc.Now(); a.run.Publish != nil && began >= a.nextPublishing {
		a.publish()
		a.nextPublishing = began + max(second, restAfter(began))
	}
}

// restAfter returns how long to leave some work that began at a time, so that it takes a twentieth of a CPU.
func restAfter(began uint64) uint64 { return 20 * (proc.Now() - began) }
