package container

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Selector chooses cgroups by globs. Each list that is not empty must be met, by any one of its patterns.
type Selector struct {
	// Cgroups are paths from the top of the hierarchy, or under /sys/fs/cgroup.
	Cgroups, Containers, Pods []string
}

// IsEmpty reports whether it chooses everything.
func (s Selector) IsEmpty() bool { return len(s.Cgroups)+len(s.Containers)+len(s.Pods) == 0 }

// Check finds the patterns that can match nothing.
func (s Selector) Check() error {
	for _, pattern := range slices.Concat(s.Cgroups, s.Containers, s.Pods) {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return fmt.Errorf("%q is neither a name nor a glob", pattern)
		}
	}
	for _, pattern := range s.Pods {
		if strings.Count(pattern, "/") != 1 {
			return fmt.Errorf("--pod takes NAMESPACE/NAME, as in default/web-*, or '*/web-*' for any namespace, not %q", pattern)
		}
	}
	return nil
}

func (s Selector) String() string {
	var parts []string
	for i, patterns := range [][]string{s.Cgroups, s.Containers, s.Pods} {
		for _, pattern := range patterns {
			parts = append(parts, [...]string{"--cgroup ", "--container ", "--pod "}[i]+pattern)
		}
	}
	return strings.Join(parts, " ")
}

// Matches reports whether a name fits one of the patterns, or there are none.
func Matches(patterns []string, name string) bool {
	return len(patterns) == 0 || name != "" && slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // Check has seen it
		return matched
	})
}

func (s Selector) chooses(cgroup string, names Names) bool {
	return Matches(s.Containers, names.Container) && Matches(s.Pods, names.Pod) && (len(s.Cgroups) == 0 || slices.ContainsFunc(s.Cgroups, func(pattern string) bool {
		pattern = path.Join("/", strings.TrimPrefix(strings.TrimPrefix(pattern, cgroupFolder+"/unified"), cgroupFolder))
		for ancestor := cgroup; !Matches([]string{pattern}, ancestor); ancestor = path.Dir(ancestor) {
			if ancestor == "/" {
				return false
			}
		}
		return true
	}))
}
