package waits

import (
	"errors"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// Stuck takes one look when the run ends.
var Stuck = analysis.Tool{Name: toolName, End: lookOnce, Report: newReport}

func lookOnce(run *analysis.Run) (err error) {
	if run.Command != 0 {
		return &diag.Message{Text: "stuck looks at processes that are running already", Hint: "start the command, and once it hangs give its pid or its name to -p"}
	}
	// A heap that starts small is collected a dozen times in one look, which takes a tenth longer.
	defer runtime.KeepAlive(make([]byte, 24<<20))
	// The kernel's symbols and the C library's lines take longer to read than all the rest.
	var ahead sync.WaitGroup
	defer ahead.Wait()
	ahead.Go(func() { readLibrary(run) })
	ahead.Go(func() { run.Names.Symbol(0, 0, 0) })
	reader, err := tasks.Open(run.Finder.Kernel())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, reader.Close()) }()
	s := newSurvey(run, reader)
	if run.Processes == nil {
		return s.reportMachine()
	}
	return s.reportChosen()
}

func readLibrary(run *analysis.Run) {
	if run.Processes == nil {
		return
	}
	if pids := run.Processes(); len(pids) == 1 {
		mappings, _ := proc.WithTimeout(func() ([]proc.Mapping, error) { return proc.CodeMappings(pids[0]), nil }) // it is only a head start
		if i := slices.IndexFunc(mappings, func(m proc.Mapping) bool { return path.Base(m.Path) == "libc.so.6" }); i >= 0 {
			run.Names.Symbol(uint32(pids[0]), (mappings[i].Start+mappings[i].End)/2, proc.Now())
		}
	}
}

func (s *survey) analyse(pids []uint32) error {
	if err := s.examine(pids); err != nil {
		return err
	}
	if err := s.follow(); err != nil {
		return err
	}
	return s.findDeadlocks()
}

func (s *survey) reportChosen() error {
	pids, err := s.chosen()
	if err != nil {
		return err
	}
	// With --follow from a shell, ktrace is among them.
	pids = slices.DeleteFunc(pids, func(pid uint32) bool { return int(pid) == os.Getpid() })
	if err := s.analyse(pids); err != nil {
		return err
	}
	threads := slices.DeleteFunc(s.sorted(), func(t *thread) bool { return !slices.Contains(pids, t.PID) })
	if err := s.sendThreads(reachable(threads)); err != nil {
		return err
	}
	for _, pid := range pids {
		if err := s.sendParked(s.processes[pid]); err != nil {
			return err
		}
	}
	return s.send(&event.Finding{}, &entry{Kind: kindEnd, Detail: "no such process is running"})
}

// reportMachine reads the stacks of only those processes in which a hasty look finds something.
func (s *survey) reportMachine() error {
	hasty := newSurvey(s.run, s.reader)
	hasty.hasty = true
	all := hasty.machine()
	hasty.admit(all)
	for _, t := range hasty.threads {
		hasty.read(t)
	}
	if err := errors.Join(hasty.failure, hasty.follow()); err != nil {
		return err
	}
	isStuck := func(t *thread) bool { return t.deadlocked || t.State() == tasks.Uninterruptible }
	for _, t := range markCycles(hasty.sorted()) {
		t.deadlocked = true
	}
	var pids []uint32
	for _, t := range hasty.sorted() {
		if isStuck(t) {
			pids = append(pids, t.PID)
		}
	}
	if err := s.analyse(slices.Compact(pids)); err != nil {
		return err
	}
	if err := s.sendThreads(reachable(slices.DeleteFunc(s.sorted(), func(t *thread) bool { return !isStuck(t) }))); err != nil {
		return err
	}
	return s.send(&event.Finding{}, &entry{Kind: kindEnd, Detail: "no task is in uninterruptible sleep, and no deadlock was found; -p shows what a process waits for"})
}

func (s *survey) sendThreads(threads []*thread) error {
	slices.SortFunc(threads, byID)
	for _, t := range threads {
		if err := s.sendThread(t); err != nil {
			return err
		}
	}
	return nil
}
