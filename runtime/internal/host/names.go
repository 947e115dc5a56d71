package host

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// Names looks up users and cgroups. It reads each list when it is first needed,
// and again for a name that is missing. It is not safe for concurrent use.
type Names struct {
	users   table[uint32, string]
	cgroups table[uint64, []cgroup]
}

type table[Key comparable, Value any] struct {
	entries map[Key]Value
	stale   time.Time
}

// get spends at most a tenth of the time on reading the list again.
func (t *table[Key, Value]) get(key Key, read func() map[Key]Value) Value {
	if value, found := t.entries[key]; found || time.Now().Before(t.stale) {
		return value
	}
	start := time.Now()
	t.entries = read()
	t.stale = time.Now().Add(9 * time.Since(start))
	return t.entries[key]
}

// Username returns the name of a user in /etc/passwd, or "".
func (n *Names) Username(uid uint32) string { return n.users.get(uid, readUsers) }

func readUsers() map[uint32]string {
	users := map[uint32]string{}
	text, _ := os.ReadFile("/etc/passwd") // without it no user has a name
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 {
			if uid, err := strconv.ParseUint(fields[2], 10, 32); err == nil && users[uint32(uid)] == "" {
				users[uint32(uid)] = fields[0]
			}
		}
	}
	return users
}

type cgroup struct{ hierarchy, path string }

// Cgroup returns "hierarchy:path" for each hierarchy that matches the filter and has the id, with commas between.
func (n *Names) Cgroup(id uint64, filter string) string {
	var names []string
	for _, c := range n.cgroups.get(id, readCgroups) {
		if matches, _ := path.Match(filter, c.hierarchy); matches || filter == "" {
			names = append(names, c.hierarchy+":"+c.path)
		}
	}
	return strings.Join(names, ",")
}

// readCgroups lists the cgroups by id, which is the inode number of a cgroup's folder.
func readCgroups() map[uint64][]cgroup {
	cgroups := map[uint64][]cgroup{}
	for _, mount := range cgroupMounts() {
		_ = filepath.WalkDir(mount.path, func(folder string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return nil //nolint:nilerr // cgroups come and go during the walk
			}
			if info, err := entry.Info(); err == nil {
				if stat, ok := info.Sys().(*syscall.Stat_t); ok {
					cgroups[stat.Ino] = append(cgroups[stat.Ino], cgroup{mount.hierarchy, path.Join("/", folder[len(mount.path):])})
				}
			}
			return nil
		})
	}
	return cgroups
}

// cgroupMounts lists the hierarchies, the unified one first.
func cgroupMounts() (mounts []cgroup) {
	text, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 3 || !strings.HasPrefix(fields[1], cgroupRoot) {
			continue
		}
		if fields[2] == "cgroup" {
			mounts = append(mounts, cgroup{path.Base(fields[1]), fields[1]})
		} else if fields[2] == "cgroup2" && (len(mounts) == 0 || mounts[0].hierarchy != "unified") {
			mounts = slices.Insert(mounts, 0, cgroup{"unified", fields[1]})
		}
	}
	return mounts
}

// CgroupID returns the id of the version 2 cgroup whose folder is given.
func CgroupID(folder string) (uint64, error) {
	var filesystem unix.Statfs_t
	var stat unix.Stat_t
	err := unix.Statfs(folder, &filesystem)
	if err == nil {
		err = unix.Stat(folder, &stat)
	}
	if err != nil {
		return 0, fmt.Errorf("there is no cgroup %q: %w", folder, err)
	}
	if filesystem.Type != unix.CGROUP2_SUPER_MAGIC || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return 0, fmt.Errorf("%q is not a folder of the cgroup2 file system", folder)
	}
	return stat.Ino, nil
}
