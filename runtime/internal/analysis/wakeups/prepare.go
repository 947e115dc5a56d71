package wakeups

import (
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
)

// A search gathers the values of the options that name probes.
type search map[string][]string

func (s search) add(option, value string) {
	if !slices.Contains(s[option], value) {
		s[option] = append(s[option], value)
	}
}

// prepare parts the system calls from the functions, and finds the files that need probes of their own.
func prepare(s *analysis.Setup) error {
	found := search{}
	for _, root := range slices.Concat(probe.Split(s.Named["root"], ','), probe.Split(s.Named["syscall"], ',')) {
		if _, isCall := probe.SyscallOfEvent(root); isCall {
			found.add("syscall", root)
		} else if root != "" {
			found.add("root", root)
		}
	}
	s.Named["root"], s.Named["syscall"] = strings.Join(found["root"], ","), strings.Join(found["syscall"], ",")
	needsText := len(found) == 0 && s.Named["tls"] != "false"

	files, err := chosenFiles(s, found["root"])
	for _, file := range files {
		found.addProbes(file)
	}
	for _, option := range []string{"go", "gotls", "libssl"} {
		if s.Named[option] == "" && (needsText || option == "go") {
			s.Named[option] = strings.Join(found[option], ",")
		}
	}
	s.Omitted = omitted(s)
	return err
}

// omitted chooses between two sets of probes. Any on system calls slows all of them, so the kernel's own hooks come first.
// Those on sockets fire after a write, which is too late to tell a goroutine's sender.
func omitted(s *analysis.Setup) (probes []string) {
	has := func(tracepoint string) bool {
		_, err := s.Finder.Kernel().RawTracepoint(ktypes.Core, tracepoint)
		return err == nil
	}
	inGo, timesRequests := s.Named["go"] != "", s.Named["root"] == "" && s.Named["syscall"] == ""
	bySockets := timesRequests && !inGo && has("sock_recv_length")
	if !bySockets {
		probes = append(probes, "rawtracepoint:sock_recv_length", "rawtracepoint:sock_send_length")
	}
	if bySockets || !timesRequests && !inGo {
		for _, call := range strings.Fields("exit_read exit_recvfrom exit_readv exit_recvmsg enter_write enter_writev enter_sendto enter_sendmsg") {
			probes = append(probes, "tracepoint:syscalls:sys_"+call)
		}
	}
	if has("sched_exit_tp") {
		return append(probes, "tracepoint:syscalls:sys_exit_*")
	}
	return append(probes, "rawtracepoint:sched_exit_tp")
}

func isLibSSL(name string) bool { return strings.HasPrefix(path.Base(name), "libssl.so") }

// chosenFiles returns the programs that are known to be traced, and their copies of libssl.
func chosenFiles(s *analysis.Setup, roots []string) (files []string, err error) {
	add := func(name string) {
		info, err := os.Stat(name)
		if err == nil && !slices.ContainsFunc(files, func(other string) bool {
			known, err := os.Stat(other)
			return err == nil && os.SameFile(info, known)
		}) {
			files = append(files, name)
		}
	}
	if s.Command != 0 || s.Processes == nil {
		programs := []string{s.Program}
		for _, root := range roots {
			if program, _, isUser := strings.Cut(root, ":"); isUser {
				programs = append(programs, program)
			}
		}
		for _, program := range programs {
			if found, err := exec.LookPath(program); err == nil {
				add(found)
			}
		}
		return files, nil
	}
	pids := map[int]bool{}
	for _, pid := range s.Processes() {
		if pids[pid] = true; s.Follow && err == nil {
			err = proc.VisitDescendants(pid, func(pid int) { pids[pid] = true })
		}
	}
	delete(pids, os.Getpid())
	for _, pid := range slices.Sorted(maps.Keys(pids)) {
		program, root := proc.Program(pid), proc.RootPath(pid)
		for _, m := range proc.CodeMappings(proc.LiveThread(pid)) {
			name, isDeleted := m.Name()
			switch {
			case m.Path != program.Path && !isLibSSL(name):
			case isDeleted:
				add(m.Link(pid))
			default:
				add(root + name)
			}
		}
	}
	return files, err
}

// addProbes goes by the functions that a file has.
func (s search) addProbes(name string) {
	file, err := elffile.OpenPath(name)
	if err != nil { // such as a script
		return
	}
	defer file.Close()
	quoted := `"` + name + `"`
	if !file.IsGo() {
		if len(file.Exports("SSL_read_ex")) > 0 {
			s.add("libssl", quoted)
		}
		return
	}
	symbols, _ := file.Symbols() // a file without them gets no probes
	for _, symbol := range symbols {
		switch symbol.Name {
		case "runtime.casgstatus":
			s.add("go", quoted)
		case "crypto/tls.(*Conn).Read":
			s.add("gotls", quoted)
		}
	}
}
