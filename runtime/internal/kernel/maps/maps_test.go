package maps

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
)

type testKey struct {
	Generation, _ uint32
	Key           uint64
}

// A fixture is the map @m, which is cleared and has integer keys and values.
type fixture struct {
	*Store
	kernel     *ebpf.Map
	generation atomic.Uint32
}

func newFixture(t *testing.T, live bool) *fixture {
	t.Helper()
	return newFixtureOf(t, live, 8)
}

func newFixtureOf(t *testing.T, live bool, valueSize uint32) *fixture {
	t.Helper()
	if err := host.CheckPrivileges(); err != nil {
		t.Skip(err)
	}
	u32, u64 := &btf.Int{Name: "u32", Size: 4}, &btf.Int{Name: "u64", Size: 8}
	spec := &ebpf.MapSpec{
		Type: ebpf.Hash, KeySize: 16, ValueSize: valueSize, MaxEntries: 20000, Flags: unix.BPF_F_NO_PREALLOC,
		Key:   &btf.Struct{Size: 16, Members: []btf.Member{{Name: "generation", Type: u32}, {Name: "key", Type: u64, Offset: 64}}},
		Value: &btf.Struct{Size: 8, Members: []btf.Member{{Name: "value", Type: u64}}},
	}
	kernel, err := ebpf.NewMap(spec)
	if err != nil {
		t.Fatal(err)
	}
	f, fence := &fixture{kernel: kernel}, new(Fence)
	fence.SetLive(live)
	manifest := &object.Manifest{Maps: []object.Map{{Name: "@m", Symbol: "m", Keyed: true, Cleared: true}}}
	f.Store, err = NewStore(manifest, map[string]*ebpf.MapSpec{"m": spec}, map[string]*ebpf.Map{"m": kernel}, fence,
		func(int) uint32 { return f.generation.Load() })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = f.Close(), kernel.Close() })
	return f
}

// set gives the keys from first up to end the value, in the current generation.
func (f *fixture) set(t *testing.T, first, end, value uint64) {
	t.Helper()
	for key := first; key < end; key++ {
		if err := f.kernel.Put(testKey{Generation: f.generation.Load(), Key: key}, value); err != nil {
			t.Fatal(err)
		}
	}
}

func (f *fixture) bump() (old uint32) { return f.generation.Add(1) - 1 }

func (f *fixture) expect(t *testing.T, generation uint32, keys int, sum uint64) {
	t.Helper()
	entries, err := f.Read(0, generation, proc.Now())
	if err != nil {
		t.Fatal(err)
	}
	var total uint64
	distinct := map[string]bool{}
	for _, entry := range entries {
		total += binary.NativeEndian.Uint64(entry.Value)
		distinct[string(entry.Key)] = true
	}
	if len(entries) != keys || len(distinct) != keys || total != sum {
		t.Errorf("generation %d has %d entries with %d keys that sum to %d, want %d and %d", generation, len(entries), len(distinct), total, keys, sum)
	}
}

func bothWays(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("walker", func(t *testing.T) { test(t, newFixture(t, true)) })
	t.Run("batches", func(t *testing.T) { test(t, newFixture(t, false)) })
}

func TestKernelLatePrintSeesItsOwnGeneration(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture) {
		f.set(t, 0, 12000, 1)
		first := f.bump()
		f.set(t, 0, 3, 5)
		second := f.bump()
		f.set(t, 0, 700, 2)

		f.expect(t, first, 12000, 12000)
		f.expect(t, second, 3, 15)
		for _, generation := range []uint32{first, second} {
			if err := f.Clear(0, generation); err != nil {
				t.Fatal(err)
			}
			f.expect(t, generation, 0, 0)
		}
		f.expect(t, f.generation.Load(), 700, 1400)
		if left, err := f.tables[0].read(); len(slices.Collect(left.all)) != 700 {
			t.Errorf("the kernel still has %d elements, want 700: %v", left.len(), err)
		}
	})
}

func TestKernelZeroKeepsKeysAndNewerValues(t *testing.T) {
	bothWays(t, func(t *testing.T, f *fixture) {
		f.set(t, 0, 10, 7)
		first := f.bump()
		f.set(t, 8, 12, 1)
		second := f.bump()
		f.set(t, 0, 1, 3)

		// The first zero lands in a generation that has left the kernel, and the second in the kernel.
		if err := f.Zero(0, first); err != nil {
			t.Fatal(err)
		}
		f.expect(t, second, 12, 4)
		if err := f.Zero(0, second); err != nil {
			t.Fatal(err)
		}
		f.expect(t, f.generation.Load(), 12, 3)
	})
}

