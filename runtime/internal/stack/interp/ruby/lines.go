package ruby

import (
	"encoding/binary"
	"math/bits"
)

// A lineTable has an entry for each run of instructions, and an index that counts the runs which start up to a position.
//
// For the first positions the index holds those counts outright. For the rest it has blocks, each with the count
// before it, the counts before its words but the first, and those words, which have a bit set where a run starts.
type lineTable struct {
	entries, index string
	// positions is the size of the code, in words.
	positions int
}

// These are in stack_ruby_names.h too.
const (
	lineSize                      = 12
	firstPositions, wordPositions = 54, 9
	blockPositions, blockSize     = 512, 80
	maxIndex                      = 30 << 10
)

// indexSize is kt_ruby_index_size.
func indexSize(positions int) int {
	first := min(positions, firstPositions)
	words := (first + wordPositions - 1) / wordPositions
	blocks := (positions - first + blockPositions - 1) / blockPositions
	return min(8*words+blockSize*blocks, maxIndex)
}

// line returns 0 if the table does not tell.
func (t lineTable) line(position int) int {
	entry := 0
	if len(t.entries) > lineSize {
		entry = t.rank(position) - 1
	}
	if entry < 0 || (entry+1)*lineSize > len(t.entries) || position >= t.positions || !t.isConsistent() {
		return 0
	}
	return max(int(int32(binary.LittleEndian.Uint32([]byte(t.entries[entry*lineSize:][:4])))), 0)
}

// isConsistent reports whether the index counts all the entries, as it would not if Ruby had changed its format.
func (t lineTable) isConsistent() bool {
	isCut := len(t.entries)%lineSize != 0 || len(t.index) == maxIndex
	return isCut || len(t.entries) == lineSize || t.rank(t.positions-1)*lineSize == len(t.entries)
}

// rank returns how many runs start at a position or before it, or 0 if the index does not reach so far.
func (t lineTable) rank(position int) int {
	const firstBits, countBits, counts, words = 7, 9, 8, 16
	if indexSize(position+1) > len(t.index) {
		return 0
	}
	if position < firstPositions {
		return int(t.word(position/wordPositions*8) >> (position % wordPositions * firstBits) % (1 << firstBits))
	}
	position -= firstPositions
	block := indexSize(firstPositions) + position/blockPositions*blockSize
	if block+blockSize > len(t.index) {
		return 0
	}
	rank, word := int(uint32(t.word(block))), position%blockPositions/64
	if word > 0 {
		rank += int(t.word(block+counts) >> ((word - 1) * countBits) % (1 << countBits))
	}
	return rank + bits.OnesCount64(t.word(block+words+8*word)<<(63-position%64))
}

func (t lineTable) word(offset int) uint64 {
	return binary.LittleEndian.Uint64([]byte(t.index[offset:][:8]))
}
