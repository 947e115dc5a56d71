package trace

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/maps"
)

// createMaps creates every map of the object, with its contents.
func (t *Tracer) createMaps(spec *ebpf.CollectionSpec) (map[string]*ebpf.Map, error) {
	created, err := t.newMaps(spec)
	switch {
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.E2BIG):
		return nil, fmt.Errorf("the kernel has no memory for the script's maps: lower max_map_keys or max_strlen (%w)", err)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.ENOSYS):
		return nil, errors.New("the kernel refuses to create BPF maps: a seccomp filter or a security module forbids bpf(2) here")
	case err != nil:
		return nil, fmt.Errorf("create the script's maps: %w", err)
	}
	if t.globals, err = mapGlobals(t.manifest, spec, created); err != nil {
		return nil, err
	}
	t.onClose(t.globals)
	if t.store, err = maps.NewStore(t.manifest, spec.Maps, created, &t.fence, t.globals.generation); err != nil {
		return nil, err
	}
	t.onClose(t.store)
	return created, nil
}

// newMaps creates the script's own maps side by side, since the kernel takes milliseconds to clear each one's buckets.
func (t *Tracer) newMaps(spec *ebpf.CollectionSpec) (map[string]*ebpf.Map, error) {
	// The kernel needs no types for these maps, and loading them takes longer than creating most.
	rest := privateSpec(spec)
	rest.Programs = nil
	for _, m := range rest.Maps {
		m.Key, m.Value = nil, nil
	}
	var work errgroup.Group
	work.SetLimit(runtime.GOMAXPROCS(0))
	own := make([]*ebpf.Map, len(t.manifest.Maps))
	for i, m := range t.manifest.Maps {
		if bare := rest.Maps[m.Symbol]; bare != nil {
			delete(rest.Maps, m.Symbol)
			work.Go(func() (err error) {
				own[i], err = ebpf.NewMap(bare)
				return err
			})
		}
	}
	collection, err := ebpf.NewCollection(rest)
	if err != nil {
		collection = &ebpf.Collection{Maps: map[string]*ebpf.Map{}}
	}
	err = errors.Join(err, work.Wait())
	for i, m := range own {
		if m != nil {
			collection.Maps[t.manifest.Maps[i].Symbol] = m
		}
	}
	t.onClose(closerFunc(collection.Close))
	return collection.Maps, err
}

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}
