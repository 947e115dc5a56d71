package host

import (
	"slices"
	"testing"
)

func TestSplitPath(t *testing.T) {
	for path, want := range map[string][]string{
		"task_struct__tgid":            {"task_struct", "tgid"},
		"task_struct____state":         {"task_struct", "__state"},
		"sock____sk_common__skc_dport": {"sock", "__sk_common", "skc_dport"},
	} {
		if got := splitPath(path); !slices.Equal(got, want) {
			t.Errorf("%s gave %q", path, got)
		}
	}
}
