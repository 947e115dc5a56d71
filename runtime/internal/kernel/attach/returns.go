package attach

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

// The maps of user_return.h.
const (
	mapCalls      = "kt_calls"
	mapUnreturned = "kt_unreturned"
)

// callKey is struct kt_call_key.
type callKey struct {
	Owner, Depth  uint64
	Site, Process uint32
}

// unreturned is struct kt_unreturned.
type unreturned struct{ open, abandoned atomic.Int64 }

func (p *Plan) sizeCalls(spec *ebpf.CollectionSpec) {
	if calls := spec.Maps[mapCalls]; calls != nil && !slices.ContainsFunc(p.Sites, (*Site).keepsCalls) {
		calls.MaxEntries = 1
	}
	if counts := spec.Maps[mapUnreturned]; counts != nil {
		counts.MaxEntries = uint32(max(len(p.Sites), 1))
	}
}

// Unseen counts the calls of a site's function whose return has not fired it.
type Unseen struct {
	Site  *Site
	Count uint64
	// Forgotten is set if that is only because too many calls were under way to keep them all.
	Forgotten bool
}

// UnseenReturns lists the return probes in programs that have missed a call's end. A call that may
// still be under way counts only once the probes are stopped, so that no count ever falls.
func (p *Probes) UnseenReturns(stopped bool) (unseen []Unseen, err error) {
	if p.hasPaused.Load() || !slices.ContainsFunc(p.Sites, (*Site).pairsReturns) { // a pause cuts calls in two
		return nil, nil
	}
	memory, err := maps.Mmap(p.maps[mapUnreturned])
	if err != nil {
		return nil, err
	}
	defer unix.Munmap(memory)
	counts := unsafe.Slice((*unreturned)(unsafe.Pointer(&memory[0])), len(p.Sites))
	var kept map[uint32]int64
	for _, site := range p.Sites {
		var open int64
		if stopped {
			open = counts[site.Number].open.Load()
		}
		incomplete := site.Exits != nil && site.Exits.Incomplete
		if incomplete {
			open += counts[site.Number].abandoned.Load()
		} else if open > 0 {
			// All its returns have probes, so a call that is still kept has not returned, and never will if it was abandoned.
			if kept == nil {
				kept = p.keptCalls()
			}
			open -= kept[uint32(site.Number)]
		}
		if open > 0 {
			unseen = append(unseen, Unseen{site, uint64(open), !incomplete})
		}
	}
	return unseen, nil
}

func (p *Probes) keptCalls() map[uint32]int64 {
	kept := map[uint32]int64{}
	var key callKey
	for err := p.maps[mapCalls].NextKey(nil, &key); err == nil; err = p.maps[mapCalls].NextKey(key, &key) {
		kept[key.Site]++
	}
	return kept
}
