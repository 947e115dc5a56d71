package heap

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The model has an owner for each page.
func TestMappingsAgreeWithPages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ms mappings
		var model [32]*stack
		all := stacks{}
		for range 30 {
			start := rapid.Uint64Range(0, 30).Draw(t, "start")
			end := rapid.Uint64Range(start+1, 31).Draw(t, "end")
			var owner *stack
			if id := rapid.ByteRange(0, 3).Draw(t, "owner"); id > 0 {
				owner = all.hold(append(make([]byte, 8), id))
				ms.add(all, mapping{origin: origin{stack: owner}, start: start, end: end})
			} else {
				ms.remove(all, start, end)
			}
			for page := start; page < end; page++ {
				model[page] = owner
			}
			for page, want := range model {
				if m := ms.at(uint64(page)); (m == nil) != (want == nil) || m != nil && m.stack != want {
					t.Fatalf("page %d is in %v", page, m)
				}
			}
		}
		if ms.remove(all, 0, math.MaxUint64); len(all) > 0 || len(ms) > 0 {
			t.Fatalf("%d stacks and %d mappings are left", len(all), len(ms))
		}
	})
}

func TestExtrapolate(t *testing.T) {
	at := func(time, faults, calls uint64) moment { return moment{time, progress{faults, calls}} }
	for name, c := range map[string]struct {
		windows []window
		last    moment
		until   uint64
		want    extrapolation
	}{
		"a slowed process is measured by its faults": {
			[]window{{at(0, 0, 0), at(10, 10, 0), true}, {at(100, 2000, 0), at(110, 2010, 0), true}}, at(200, 4000, 0), 150, extrapolation{200, 200, byFaults},
		},
		"a window that is too young ends the time": {
			[]window{{at(0, 0, 0), at(10, 0, 50), true}, {at(100, 0, 500), at(110, 0, 501), true}}, at(200, 0, 9000), 90, extrapolation{100, 10, byCalls},
		},
		"a few calls are better than time": {
			[]window{{at(0, 0, 0), at(10, 0, 20), true}}, at(100, 1000, 40000), 90, extrapolation{100, 2000, byCalls},
		},
		"and than fewer faults": {
			[]window{{at(0, 0, 0), at(10, 1, 20), true}}, at(100, 6000, 40000), 90, extrapolation{100, 2000, byCalls},
		},
		"unless they come from a timer": {
			[]window{{at(0, 0, 0), at(10, 2, 50), true}}, at(100, 6000, 500), 90, extrapolation{100, 3000, byFaults},
		},
		"a quiet time stands for itself": {
			[]window{{at(0, 0, 0), at(900, 0, 0), false}, {at(900, 0, 0), at(910, 0, 0), true}}, at(1000, 0, 0), 950, extrapolation{1000, 10, byTime},
		},
		"so does one that goes on": {
			[]window{{at(0, 0, 0), at(10, 0, 0), true}, {from: at(50, 0, 0)}}, at(1000, 0, 0), 800, extrapolation{800, 5, byTime},
		},
		"a gap without a window has no scale": {nil, at(100, 9, 9), 80, extrapolation{end: 100}},
	} {
		p := &process{windows: c.windows, measured: c.last}
		if got := p.extrapolate(c.until); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestSamplesThatOnlyReplaceOthers(t *testing.T) {
	ring, stolen, cache := &stack{}, &stack{}, &stack{}
	p := &process{blocks: map[uint64]block{}, gained: map[uint64]float64{3: 1, 8: 100}, isSampled: true}
	for i := range uint64(100) {
		p.blocks[3*i] = block{origin: origin{stack: ring}, size: 48, isSample: true, isRecycled: true}
		p.blocks[3*i+1] = block{origin: origin{stack: stolen}, size: 128, isSample: true, isRecycled: true}
		p.blocks[3*i+2] = block{origin: origin{stack: cache}, size: 256, isSample: true}
	}
	for range 4 {
		p.ghosts = append(p.ghosts, ghost{block: p.blocks[2]})
	}
	all := rows{}
	(&tally{extrapolation: extrapolation{scale: 10}}).addBlocks(p, all)
	if all[rowKey{kindBlocks, ring}] != nil || all[rowKey{kindBlocks, stolen}].count != 1000 || all[rowKey{kindBlocks, cache}].count != 0 {
		t.Errorf("got %v for the ring, %v for the leak and %v for the cache", all[rowKey{kindBlocks, ring}], all[rowKey{kindBlocks, stolen}], all[rowKey{kindBlocks, cache}])
	}
}

func TestPythonsInstructions(t *testing.T) {
	code := func(text string) []byte {
		data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
		if err != nil {
			t.Fatal(err)
		}
		return append(data, make([]byte, 80)...)
	}
	for text, want := range map[string]int{
		"488b7210 4839f2 0f849a010000 488b4208 830201":        7, // add $1
		"498b442410 4939c4 7410 498b5c2408 41ff0424":          8, // r12
		"488b7010 4839c6 7410 bf80000000 488b6808 ff00":       7, // other work between
		"488b7210 4839f2 7410 488b4308 ff03":                  0, // another register's
		"488b7210 4839f2 7510 488b4208 ff02":                  0, // jne
		"488b7210 4839f2 0f849a010000 488b4208 9090909090 c3": 0,
	} {
		if got := takingAt(code(text)); got != want {
			t.Errorf("%s: the jump is at %d, want %d", text, got, want)
		}
	}
	for text, want := range map[string]string{
		"48c70001000000": "pyborn", "48c7450001000000": "pyborn", "49c7042401000000": "pyborn8",
		"48c7042401000000": "", "48c70002000000": "", "48c7400801000000": "", "48c70501000000": "",
	} {
		if got := birthAt(code(text)); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestParsePool(t *testing.T) {
	const start = 1 << 20
	read := func(inUse uint32, list ...uint64) (pool, bool) {
		data := make([]byte, 4096)
		for at, value := range map[int]uint32{poolCount: inUse, poolClass: 3, poolFresh: poolHeader + 4*64, poolLast: 4096 - 64} {
			binary.LittleEndian.PutUint32(data[at:], value)
		}
		from := uint64(poolFree)
		for _, next := range list {
			binary.LittleEndian.PutUint64(data[from:], start+next)
			from = next
		}
		return parsePool(data, start)
	}
	if p, isWhole := read(2, 112, 240); !isWhole || p.size != 64 || !p.free[start+112] || p.free[start+48] {
		t.Errorf("a whole pool is %v, with %v free", isWhole, p.free)
	}
	for name, list := range map[string][]uint64{"one block short": {112}, "a cycle": {112, 240, 112}, "a pointer outside": {112, 4092}} {
		if _, isWhole := read(2, list...); isWhole {
			t.Errorf("a pool with %s is taken as whole", name)
		}
	}
}

func TestPagesLeadOnlyWhereBlocksExplainLittle(t *testing.T) {
	pages := &line{entry: entry{Kind: kindPages, Bytes: 1_100_000}}
	for want, blocks := range map[kind]entry{kindPages: {Kind: kindBlocks, Bytes: 12_000}, kindBlocks: {Kind: kindMappings, Bytes: 400_000}} {
		if got := kindsInOrder([]*line{{entry: blocks}, pages})[0]; got != want {
			t.Errorf("beside %v bytes of %v, %v come first, want %v", blocks.Bytes, blocks.Kind, got, want)
		}
	}
}
