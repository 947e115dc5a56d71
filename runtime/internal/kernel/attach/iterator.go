package attach

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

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
	attach: func(_ *Probes, program *ebpf.Program, _ []*Site, _ stage) ([]*probeLink, error) {
		return wrapLink(link.AttachIter(link.IterOptions{Program: program}))
	},
}

// Iterate runs an iter site's program on each of its objects, on the calling thread. A site that names a pin is left there for others to run.
func (p *Probes) Iterate(site *Site) error {
	for _, h := range p.linksOf(site) {
		iterator, ok := h.link.(*link.Iter)
		if !ok {
			continue
		}
		if site.Target != "" {
			return p.pin(iterator, site.Target)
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

func (p *Probes) pin(iterator *link.Iter, path string) error {
	if !filepath.IsAbs(path) {
		path = filepath.Join("/sys/fs/bpf", path)
	}
	if err := iterator.Pin(path); err != nil {
		return fmt.Errorf("cannot pin it at %s, which must be a new name in a bpf file system: %w", path, err)
	}
	if p.options.Status != nil {
		p.options.Status("Program pinned to " + path)
	}
	return nil
}
