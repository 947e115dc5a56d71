package find

import (
	"testing"

	"github.com/ktrace/ktrace/bpf/probe"
)

func TestEveryKindHasASearch(t *testing.T) {
	f := New(Options{})
	for _, name := range probe.KindNames() {
		if f.searchFor(probe.Kind(name)) == nil {
			t.Errorf("searchFor does not list %s", name)
		}
		if name == string(probe.Test) || name == string(probe.Bench) {
			continue // the script makes their names up
		}
		// Whatever form the kind has, a name that nothing has is found nowhere.
		for _, rest := range []string{":no_such_name", ":no_such_place:no_such_name", ":libc:no_such_name"} {
			if pattern, err := probe.Parse(name + rest); err == nil {
				if sites, err := f.Sites(pattern); err == nil {
					t.Errorf("%s is found, as %v", pattern, sites)
				}
			}
		}
	}
	if _, err := f.Sites(probe.Pattern{Kind: "unheard", Name: "x"}); err == nil {
		t.Error("a kind without a search has sites all the same")
	}
}
