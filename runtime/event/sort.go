package event

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/ktrace/ktrace/btf/decode"
)

// sort returns the entries' indexes in rising order of Number, and then of key.
func (s *MapSchema) sort(entries []Entry) []int {
	order := sorter{schema: s, entries: entries}
	if s.IsSigned() {
		order.flip = signBit
	}
	if !s.Key.Root.Symbolic {
		order.spellAll()
	}
	items := make([]sortItem, len(entries))
	for i := range items {
		items[i].index = i
	}
	order.sort(items, 0)

	indexes := slices.Grow(order.starts[:0], len(items))[:len(items)] // which has served its purpose
	for i, item := range items {
		indexes[i] = item.index
	}
	return indexes
}

// A sorter orders entries by strings of bytes, a word at a time. On a large map that
// is several times as fast as comparing entries, which lie all over memory.
type sorter struct {
	schema  *MapSchema
	entries []Entry
	flip    uint64 // makes a number sort as unsigned

	// spelled holds the strings, and starts where each is, and the end. The strings of stacks
	// would be as large as the map, so for those both are nil, and first and other hold two at a time.
	spelled      []byte
	starts       []int
	first, other []byte

	spare []sortItem
}

type sortItem struct {
	word  uint64
	index int
}

// sort sorts items whose strings agree in their first depth bytes.
func (s *sorter) sort(items []sortItem, depth int) {
	if len(items) < 2 {
		return
	}
	depth, differing := s.load(items, depth)
	if differing == 0 {
		return
	}
	s.sortByWord(items, differing)
	for len(items) > 0 {
		same := 1
		for same < len(items) && items[same].word == items[0].word {
			same++
		}
		s.sort(items[:same], depth+8)
		items = items[same:]
	}
}

// load finds the first word from depth on in which the items' strings differ, and gives it to each.
// It returns where that is, and the bits that differ, which are none if the strings are equal.
func (s *sorter) load(items []sortItem, depth int) (at int, differing uint64) {
	first := s.stringOf(items[0].index, &s.first)
	// The items before agreeing have the first one's word.
	at, agreeing := math.MaxInt, len(items)
	var firstWord uint64
	for i := 1; i < len(items); i++ {
		other := s.stringOf(items[i].index, &s.other)
		for place := depth; place < min(at, max(len(first), len(other))); place += 8 {
			if word := wordAt(first, place); word != wordAt(other, place) {
				at, agreeing, firstWord, differing = place, i, word, 0
			}
		}
		items[i].word = wordAt(other, at)
		differing |= items[i].word ^ firstWord
	}
	for i := range items[:agreeing] {
		items[i].word = firstWord
	}
	return at, differing
}

func (s *sorter) spellAll() {
	s.spelled, s.starts = make([]byte, 0, 16*len(s.entries)+8), make([]int, len(s.entries)+1)
	for i := range s.entries {
		s.spelled = s.spell(s.spelled, i)
		s.starts[i+1] = len(s.spelled)
	}
}

// stringOf returns an entry's string, which it spells in room unless it has them all.
func (s *sorter) stringOf(index int, room *[]byte) []byte {
	if s.starts != nil {
		return s.spelled[s.starts[index]:s.starts[index+1]]
	}
	*room = s.spell((*room)[:0], index)
	return *room
}

// spell appends an entry's string, and zeros up to a whole word.
func (s *sorter) spell(dst []byte, index int) []byte {
	entry := &s.entries[index]
	number, _ := s.schema.Number(*entry)
	dst = decode.AppendOrder(binary.BigEndian.AppendUint64(dst, number^s.flip), s.schema.Key.Value(entry.Key))
	return binary.BigEndian.AppendUint64(dst, 0)[:(len(dst)+7)&^7]
}

// wordAt returns 0 past a string's end.
func wordAt(spelled []byte, at int) uint64 {
	if at >= len(spelled) {
		return 0
	}
	return binary.BigEndian.Uint64(spelled[at:])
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
