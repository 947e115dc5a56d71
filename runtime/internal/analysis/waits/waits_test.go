package waits

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/kernel/tasks"
)

// A thread is deadlocked if it waits for itself in the end, and nothing that it waits for can go on.
func TestDeadlocksAgreeWithTheDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		threads := make([]*thread, rapid.IntRange(1, 8).Draw(t, "threads"))
		for i := range threads {
			threads[i] = &thread{Task: &tasks.Task{TID: uint32(i)}}
		}
		for _, waiter := range threads {
			waiter.wait.certain = rapid.IntRange(0, 5).Draw(t, "doubt") > 0
			for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(threads)-1), 0, 2).Draw(t, "holders") {
				waiter.waitsFor = append(waiter.waitsFor, threads[i])
			}
		}
		stuck := markCycles(threads)
		for _, waiter := range threads {
			ahead := reachable(waiter.waitsFor)
			inCycle := slices.Contains(ahead, waiter)
			canGoOn := slices.ContainsFunc(ahead, func(other *thread) bool { return !other.wait.certain || len(other.waitsFor) == 0 })
			if inCycle != (waiter.cycle != 0) || slices.Contains(stuck, waiter) != (inCycle && !canGoOn) {
				t.Fatalf("thread %d has cycle %d, and is deadlocked: %v", waiter.TID, waiter.cycle, slices.Contains(stuck, waiter))
			}
		}
	})
}

// Whatever a recording holds, each thread is shown once, and nothing can steer a terminal.
func TestReportsAreWholeAndInert(t *testing.T) {
	text := rapid.SampledFrom([]string{"", "a", "two\nlines", "\x1b[2J", "\xff\"", "waits for"})
	rapid.Check(t, func(t *rapid.T) {
		view := analysis.View{JSON: rapid.Bool().Draw(t, "json"), Brief: rapid.Bool().Draw(t, "brief")}
		report, count := newReport(view), rapid.IntRange(1, maxListed).Draw(t, "threads")
		var out []byte
		for tid := range count {
			data, _ := json.Marshal(entry{
				Kind: kindThread, State: text.Draw(t, "state"), Verb: text.Draw(t, "verb"), Class: text.Draw(t, "class"), Object: event.Text(text.Draw(t, "object")),
				Call: event.Text(text.Draw(t, "call")), Cycle: rapid.IntRange(0, 2).Draw(t, "cycle"), Deadlocked: rapid.Bool().Draw(t, "deadlocked"),
				WaitsFor: rapid.SliceOfN(rapid.Uint32Range(0, maxListed), 0, 2).Draw(t, "holders"),
			})
			var err error
			if out, err = report.Add(out, &event.Finding{PID: 1, TID: uint32(tid), Comm: event.Text(text.Draw(t, "comm") + "mark"), Data: data}); err != nil {
				t.Fatal(err)
			}
		}
		shown := string(report.End(out))
		if strings.Count(shown, "mark") != count || strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Fatalf("%d threads are shown as %q", count, shown)
		}
		for line := range strings.Lines(shown) {
			if view.JSON && !json.Valid([]byte(line)) {
				t.Fatalf("%q is no JSON", line)
			}
		}
	})
}

func TestFileLocksBlockWhereTheyOverlap(t *testing.T) {
	wanted := fileLock{kind: "POSIX", first: 10, last: 19}
	for held, blocks := range map[fileLock]bool{
		{"POSIX", true, 0, 9}: false, {"POSIX", true, 0, 10}: true, {"OFDLCK", true, 19, 30}: true, {"POSIX", false, 0, 99}: false, {"FLOCK", true, 0, 99}: false,
	} {
		if held.blocks(wanted) != blocks {
			t.Errorf("%+v blocks a read lock on 10 to 19: %v", held, !blocks)
		}
	}
}
