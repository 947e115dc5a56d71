package event

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/ktrace/ktrace/btf/decode"
)

// sort returns the entries' indexes in rising order of Number, and then of key.
func (s *MapSchema) sort(entries []Entry) []int {
	var flip uint64
	if s.IsSigned() {
		flip = signBit
	}
	size := 8
	for _, entry := range entries {
		size += 8 + len(entry.Key)
	}
	if !s.Key.Root.Symbolic { // strings leave most of their room unused
		size = min(size, 16*len(entries)+8)
	}
	order := sorter{keys: make([]byte, 0, size), starts: make([]int, 1, len(entries)+1)}
	items := make([]sortItem, len(entries))
	for i, entry := range entries {
		number, _ := s.Number(entry)
		order.keys = decode.AppendOrder(binary.BigEndian.AppendUint64(order.keys, number^flip), s.Key.Value(entry.Key))
		order.starts, items[i].index = append(order.starts, len(order.keys)), i
	}
	order.keys = append(order.keys, make([]byte, 8)...) // so that the last word can be read whole
	order.sort(items, 0)

	indexes := order.starts[:len(items)] // which has served its purpose
	for i, item := range items {
		indexes[i] = item.index
	}
	return indexes
}

// A sorter orders strings of bytes a word at a time. On a large map that is
// several times as fast as comparing entries, which lie all over memory.
type sorter struct {
	keys   []byte
	starts []int // of each key, and of the end
	spare  []sortItem
}

type sortItem struct {
	word  uint64
	index int
}

// sort sorts items whose keys agree in their first depth bytes.
func (s *sorter) sort(items []sortItem, depth int) {
	var differing uint64
	for ; differing == 0; depth += 8 {
		var more bool
		if differing, more = s.load(items, depth); !more {
			return
		}
	}
	s.sortByWord(items, differing)
	for len(items) > 0 {
		same := 1
		for same < len(items) && items[same].word == items[0].word {
			same++
		}
		if same > 1 {
			s.sort(items[:same], depth)
		}
		items = items[same:]
	}
}

// load gives each item its key's word at depth. It returns the bits that differ
// among them, and whether any key is that long.
func (s *sorter) load(items []sortItem, depth int) (differing uint64, more bool) {
	for i := range items {
		item := &items[i]
		at, end := s.starts[item.index]+depth, s.starts[item.index+1]
		if item.word = 0; at < end {
			beyond := 8 * max(at+8-end, 0)
			item.word, more = binary.BigEndian.Uint64(s.keys[at:])>>beyond<<beyond, true
		}
		differing |= item.word ^ items[0].word
	}
	return differing, more
}

// sortByWord is a radix sort that skips the bits in which all words agree.
func (s *sorter) sortByWord(items []sortItem, differing uint64) {
	const digitBits, digitMask, fewItems = 10, 1<<10 - 1, 256
	if len(items) < fewItems {
		slices.SortFunc(items, func(a, b sortItem) int { return cmp.Compare(a.word, b.word) })
		return
	}
	s.spare = slices.Grow(s.spare[:0], len(items))
	from, to := items, s.spare[:len(items)]
	for differing != 0 {
		shift := bits.TrailingZeros64(differing)
		differing &^= digitMask << shift
		var places [1 << digitBits]int
		for _, item := range from {
			places[item.word>>shift&digitMask]++
		}
		next := 0
		for digit, count := range &places {
			places[digit], next = next, next+count
		}
		for _, item := range from {
			place := &places[item.word>>shift&digitMask]
			to[*place] = item
			*place++
		}
		from, to = to, from
	}
	copy(items, from)
}
