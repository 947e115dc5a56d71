package attach

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// watch starts to look out for what makes user probes miss calls, or do harm.
func (p *Probes) watch() {
	if !slices.ContainsFunc(p.Sites, (*Site).isUser) {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	p.stopWatching = func() {
		cancel()
		watchers.Wait()
	}
	watchers.Go(func() { p.watchFiles(ctx) })
	for _, pid := range p.reach.chosen {
		if p.reach.bound.Load() || p.reach.family != nil && p.reach.family.swaps {
			watchers.Go(func() { p.watchFirstThread(ctx, pid) })
		}
	}
	if p.stripped != nil {
		watchers.Go(func() { p.watchExecs(ctx) })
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
		inFile := func(site *Site) bool {
			return site.Target == target || slices.ContainsFunc(site.placesAt(atReturn), func(place probe.Place) bool { return place.Target == target })
		}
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
	p.attaching.Lock()
	defer p.attaching.Unlock()
	p.replaceLinks(loads, dropped)
	p.spreadAgain(p.reach.chosen, false)
}

// replaceLinks needs the lock attaching.
func (p *Probes) replaceLinks(loads []*load, dropped func(*Site) bool) {
	for _, l := range loads {
		p.mu.Lock()
		old := l.takeLinks()
		l.wanted = slices.DeleteFunc(l.wanted, func(site *Site) bool { return dropped(site) || !site.Attached() })
		batches := l.batches()
		p.mu.Unlock()
		release(old)
		for _, sites := range batches {
			links, err := p.attachSites(l, sites)
			if err != nil && !p.haveAllEnded() {
				p.tell("%s is off from now on: %v", nameOf(sites), bare(err))
			}
			p.mu.Lock()
			l.addLinks(links)
			p.mu.Unlock()
		}
	}
}

func (p *Probes) spreadAnew(pid int) {
	p.attaching.Lock()
	defer p.attaching.Unlock()
	p.spreadAgain([]int{pid}, true)
}

// spreadAgain needs the lock attaching.
func (p *Probes) spreadAgain(pids []int, anew bool) {
	if p.reach.family == nil || p.paused {
		return
	}
	if err := p.reach.family.spread(pids, anew); err != nil {
		p.tell("some threads of the processes %v have no probes from now on: %v", pids, bare(explain(err)))
	}
}

// watchFirstThread renews the probes that depend on a process's first thread, once that has ended or another has replaced it by an exec.
func (p *Probes) watchFirstThread(ctx context.Context, pid int) {
	for {
		if err := awaitEnd(ctx, proc.LiveThread(pid)); err != nil {
			p.tell("cannot watch process %d, whose probes may end with its first thread: %v", pid, err)
			return
		}
		ended := time.Now()
		time.Sleep(5 * time.Millisecond) // for the other threads of a process that exits
		if ctx.Err() != nil || !proc.Running(proc.LiveThread(pid)) {
			return
		}
		if p.reach.family != nil {
			p.spreadAnew(pid)
		} else {
			p.bindAgain(pid)
		}
		p.tell("the first thread of process %d has ended, so its probes were set again, and may have missed the calls of %v",
			pid, time.Since(ended).Round(time.Millisecond))
		if p.reach.family == nil && !p.reach.bound.Load() {
			return
		}
	}
}

func (p *Probes) bindAgain(pid int) {
	canBind := proc.Running(pid) && !slices.ContainsFunc(p.reach.chosen, func(other int) bool { return !proc.Running(other) })
	if !canBind && p.reach.bound.Swap(false) {
		p.tell("%s", p.describeSharing(errFirstThreadEnded))
	}
	p.attachAgain(p.loadsWith((*Site).isUser), func(*Site) bool { return false })
}

// awaitEnd returns when a thread has ended or has lost its perf events, or ctx is done.
func awaitEnd(ctx context.Context, thread int) error {
	event, err := openDummy(thread)
	if errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(event)
	// An event that has a buffer hangs up when its thread ends.
	page, err := unix.Mmap(event, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer unix.Munmap(page)
	for polled := []unix.PollFd{{Fd: int32(event)}}; polled[0].Revents == 0 && ctx.Err() == nil; {
		_, _ = unix.Poll(polled, 20) // after a signal it is asked again
	}
	return nil
}

// prepareExecs has the kernel tell of each chosen process that loses its inherited probes. Before 6.12 watchFirstThread notices that.
func (p *Probes) prepareExecs() (err error) {
	if p.reach.family.swaps {
		return nil
	}
	if err = p.options.Finder.Kernel().Check(); err == nil {
		err = p.attachHelper(object.ProgramExec, "sched_process_exec")
	}
	if err == nil {
		p.stripped, err = ringbuf.NewReader(p.maps[object.MapStripped])
	}
	if err != nil {
		return fmt.Errorf("cannot watch for set-user-ID programs: %w", bare(err))
	}
	return nil
}

func (p *Probes) watchExecs(ctx context.Context) {
	defer p.stripped.Close()
	defer context.AfterFunc(ctx, func() { _ = p.stripped.Flush() })() // then Read gives what is left, and an error
	for {
		record, err := p.stripped.Read()
		if err != nil {
			return
		}
		p.gaps.Add(1)
		p.spreadAnew(int(binary.NativeEndian.Uint32(record.RawSample)))
	}
}

// Gaps counts the times that a chosen process was without its probes for a moment, after it ran a set-user-ID program.
func (p *Probes) Gaps() uint64 { return p.gaps.Load() }
