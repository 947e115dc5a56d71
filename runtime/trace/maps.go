package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/maps"
)

// scriptMaps is the object's maps in the kernel, and the ways to read the script's own.
type scriptMaps struct {
	declared []object.Map
	schemas  []*event.MapSchema
	// sizes holds the most keys that each takes.
	sizes []uint32
	// budgeted holds, for each that the budget has shrunk, how to get more.
	budgeted map[int]string
	// preallocated is set if they take their memory at the start. A probe on the allocator would see a map grow, and add a key for that.
	preallocated bool

	created map[string]*ebpf.Map
	globals *globals
	fence   maps.Fence
	store   *maps.Store
}

// size gives each map its number of keys.
func (m *scriptMaps) size(s *settings, spec *ebpf.CollectionSpec) error {
	var flexible []*ebpf.MapSpec
	var fixed uint64
	for i := range m.declared {
		own := spec.Maps[m.declared[i].Symbol]
		if own == nil {
			return fmt.Errorf("the object is damaged: it lacks the map %s", m.declared[i].Name)
		}
		if m.preallocated && m.declared[i].Keyed {
			own.Flags &^= unix.BPF_F_NO_PREALLOC
		}
		maps.Resize(own, &m.declared[i], s.config.MaxMapKeys, s.cpus)
		if m.sizes[i] = own.MaxEntries; m.declared[i].Declared || !m.declared[i].Keyed && !m.declared[i].Cleared {
			fixed += maps.Bytes(own)
		} else {
			flexible = append(flexible, own)
		}
	}
	budget := uint64(cmp.Or(s.config.MaxMapBytes, maps.DefaultBudget))
	if m.preallocated {
		budget = uint64(cmp.Or(s.config.MaxMapBytes, maps.PreallocatedBudget))
	}
	if s.config.MaxMapBytes == 0 && s.config.MaxMapKeys != 0 { // the script has said how large they are to be
		budget = math.MaxUint64
	}
	remedy := fmt.Sprintf("the maps may take %d MiB together: raise max_map_bytes", budget>>20)
	// Printing a map takes as much again, or more.
	if limit, err := memlimit.FromCgroup(); err == nil && fixed > limit {
		return fmt.Errorf("the declared maps need %d MiB, and ktrace's cgroup allows %d: declare them smaller, or raise its memory limit", fixed>>20, limit>>20)
	} else if share := (limit - fixed) / 5; err == nil && share < budget {
		budget, remedy = share, fmt.Sprintf("the maps may take a fifth of the %d MiB that ktrace's cgroup allows: raise its memory limit", limit>>20)
	}
	maps.Share(flexible, budget)
	m.budgeted = map[int]string{}
	for i := range m.declared {
		if size := spec.Maps[m.declared[i].Symbol].MaxEntries; size < m.sizes[i] {
			m.sizes[i], m.budgeted[i] = size, remedy
		}
	}
	return nil
}

// createMaps creates every map of the object, with its contents.
func createMaps(s *settings, spec *ebpf.CollectionSpec, schemas []*event.MapSchema, preallocated bool, opened *closers) (_ *scriptMaps, err error) {
	m := &scriptMaps{preallocated: preallocated, declared: s.manifest.Maps, schemas: schemas, sizes: make([]uint32, len(schemas))}
	if err := m.size(s, spec); err != nil {
		return nil, err
	}
	m.created, err = newMaps(m.declared, spec, opened)
	switch {
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.E2BIG):
		return nil, fmt.Errorf("the kernel has no memory for the script's maps: lower max_map_keys or max_strlen (%w)", err)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.ENOSYS):
		return nil, errors.New("the kernel refuses to create BPF maps: a seccomp filter or a security module forbids bpf(2) here")
	case err != nil:
		return nil, fmt.Errorf("create the script's maps: %w", err)
	}
	if m.globals, err = mapGlobals(s.manifest, spec, m.created); err != nil {
		return nil, err
	}
	opened.add(m.globals)
	if m.store, err = maps.NewStore(s.manifest, spec.Maps, m.created, &m.fence, m.globals.generation); err != nil {
		return nil, err
	}
	opened.add(m.store)
	return m, nil
}

// byName returns the maps' indexes in the order in which they are printed.
func (m *scriptMaps) byName() []int {
	order := make([]int, len(m.declared))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return strings.Compare(m.declared[a].Name, m.declared[b].Name) })
	return order
}

func (m *scriptMaps) current(index int) (*event.Map, error) {
	generation := m.globals.generation(index)
	entries, err := m.store.Read(index, generation, 0)
	if err != nil {
		return nil, err
	}
	return &event.Map{Schema: m.schemas[index], Time: proc.Now(), Generation: generation, Entries: entries}, nil
}

// visitUserAddresses visits the user stacks and symbols that the maps hold.
func (m *scriptMaps) visitUserAddresses(visit func(blob []byte)) error {
	held := func(v decode.Value) {
		if v.Type.Kind == decode.Usym || v.Type.Tag == typetag.Ustack {
			visit(v.Bytes().Data)
		}
	}
	for index, schema := range m.schemas {
		if !schema.Key.Root.Symbolic && !schema.Value.Root.Symbolic {
			continue
		}
		err := m.store.Visit(index, func(entry event.Entry) {
			schema.Key.Value(entry.Key).Walk(held)
			schema.Value.Value(entry.Value).Walk(held)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// newMaps creates the script's own maps side by side, since the kernel takes milliseconds to clear each one's buckets.
func newMaps(declared []object.Map, spec *ebpf.CollectionSpec, opened *closers) (map[string]*ebpf.Map, error) {
	// The kernel needs no types for these maps, and loading them takes longer than creating most.
	rest := privateSpec(spec)
	rest.Programs = nil
	for _, m := range rest.Maps {
		m.Key, m.Value = nil, nil
	}
	var work errgroup.Group
	work.SetLimit(runtime.GOMAXPROCS(0))
	own := make([]*ebpf.Map, len(declared))
	for i, m := range declared {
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
			collection.Maps[declared[i].Symbol] = m
		}
	}
	opened.add(closerFunc(collection.Close))
	return collection.Maps, err
}

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}
