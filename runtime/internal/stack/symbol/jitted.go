package symbol

import (
	"math"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/runtime/event"
)

// jitted is the history of the code that the kernel makes as it runs: BPF
// programs, trampolines and the pages of kprobes.
type jitted struct {
	all    []*jittedCode // oldest first
	byPage map[uint64][]*jittedCode
}

type extent struct{ start, size uint64 }

type jittedCode struct {
	extent
	from, until  uint64 // boot times
	name, object string
	lines        []event.Line
}

const (
	forever   = math.MaxUint64
	pageBits  = 12
	maxJitted = 1 << 16
)

func (j *jitted) add(code *jittedCode) {
	if j.byPage == nil || len(j.all) >= maxJitted {
		j.forgetOldest()
	}
	// Whatever was here has gone, even if nobody said so.
	for page := code.start >> pageBits; page <= (code.start+code.size-1)>>pageBits; page++ {
		for _, other := range j.byPage[page] {
			if other.from < code.from && other.start < code.start+code.size && code.start < other.start+other.size {
				other.until = min(other.until, code.from)
			}
		}
	}
	j.index(code)
}

func (j *jitted) index(code *jittedCode) {
	j.all = append(j.all, code)
	for page := code.start >> pageBits; page <= (code.start+code.size-1)>>pageBits; page++ {
		j.byPage[page] = append(j.byPage[page], code)
	}
}

// forgetOldest keeps the newer half, and what is still loaded.
func (j *jitted) forgetOldest() {
	all := j.all
	j.all, j.byPage = nil, map[uint64][]*jittedCode{}
	for i, code := range all {
		if i >= len(all)/2 || code.until == forever && len(j.all) < maxJitted/4 {
			j.index(code)
		}
	}
}

// loaded returns the code that is at exactly this place and has not been unloaded.
func (j *jitted) loaded(at extent) *jittedCode {
	for _, code := range slices.Backward(j.byPage[at.start>>pageBits]) {
		if code.extent == at && code.until == forever {
			return code
		}
	}
	return nil
}

func (j *jitted) register(at extent, name, object string, time uint64) {
	// A scan may have found the program before its notice was read.
	const tagged = len("bpf_prog_0123456789abcdef")
	if code := j.loaded(at); code != nil && len(name) >= tagged && strings.HasSuffix(code.name, name[tagged:]) {
		code.name, code.from = name, min(code.from, time)
		return
	}
	j.add(&jittedCode{extent: at, from: time, until: forever, name: name, object: object})
}

func (j *jitted) unregister(at extent, name, object string, time uint64) {
	if code := j.loaded(at); code != nil {
		code.name, code.until = name, time
		return
	}
	j.add(&jittedCode{extent: at, until: time, name: name, object: object})
}

// find returns the code that held an address at a time, and failing that the last that did before.
func (j *jitted) find(address, time uint64) (code *jittedCode, current bool) {
	for _, c := range j.byPage[address>>pageBits] {
		if address-c.start < c.size && c.from <= time && (code == nil || c.from >= code.from) {
			code = c
		}
	}
	return code, code != nil && time < code.until
}
