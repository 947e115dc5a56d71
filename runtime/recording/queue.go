package recording

import (
	"cmp"
	"slices"
)

// A queue is a binary heap of the members of a merge, by the time of their coming events.
// With container/heap and pointers to the members, it took a fifth of a merge's time.
type queue []queued

type queued struct {
	at int64
	// member is an index, which breaks ties.
	member int
}

func (a queued) before(b queued) bool { return a.at < b.at || a.at == b.at && a.member < b.member }

// sort makes a heap of entries that were appended in the order of their members.
func (q queue) sort() {
	slices.SortStableFunc(q, func(a, b queued) int { return cmp.Compare(a.at, b.at) })
}

func (q queue) replaceFirst(entry queued) {
	i := 0
	for child := 1; child < len(q); child = 2*i + 1 {
		if child+1 < len(q) && q[child+1].before(q[child]) {
			child++
		}
		if !q[child].before(entry) {
			break
		}
		q[i], i = q[child], child
	}
	q[i] = entry
}

func (q *queue) dropFirst() {
	last := len(*q) - 1
	q.replaceFirst((*q)[last])
	*q = (*q)[:last]
}
