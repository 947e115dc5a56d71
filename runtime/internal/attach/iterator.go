package attach

import (
	"errors"
	"fmt"
	"io"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

var byIterator = &mechanism{
	name: "an iterator", programType: ebpf.Tracing, attachType: ebpf.AttachTraceIter, layout: cursor,
	target: func(_ *Probes, site *Site, spec *ebpf.ProgramSpec) error {
		spec.AttachTo = site.Symbol
		return nil
	},
	attach: func(_ *Probes, program *ebpf.Program, _ []*Site, _ bool) ([]*hold, error) {
		return holdLink(link.AttachIter(link.IterOptions{Program: program}))
	},
}

// Iterate runs an iter site's program on each of its objects, on the calling thread.
func (p *Probes) Iterate(site *Site) error {
	for _, h := range p.holdsOf(site) {
		iterator, ok := h.link.(*link.Iter)
		if !ok {
			continue
		}
		walk, err := iterator.Open()
		if err != nil {
			return fmt.Errorf("%s: %w", site.Name, err)
		}
		// The kernel pauses after a million objects.
		for err = unix.EAGAIN; errors.Is(err, unix.EAGAIN); {
			_, err = io.Copy(io.Discard, walk)
		}
		if err := errors.Join(err, walk.Close()); err != nil {
			return fmt.Errorf("%s: %w", site.Name, err)
		}
	}
	return nil
}
