package attach

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/proc"
)

// watch starts to look out for what makes user probes miss calls, or do harm.
func (p *Probes) watch() {
	if !slices.ContainsFunc(p.Sites, func(site *Site) bool { return site.Kind.Traits().User }) {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	p.stopWatching = func() {
		cancel()
		watchers.Wait()
	}
	watchers.Go(func() { p.watchFiles(ctx) })
	if bound := p.loadsWith(func(site *Site) bool { return p.options.PID != 0 && p.processOf(site) != 0 }); len(bound) > 0 {
		watchers.Go(func() { p.watchFirstThread(ctx, bound) })
	}
	if set := p.prepareSemaphores(); set != nil {
		watchers.Go(func() { set(ctx) })
	}
}

func (p *Probes) loadsWith(wanted func(*Site) bool) []*load {
	return slices.DeleteFunc(slices.Clone(p.loads), func(l *load) bool { return !slices.ContainsFunc(l.sites, wanted) })
}

func (p *Probes) tell(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warn(&diag.Message{Text: fmt.Sprintf(format, args...)})
}

func (p *Probes) watchFiles(ctx context.Context) {
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	told := map[*proc.File]bool{}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
		p.files.Range(func(key, value any) bool {
			file, _ := key.(*proc.File)
			target, _ := value.(string)
			if !told[file] {
				told[file] = p.checkFile(file, target)
			}
			return true
		})
	}
}

// checkFile reports whether it had something to tell.
func (p *Probes) checkFile(file *proc.File, target string) bool {
	if !file.Unchanged() {
		// The probes stay at their offsets, which may now be inside other instructions.
		inFile := func(site *Site) bool { return site.Target == target }
		p.attachAgain(p.loadsWith(inFile), inFile)
		p.tell("%s was overwritten, so its probes are off from now on; start the trace again", target)
		return true
	}
	holder, _, _ := strings.Cut(target, "!/")
	if now, err := os.Stat(holder); err == nil && !sameFile(file, now) {
		p.tell("%s was replaced: the probes are in the old file, and miss each process that has started since; start the trace again", target)
		return true
	}
	return false
}

// attachAgain takes some loads off their sites, and puts them back on those that are not dropped.
func (p *Probes) attachAgain(loads []*load, dropped func(*Site) bool) {
	for _, l := range loads {
		p.mu.Lock()
		old := slices.Concat(l.holds, l.entryHolds)
		l.holds, l.entryHolds, l.wanted = nil, nil, slices.DeleteFunc(slices.Clone(l.sites), dropped)
		batches := l.batches()
		p.mu.Unlock()
		release(old)
		for _, sites := range batches {
			holds, entryHolds, err := p.attachSites(l, sites)
			if err != nil {
				p.tell("%s is off from now on: %v", nameOf(sites), bare(err))
			}
			p.mu.Lock()
			l.holds, l.entryHolds = append(l.holds, holds...), append(l.entryHolds, entryHolds...)
			p.mu.Unlock()
		}
	}
}

// watchFirstThread frees the probes that the kernel has tied to that thread, once it has ended or another has replaced it by an exec.
func (p *Probes) watchFirstThread(ctx context.Context, bound []*load) {
	pid := p.options.PID
	// An event that has a buffer hangs up when its thread ends.
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Bits: unix.PerfBitDisabled}
	if event, err := openEvent(attr, pid, anyCPU); err == nil {
		defer unix.Close(event)
		page, err := unix.Mmap(event, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			p.tell("cannot watch process %d, whose probes end with its first thread: %v", pid, err)
			return
		}
		defer unix.Munmap(page)
		for polled := []unix.PollFd{{Fd: int32(event)}}; polled[0].Revents == 0 && ctx.Err() == nil; {
			_, _ = unix.Poll(polled, 20) // after a signal it is asked again
		}
	}
	ended := time.Now()
	time.Sleep(5 * time.Millisecond) // for the other threads of a process that exits
	if ctx.Err() != nil || !proc.Running(proc.LiveThread(pid)) {
		return
	}
	p.unbound.Store(true)
	p.attachAgain(bound, func(*Site) bool { return false })
	p.tell("the first thread of process %d has ended, and its probes with it; they were set again, and missed the calls of %v",
		pid, time.Since(ended).Round(time.Millisecond))
}
