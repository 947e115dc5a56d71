// Package exits says how each process ended.
//
// The probes of exits.kt send each signal that can kill, as it is sent and as it is delivered, and each process's end.
// The status at the end is the truth. A signal explains it only if it has that number, and the kernel took it as fatal:
// either at once, in the sender's context, or at its delivery, which is then matched with its sending.
package exits

import (
	"fmt"
	"syscall"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

const toolName = "exits"

// Tool is the tool of that name.
var Tool = analysis.Tool{Name: toolName, Analyse: newAnalyser, Report: newReport}

// An identity is a process's id in the first pid namespace, and the time at which it started.
type identity struct {
	pid   uint32
	start uint64
}

type analyser struct {
	run     *analysis.Run
	readers map[*event.Schema]reader
	// processes has only those that have been sent a signal, or have got one.
	processes map[identity]*process
	// ended and endedBefore have the latest ends, which several threads may each report.
	ended, endedBefore map[identity]bool
	// unkept counts the records that processes had no room for.
	unkept int
}

// maxProcesses bounds the memory that lost ends would otherwise leak.
const maxProcesses = 1 << 16

func newAnalyser(run *analysis.Run) analysis.Analyser {
	return &analyser{run: run, readers: map[*event.Schema]reader{}, processes: map[identity]*process{}, ended: map[identity]bool{}}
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
	values := fields{r.Fields()}
	return read.take(a, identityOf(values.Member(0)), r, values)
}

func identityOf(v decode.Value) identity {
	return identity{uint32(v.Member(0).Uint()), v.Member(1).Uint()}
}

func (a *analyser) process(id identity) *process {
	p := a.processes[id]
	if p == nil {
		p = new(process)
		if len(a.processes) < maxProcesses {
			a.processes[id] = p
		} else {
			a.unkept++
		}
	}
	return p
}

// isFirstEnd reports whether a process's end is news.
func (a *analyser) isFirstEnd(id identity) bool {
	if a.ended[id] || a.endedBefore[id] {
		return false
	}
	const remembered = 1 << 14
	if len(a.ended) >= remembered {
		a.ended, a.endedBefore = map[identity]bool{}, a.ended
	}
	a.ended[id] = true
	return true
}

func (a *analyser) takeEnded(id identity, r *event.Record, f fields) error {
	p := a.processes[id]
	delete(a.processes, id)
	if !a.isFirstEnd(id) || !f.flag("is_wanted") || !a.run.Count() {
		return nil
	}
	if p == nil {
		p = new(process)
	}
	status := syscall.WaitStatus(f.number("status"))
	end := ending{
		Finding: event.Finding{Time: r.Time(), PID: r.PID(), TID: r.PID(), Comm: textOf(f.get("name"))},
		entry:   entry{Kind: kindExit, Status: status, AgeNS: r.Time() - min(id.start, r.Time()), Parent: uint32(f.number("parent"))},
	}
	if status.Signaled() {
		end.fatal = a.explain(id, p.killedBy(status.Signal()))
		if end.fatal.Cause == unseen && f.flag("by_seccomp") {
			end.fatal.Cause = bySeccomp
		}
	}
	// Runtimes handle faults in their ordinary work, so one says nothing of a success.
	if h := p.handled; h != nil && (status != 0 || !h.delivery.isFault) {
		end.handled = a.explain(id, h)
		end.handled.BeforeNS = r.Time() - min(h.delivery.time, r.Time())
	}
	return end.write(a.run)
}

// Stacks implements analysis.Analyser.
func (a *analyser) Stacks(visit func(blob []byte)) {
	for _, p := range a.processes {
		p.visitStacks(visit)
	}
}

// End implements analysis.Analyser.
func (a *analyser) End() error {
	if a.unkept == 0 {
		return nil
	}
	return a.run.Write(&event.Message{
		Level: event.Warning, Hint: "trace fewer processes, with -p, --follow or --cgroup",
		Text: fmt.Sprintf("%d records of signals were dropped, since %d living processes had signals already", a.unkept, maxProcesses),
	})
}
