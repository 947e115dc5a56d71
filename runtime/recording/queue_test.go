package recording

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestQueueGivesTheEarliestAndThenTheFirstMember(t *testing.T) {
	times := rapid.Int64Range(-3, 3)
	rapid.Check(t, func(t *rapid.T) {
		var q queue
		for i := range rapid.IntRange(1, 20).Draw(t, "members") {
			q = append(q, queued{times.Draw(t, "at"), i})
		}
		model := slices.Clone(q)
		for q.sort(); len(model) > 0; {
			slices.SortFunc(model, func(a, b queued) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.member, b.member)) })
			if len(q) != len(model) || q[0] != model[0] {
				t.Fatalf("the queue is %v, want %v", q, model)
			}
			if rapid.Bool().Draw(t, "goes on") {
				model[0].at = times.Draw(t, "at")
				q.replaceFirst(model[0])
			} else {
				model = model[1:]
				q.dropFirst()
			}
		}
	})
}