func TestKernelZeroCountsTheKeysThatFindNoRoom(t *testing.T) {
	f := newFixture(t, true)
	f.set(t, 0, 1000, 7)
	first := f.bump()
	f.expect(t, first, 1000, 7000)
	f.set(t, 900, 20300, 1)
	if err := f.Zero(0, first); err != nil {
		t.Fatal(err)
	}
	f.expect(t, f.generation.Load(), 20000, 19400)
	// A full map still tells a key that it has from one that it has no room for.
	if got := f.Uncarried(0); got != 300 {
		t.Errorf("%d keys were counted as dropped, want 300", got)
	}
}

func TestKernelVisitsALargeMapInParts(t *testing.T) {
	const keys, valueSize = 2000, 4000
	f := newFixtureOf(t, true, valueSize)
	for key := range uint64(keys) {
		if err := f.kernel.Put(testKey{Key: key}, make([]byte, valueSize)); err != nil {
			t.Fatal(err)
		}
	}
	seen := map[string]bool{}
	if err := f.Visit(0, func(e event.Entry) { seen[string(e.Key)] = true }); err != nil {
		t.Fatal(err)
	}
	if buffer := len(f.tables[0].walker.memory); len(seen) != keys || buffer > keys*valueSize/2 {
		t.Errorf("saw %d of %d keys, through a buffer of %d bytes", len(seen), keys, buffer)
	}
}

func TestKernelWalksALargeMapOnlyWhileItIsStill(t *testing.T) {
	const keys = 3 * maxBatch
	for _, valueSize := range []uint32{8, 12, 128, 136} {
		f := newFixtureOf(t, false, valueSize)
		for key := range uint64(keys) {
			value := make([]byte, valueSize)
			value[0], value[valueSize-1] = byte(key), byte(key)
			if err := f.kernel.Put(testKey{Key: key}, value); err != nil {
				t.Fatal(err)
			}
		}
		read := func(wantWalk bool) error {
			elements, err := f.tables[0].read()
			seen := map[string]bool{}
			for e := range elements.all {
				seen[string(e.Key)] = true
				if low := byte(binary.NativeEndian.Uint64(e.Key[8:])); e.Value[0] != low || e.Value[valueSize-1] != low {
					t.Fatalf("the key %x has the value %x", e.Key, e.Value)
				}
			}
			walked := f.tables[0].walker.readStill(f.fence, func(element) {})
			if elements.len() != keys || len(seen) != keys || walked != wantWalk {
				t.Errorf("values of %d bytes: %d elements with %d keys, walked %v", valueSize, elements.len(), len(seen), walked)
			}
			return err
		}
		if err := errors.Join(f.fence.Guard(func() error { return read(false) }), read(true)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestFenceTellsOfADisturbance(t *testing.T) {
	var f Fence
	nothing := func() error { return nil }
	if !f.undisturbed(nothing) {
		t.Error("a read was disturbed by nothing")
	}
	for name, read := range map[string]func() error{
		"a block that ktrace runs": func() error { return f.Guard(nothing) },
		"probes that came and went": func() error {
			f.SetLive(true)
			f.SetLive(false)
			return nil
		},
		"an error": func() error { return unix.EPERM },
	} {
		if f.undisturbed(read) {
			t.Errorf("%s went unnoticed", name)
		}
	}
}

// Only a machine with one CPU or with nohz_full takes this way in a run.
func TestKernelTakesTheFallbackFence(t *testing.T) {
	if err := host.CheckPrivileges(); err != nil {
		t.Skip(err)
	}
	if err := updateMapOfMaps(); err != nil {
		t.Error(err)
	}
}

func TestResize(t *testing.T) {
	for _, c := range []struct {
		m       object.Map
		maxKeys int
		want    uint32
	}{
		{object.Map{Keyed: true}, 0, DefaultKeys},
		{object.Map{Keyed: true, Walked: true}, 0, walkedKeys},
		{object.Map{Keyed: true}, 50, 50},
		{object.Map{Keyed: true, Declared: true}, 50, 7},
		{object.Map{}, 50, 1},
		{object.Map{Sharded: true}, 0, 4},
		{object.Map{Sharded: true, Cleared: true}, 1, 4 * generations},
	} {
		spec := ebpf.MapSpec{MaxEntries: 7}
		if Resize(&spec, &c.m, c.maxKeys, 4); spec.MaxEntries != c.want {
			t.Errorf("%+v with max_map_keys %d holds %d, want %d", c.m, c.maxKeys, spec.MaxEntries, c.want)
		}
	}
}
