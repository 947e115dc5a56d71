package find

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// procDir returns a process's folder, or "" for the pid 0. In a pid
// namespace that has no /proc of its own, the folder goes by another number.
func procDir(pid int) string {
	if pid == 0 {
		return ""
	}
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		defer unix.Close(fd)
		if ids := field(fmt.Sprintf("/proc/self/fdinfo/%d", fd), "Pid:"); len(ids) > 0 {
			return "/proc/" + ids[0]
		}
	}
	return fmt.Sprintf("/proc/%d", pid)
}

// field returns the words that follow a label in a file of /proc, or nothing if the process is gone.
func field(path, label string) []string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, label); found {
			return strings.Fields(rest)
		}
	}
	return nil
}

// Threads returns the ids that a process's threads have in this pid namespace.
func Threads(pid int) (ids []int) {
	level := max(len(field("/proc/self/status", "NSpid:"))-1, 0)
	statuses, _ := filepath.Glob(procDir(pid) + "/task/*/status") // the pattern is well formed
	for _, status := range statuses {
		numbers := field(status, "NSpid:")
		if numbers == nil {
			numbers = field(status, "Pid:") // a kernel without pid namespaces
		}
		if level < len(numbers) {
			id, _ := strconv.Atoi(numbers[level])
			ids = append(ids, id)
		}
	}
	return ids
}

// rootOf returns the prefix that leads to the files of the process with this folder. It is empty if they are ours.
func rootOf(dir string) string {
	if dir == "" || sameFile(dir+"/ns/mnt", "/proc/self/ns/mnt") && sameFile(dir+"/root", "/") {
		return ""
	}
	return dir + "/root"
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// mappedFiles lists the files that the process with this folder runs code from.
func mappedFiles(dir string) (found []location) {
	if dir == "" {
		return nil
	}
	maps, _ := os.ReadFile(dir + "/maps") // a process that is gone has none
	root := rootOf(dir)
	for line := range strings.Lines(string(maps)) {
		fields, slash := strings.Fields(line), strings.IndexByte(line, '/')
		if slash < 0 || len(fields) < 6 || !strings.Contains(fields[1], "x") {
			continue
		}
		name, deleted := strings.CutSuffix(strings.TrimSuffix(line[slash:], "\n"), " (deleted)")
		path, ok := inRoot(root, name)
		if deleted || !ok {
			from, to, _ := strings.Cut(fields[0], "-")
			path = dir + "/map_files/" + strings.TrimLeft(from, "0") + "-" + strings.TrimLeft(to, "0")
		}
		found = append(found, location{name, path})
	}
	return distinct(found)
}
