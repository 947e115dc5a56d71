package named

import (
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/ktrace/ktrace/internal/system/container"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// cached reads a list when it is first needed, and again for a number that is
// missing. It spends at most a tenth of the time on reading it again.
func cached[Value any](read func() map[uint64]Value) func(number uint64) Value {
	var entries map[uint64]Value
	var stale time.Time
	return func(number uint64) Value {
		if value, found := entries[number]; found || time.Now().Before(stale) {
			return value
		}
		start := time.Now()
		entries = read()
		stale = time.Now().Add(9 * time.Since(start))
		return entries[number]
	}
}

func users(*System) lookup {
	get := cached(readUsers)
	return func(uid uint64, _ string) string { return get(uid) }
}

func readUsers() map[uint64]string {
	users := map[uint64]string{}
	text, _ := os.ReadFile("/etc/passwd") // without it no user has a name
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 {
			if uid, err := strconv.ParseUint(fields[2], 10, 32); err == nil && users[uid] == "" {
				users[uid] = fields[0]
			}
		}
	}
	return users
}

// cgroupPaths gives "hierarchy:path" for each hierarchy that matches the filter and has the id, with commas between.
func cgroupPaths(*System) lookup {
	get := cached(proc.Cgroups)
	return func(id uint64, filter string) string {
		var names []string
		for _, c := range get(id) {
			if matches, _ := path.Match(filter, c.Hierarchy); matches || filter == "" {
				names = append(names, c.Hierarchy+":"+c.Path)
			}
		}
		return strings.Join(names, ",")
	}
}

// byCgroup keeps a cgroup that was never seen apart from one that is in no container.
func byCgroup(part func(container.Names) string) func(*System) lookup {
	return func(s *System) lookup {
		return func(id uint64, _ string) string {
			if s.Containers != nil {
				if names, known := s.Containers.Names(id); known {
					return part(names)
				}
			}
			return "[cgroup " + strconv.FormatUint(id, 10) + "]"
		}
	}
}
