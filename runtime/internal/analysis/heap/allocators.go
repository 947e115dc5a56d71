package heap

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/find/tracefs"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

const goMalloc = "runtime.mallocgc"

// shapes gives, for each function of an allocator, the script's option for those that take the same arguments.
var shapes = func() map[string]string {
	all := map[string]string{goMalloc: "go"}
	add := func(option, names string, prefixes ...string) {
		for _, prefix := range prefixes {
			for name := range strings.FieldsSeq(names) {
				all[prefix+name] = option
			}
		}
	}
	// These are what jemalloc has when it is built into redis or a Rust program, and mimalloc's own.
	standard := []string{"", "je_", "_rjem_", "mi_"}
	add("malloc", "malloc valloc pvalloc mallocx", standard...)
	add("calloc", "calloc", standard...)
	add("realloc", "realloc rallocx", standard...)
	add("memalign", "memalign aligned_alloc", standard...)
	add("posix_memalign", "posix_memalign", standard...)
	add("free", "free dallocx sdallocx free_sized free_aligned_sized", standard...)
	add("malloc", "zalloc malloc_small malloc_aligned zalloc_aligned", "mi_")
	add("realloc", "realloc_aligned", "mi_")
	python := []string{"PyObject_", "PyMem_"}
	add("malloc", "Malloc", python...)
	add("calloc", "Calloc", python...)
	add("realloc", "Realloc", python...)
	add("free", "Free", python...)
	return all
}()

// operatorShape knows C++'s new and delete in all their forms, but those that are given a place.
func operatorShape(name string) string {
	switch {
	case hasPrefix(name, "_ZnwmPv", "_ZnamPv", "_ZdlPvS_", "_ZdaPvS_"):
	case hasPrefix(name, "_Znwm", "_Znam"):
		return "malloc"
	case hasPrefix(name, "_ZdlPv", "_ZdaPv"):
		return "free"
	}
	return ""
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// openingCalls return a new descriptor. No machine has them all.
var openingCalls = strings.Fields(`open openat openat2 creat open_by_handle_at dup dup2 dup3 socket accept accept4
	epoll_create epoll_create1 eventfd eventfd2 timerfd_create signalfd signalfd4 inotify_init inotify_init1 fanotify_init
	memfd_create pidfd_open pidfd_getfd userfaultfd io_uring_setup perf_event_open mq_open`)

// prepare names the probes: those of each allocator that the chosen processes have.
func prepare(s *analysis.Setup) error {
	if s.Command != 0 && !s.Follow {
		return &diag.Message{Text: "leaks would slow every process that shares the command's allocator", Hint: "add --follow"}
	}
	if s.HasWindows {
		return &diag.Message{Text: "leaks has no --interval or --top, since it reports when the run ends", Hint: "to watch the growth, give --listen"}
	}
	s.Pauses = true
	add := func(option, value string) {
		s.Named[option] = strings.TrimPrefix(s.Named[option]+","+value, ",")
	}
	for _, name := range chosenFiles(s) {
		for _, function := range allocatorOf(name) {
			place := `"` + name + `":` + function.place
			// What only looks like one of Python's instructions is no proven place.
			if !strings.HasPrefix(function.option, "py") || canProbe(s.Finder, place) {
				add(function.option, place)
			}
		}
	}
	for _, call := range openingCalls {
		if _, err := s.Finder.Tracefs().EventID(tracefs.Event{Category: "syscalls", Name: "sys_exit_" + call}); err == nil {
			add("opening", call)
		}
	}
	return nil
}

func canProbe(finder *find.Finder, place string) bool {
	pattern, err := probe.Parse("uprobe:" + place)
	if err != nil {
		return false
	}
	sites, err := finder.Sites(pattern)
	return err == nil && len(sites) == 1 && sites[0].Unsafe == ""
}

// probedFunctions returns the names of the functions that the options list.
func probedFunctions(options map[string]string) map[string]bool {
	names := map[string]bool{}
	for _, option := range slices.Compact(slices.Sorted(maps.Values(shapes))) {
		for _, pattern := range probe.Split(options[option], ',') {
			names[strings.Trim(pattern[strings.LastIndex(pattern, ":")+1:], `"`)] = true
		}
	}
	delete(names, "")
	return names
}

// chosenFiles returns the files with code in the chosen processes, or that the command will start with.
func chosenFiles(s *analysis.Setup) (files []string) {
	var known []os.FileInfo
	add := func(name string) {
		info, err := os.Stat(name)
		if err == nil && !slices.ContainsFunc(known, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			files, known = append(files, name), append(known, info)
		}
	}
	if s.Program != "" {
		preloaded := strings.FieldsFunc(os.Getenv("LD_PRELOAD"), func(r rune) bool { return r == ':' || r == ' ' })
		for _, name := range s.Finder.Programs().WithLibraries(append(preloaded, s.Program, "libc")) {
			add(name)
		}
		return files
	}
	if s.Processes == nil { // a dry run
		return nil
	}
	pids := map[int]bool{}
	for _, pid := range s.Processes() {
		if pids[pid] = true; s.Follow {
			_ = proc.VisitDescendants(pid, func(pid int) { pids[pid] = true }) // the run warns that it follows only new ones
		}
	}
	delete(pids, os.Getpid())
	for _, pid := range slices.Sorted(maps.Keys(pids)) {
		root := proc.RootPath(pid)
		for _, m := range proc.CodeMappings(proc.LiveThread(pid)) {
			if name, isDeleted := m.Name(); isDeleted {
				add(m.Link(pid))
			} else if strings.HasPrefix(name, "/") {
				add(root + name)
			}
		}
	}
	return files
}

// A function's place is as in a probe.
type function struct{ place, option string }

// allocatorOf lists the functions to probe in a file, each by one of its names.
func allocatorOf(path string) (functions []function) {
	file, err := elffile.OpenPath(path)
	if err != nil { // such as a script
		return nil
	}
	defer file.Close()
	symbols, _ := file.Symbols() // a file without them gets no probes, which the report says
	defines := func(name string) bool {
		return slices.ContainsFunc(symbols, func(s elffile.Symbol) bool { return s.Name == name && s.IsFunction() })
	}
	// The C++ library's new calls malloc, and those of these allocators do not.
	hasOwnNew := slices.ContainsFunc([]string{"mallocx", "je_mallocx", "tc_malloc", "mi_malloc", "TCMallocInternalMalloc"}, defines)
	isPython := defines("PyObject_Malloc")
	if isPython {
		functions = pythonPlaces(file)
	}
	hasPools := len(functions) > 0
	// A file that frees nothing has no allocator, whatever it calls its functions.
	frees, taken := hasPools, map[uint64]int{}
	for _, symbol := range symbols {
		option := shapes[symbol.Name]
		if option == "" && hasOwnNew {
			option = operatorShape(symbol.Name)
		}
		// Python's own copy of mimalloc is inlined too.
		isPassedOver := hasPools && familyOf(symbol.Name) == python || isPython && strings.HasPrefix(symbol.Name, "mi_")
		if option == "" || isPassedOver || !symbol.IsFunction() || strings.Contains(symbol.Name, ".") && option != "go" {
			continue
		}
		if i, isTaken := taken[symbol.Start]; isTaken { // by one name there would be a warning of the others
			functions[i].place = fmt.Sprintf("%#x", symbol.Start)
			continue
		}
		taken[symbol.Start], frees = len(functions), frees || option == "free" || option == "go"
		functions = append(functions, function{`"` + symbol.Name + `"`, option})
	}
	if !frees {
		return nil
	}
	return functions
}
