package heap

import (
	"encoding/binary"
	"os"

	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// Page faults blame whoever first touched a page, who need not be the one that keeps it. So they are only
// a lead, for the growth that no block explains: a leak too rare for the windows, or a heap without probes.

func (a *analyser) takeTouched(p *process, r *event.Record, fields decode.Value) {
	page := fields.Member(0).Uint() / uint64(os.Getpagesize())
	if earlier, isKnown := p.touches[page]; isKnown {
		a.stacks.release(earlier.stack)
	}
	p.touches[page] = a.originOf(r, fields.Member(1))
}

// checkTouches keeps the pages that are still there, and are no file's.
func (a *analyser) checkTouches(p *process) {
	const present, swapped, ofFile = 1 << 63, 1 << 62, 1 << 61
	pagemap, err := os.Open(proc.Path(proc.LiveThread(int(p.pid)), "pagemap"))
	if err != nil { // it has ended
		return
	}
	defer pagemap.Close()
	var entry [8]byte
	for page, touch := range p.touches {
		_, err := pagemap.ReadAt(entry[:], int64(page)*int64(len(entry)))
		if flags := binary.LittleEndian.Uint64(entry[:]); err == nil && (flags&(present|swapped) == 0 || flags&ofFile != 0) {
			a.stacks.release(touch.stack)
			delete(p.touches, page)
		}
	}
}

// touchRows shares out the growth that is not explained, if that is most of it, and blocks may have been missed.
func (t *tally) touchRows(p *process, until uint64, missesPools bool) rows {
	grown, all := t.total.Resident, rows{}
	mayMiss := p.isSampled && !p.collector.isOpen || p.hidden != "" || !p.hasAllocated || missesPools
	if !mayMiss || grown == nil || grown.Rate <= 2*t.total.Rate {
		return nil
	}
	var counted []*stack
	for _, touch := range p.touches {
		if touch.born <= min(until, p.checkedRecords) {
			counted = append(counted, touch.stack)
		}
	}
	unexplained := float64(grown.Bytes) * (1 - t.total.Rate/grown.Rate)
	for _, s := range counted {
		pages := unexplained / float64(os.Getpagesize()*len(counted))
		r := all.add(kindPages, s, uint64(os.Getpagesize()), pages, p.lastResident.time-p.firstResident.time)
		r.IsEstimate, r.Samples = true, r.Samples+1
	}
	return all
}
