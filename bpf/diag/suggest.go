package diag

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Near returns up to limit candidates that name may be a slip for, best first.
func Near(name string, candidates iter.Seq[string], limit int) []string {
	const longestName = 200
	if name == "" || len(name) > longestName {
		return nil
	}
	type match struct {
		name string
		// Of two names that cost the same, the one nearer in length is the likelier.
		cost, extra int
	}
	var matches []match
	lower := strings.ToLower(name)
	allowed := min(max(len(name)/3, 1), 3)
	for candidate := range candidates {
		other := strings.ToLower(candidate)
		extra := len(other) - len(lower)
		if candidate == name {
			continue
		}
		if extra >= -allowed && extra <= allowed {
			if cost := editDistance(lower, other); cost <= allowed && cost < len(name) {
				matches = append(matches, match{candidate, cost, max(extra, -extra)})
				continue
			}
		}
		if len(name) >= 3 && strings.Contains(other, lower) {
			matches = append(matches, match{candidate, allowed + extra, extra})
		}
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.cost-b.cost, a.extra-b.extra, strings.Compare(a.name, b.name)) })
	matches = slices.Compact(matches)
	names := make([]string, min(limit, len(matches)))
	for i := range names {
		names[i] = matches[i].name
	}
	return names
}

// Suggest words the nearest candidates as a hint, or returns "" if none is near.
func Suggest(name string, candidates iter.Seq[string], limit int) string {
	names := Near(name, candidates, limit)
	for i, near := range names {
		names[i] = strconv.Quote(near)
	}
	switch last := len(names) - 1; last {
	case -1:
		return ""
	case 0:
		return "did you mean " + names[0] + "?"
	default:
		return "did you mean " + strings.Join(names[:last], ", ") + " or " + names[last] + "?"
	}
}

// editDistance counts a swap of two neighbours as one edit.
func editDistance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range previous {
		previous[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = previous[j-1]
			if a[i-1] != b[j-1] {
				row[j] = 1 + min(previous[j-1], previous[j], row[j-1])
			}
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, previous, row = previous, row, older
	}
	return previous[len(b)]
}
