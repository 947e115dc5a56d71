package proc

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// Cgroup is a folder of a hierarchy. That of version 2 is called "unified".
type Cgroup struct{ Hierarchy, Path string }

// Cgroups lists the cgroups by id, which is the inode number of a cgroup's folder.
func Cgroups() map[uint64][]Cgroup {
	cgroups := map[uint64][]Cgroup{}
	for _, mount := range cgroupMounts() {
		_ = filepath.WalkDir(mount.Path, func(folder string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return nil //nolint:nilerr // cgroups come and go during the walk
			}
			if info, err := entry.Info(); err == nil {
				if stat, ok := info.Sys().(*syscall.Stat_t); ok {
					cgroups[stat.Ino] = append(cgroups[stat.Ino], Cgroup{mount.Hierarchy, path.Join("/", folder[len(mount.Path):])})
				}
			}
			return nil
		})
	}
	return cgroups
}

// cgroupMounts lists the hierarchies, the unified one first.
func cgroupMounts() (mounts []Cgroup) {
	text, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 3 || !strings.HasPrefix(fields[1], cgroupRoot) {
			continue
		}
		if fields[2] == "cgroup" {
			mounts = append(mounts, Cgroup{path.Base(fields[1]), fields[1]})
		} else if fields[2] == "cgroup2" && (len(mounts) == 0 || mounts[0].Hierarchy != "unified") {
			mounts = slices.Insert(mounts, 0, Cgroup{"unified", fields[1]})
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

// FolderID returns the inode number of a folder, which for a cgroup is its id.
func FolderID(folder string) (id uint64, isFolder bool) {
	var stat unix.Stat_t
	if unix.Stat(folder, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return 0, false
	}
	return stat.Ino, true
}
