// Package proc reads what Linux tells of processes: their threads, descendants,
// mappings, root folders and cgroups. Compiler and runtime both use it.
//
// Every id is one of ktrace's own pid namespace. A process can end at any
// moment, so one that is gone has no threads, mappings or root, and that is no error.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// namespaceDepth counts the pid namespaces between that of /proc and ktrace's.
// It is above 0 in a namespace that has not mounted a /proc of its own.
var namespaceDepth = sync.OnceValue(func() int { return max(len(field("/proc/self/status", "NSpid:"))-1, 0) })

// Path returns the path of an entry in a process's folder, such as "maps".
func Path(pid int, entry string) string {
	number := strconv.Itoa(pid)
	if namespaceDepth() > 0 {
		number = numberInProc(pid)
	}
	return "/proc/" + number + "/" + entry
}

// numberInProc returns the number that a foreign /proc knows a process by, or one that no process has.
func numberInProc(pid int) string {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return "0"
	}
	defer unix.Close(fd)
	return append(field(fmt.Sprintf("/proc/self/fdinfo/%d", fd), "Pid:"), "0")[0]
}

// field returns the words that follow a label in a file of /proc.
func field(path, label string) []string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, label); found {
			return strings.Fields(rest)
		}
	}
	return nil
}

// Status returns the words that follow a label, such as "Uid:", in a process's status.
func Status(pid int, label string) []string { return field(Path(pid, "status"), label) }

// Descriptor returns the words of each line that has a label, such as "lock:", in what /proc says of a thread's descriptor.
func Descriptor(pid, thread, fd int, label string) (lines [][]string) {
	text, _ := os.ReadFile(Path(pid, fmt.Sprintf("task/%d/fdinfo/%d", thread, fd))) // it may have been closed
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, label); found && strings.TrimSpace(rest) != "" {
			lines = append(lines, strings.Fields(rest))
		}
	}
	return lines
}

// Exists reports whether /proc shows the process.
func Exists(pid int) bool {
	_, err := os.Stat(Path(pid, ""))
	return err == nil
}

// statFields returns the numbers in a process's stat, by the positions that proc(5) gives. They are 0 if it is gone.
func statFields(pid int) func(position int) uint64 {
	text, _ := os.ReadFile(Path(pid, "stat"))
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])) // after the name, which is the second
	return func(position int) (number uint64) {
		if position-3 < len(fields) {
			number, _ = strconv.ParseUint(fields[position-3], 10, 64)
		}
		return number
	}
}

// Running reports whether a thread is there, and has not begun to exit.
func Running(thread int) bool {
	const flagsField, exiting = 9, 4
	flags := statFields(thread)
	return flags(20) > 0 && flags(flagsField)&exiting == 0 // the 20th counts the threads
}

// Stopped reports whether a signal has stopped the process.
func Stopped(pid int) bool { return slices.Contains(Status(pid, "State:"), "T") }

// LiveThread returns a thread through which a process's memory and files can be found: its first, unless that has ended.
func LiveThread(pid int) int {
	if pid != 0 && !Running(pid) {
		for _, thread := range Threads(pid) {
			if Running(thread) {
				return thread
			}
		}
	}
	return pid
}

// All lists the processes.
func All() []int { return idsIn("/proc/") }

// Threads lists a process's threads.
func Threads(pid int) []int { return idsIn(Path(pid, "task/")) }

func idsIn(folder string) (ids []int) {
	entries, _ := os.ReadDir(folder)
	depth := namespaceDepth()
	for _, entry := range entries {
		id, err := strconv.Atoi(entry.Name())
		if err == nil && depth > 0 {
			numbers := field(folder+entry.Name()+"/status", "NSpid:")
			if len(numbers) <= depth {
				continue
			}
			id, err = strconv.Atoi(numbers[depth])
		}
		if err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// VisitDescendants calls visit for each process below pid, parents first. A
// parent is visited before its children are listed, so that a caller that
// follows forks from then on misses none.
func VisitDescendants(pid int, visit func(pid int)) error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not belong to this pid namespace; mount one that does")
	}
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return errors.New("this kernel does not list a process's children (CONFIG_PROC_CHILDREN)")
	}
	seen := map[int]bool{pid: true}
	for queue := []int{pid}; len(queue) > 0; queue = queue[1:] {
		for _, thread := range Threads(queue[0]) {
			for _, child := range children(queue[0], thread) {
				if !seen[child] {
					seen[child] = true
					visit(child)
					queue = append(queue, child)
				}
			}
		}
	}
	return nil
}

func children(pid, thread int) (pids []int) {
	text, _ := os.ReadFile(Path(pid, fmt.Sprintf("task/%d/children", thread)))
	for word := range strings.FieldsSeq(string(text)) {
		if child, err := strconv.Atoi(word); err == nil {
			pids = append(pids, child)
		}
	}
	return pids
}

// Runs returns how often a thread has been given a CPU.
func Runs(pid, thread int) (count uint64, known bool) {
	text, _ := os.ReadFile(Path(pid, fmt.Sprintf("task/%d/schedstat", thread))) // it may have ended
	var onCPU, waiting uint64
	_, err := fmt.Sscan(string(text), &onCPU, &waiting, &count)
	return count, err == nil && count > 0
}

// Named returns the living processes, other than this one, that have a name or run a program of that name. It returns the names of all too.
func Named(name string) (pids []int, names []string) {
	const longestComm = 15
	for _, pid := range All() {
		comm, _ := os.ReadFile(Path(pid, "comm")) // it may have ended
		live := LiveThread(pid)
		program, _ := os.Readlink(Path(live, "exe")) // a kernel thread has none
		own, program := strings.TrimSuffix(string(comm), "\n"), filepath.Base(strings.TrimSuffix(program, " (deleted)"))
		// A script's process has the script's name, as far as that fits.
		isCut := len(own) == longestComm && strings.HasPrefix(name, own) && !strings.HasPrefix(program, own)
		if names = append(names, own); name != "" && (own == name || program == name || isCut) && pid != os.Getpid() && Running(live) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, names
}
