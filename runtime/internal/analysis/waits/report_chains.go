package waits

import "slices"

// A chain is threads that are joined by their waits. Each layer waits for later ones.
type chain struct {
	layers  [][]*group
	members map[*group]bool
	waiting int
}

// chains returns those with the most waiting threads first.
func (r *textReport) chains() (found []*chain) {
	waiters := map[*group][]*group{}
	for _, g := range r.order {
		for _, other := range r.holdersOf(g) {
			waiters[other] = append(waiters[other], g)
		}
	}
	placed := map[*group]bool{}
	for _, g := range r.order {
		if placed[g] || len(g.WaitsFor)+len(waiters[g]) == 0 {
			continue
		}
		members := []*group{g}
		placed[g] = true
		for i := 0; i < len(members); i++ {
			for _, other := range slices.Concat(waiters[members[i]], r.holdersOf(members[i])) {
				if !placed[other] {
					members, placed[other] = append(members, other), true
				}
			}
		}
		found = append(found, r.layered(members, waiters))
	}
	slices.SortStableFunc(found, func(a, b *chain) int { return b.waiting - a.waiting })
	return found
}

// holdersOf leaves out those that a filter has.
func (r *textReport) holdersOf(g *group) (holders []*group) {
	for _, tid := range g.WaitsFor {
		if other := r.threads[tid]; other != nil {
			holders = append(holders, other)
		}
	}
	return holders
}

// layered puts a thread after all that wait for it. A cycle is printed apart, so its own waits do not count.
func (r *textReport) layered(members []*group, waiters map[*group][]*group) *chain {
	c := &chain{members: map[*group]bool{}}
	slices.SortFunc(members, func(a, b *group) int { return int(a.tid) - int(b.tid) })
	depths := map[*group]int{}
	var depthOf func(g *group) int
	depthOf = func(g *group) int {
		if _, known := depths[g]; !known {
			depths[g] = 0
			for _, waiter := range waiters[g] {
				if waiter.Cycle == 0 {
					depths[g] = max(depths[g], depthOf(waiter)+1)
				}
			}
		}
		return depths[g]
	}
	for _, g := range members {
		if c.members[g] = true; len(g.WaitsFor) > 0 {
			c.waiting++
		}
		depth := depthOf(g)
		for len(c.layers) <= depth {
			c.layers = append(c.layers, nil)
		}
		c.layers[depth] = append(c.layers[depth], g)
	}
	return c
}
