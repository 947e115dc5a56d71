package main

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"os/exec"

	"github.com/ktrace/ktrace/internal/binary/elffile"
)

// A lookUp is a place in Debian's 6.12 kernel, as ktrace and perf probe write it. earlier is another, which fills the cache.
type lookUp struct{ name, title, earlier, ktrace, perf string }

// lineRows time only the search in a debug vmlinux. There are none unless KTRACE_VMLINUX names the one that scripts/get-vmlinux downloads.
func lineRows() (rows []row) {
	if os.Getenv("KTRACE_VMLINUX") == "" {
		return nil
	}
	for _, l := range []lookUp{
		{"line", "a line of the kernel", "kprobe@fs/read_write.c:679", "kprobe@fs/read_write.c:738", "fs/read_write.c:738"},
		{"inlined", "an inlined kernel function", "kprobe:new_sync_write", "kprobe:file_ppos", "file_ppos"},
	} {
		rows = append(rows, l.row("first", "The first look-up of ", 1), l.row("later", "A later look-up of ", 0.2))
	}
	return rows
}

func (l lookUp) row(when, title string, target float64) row {
	title += l.title + ", against `perf probe`: "
	ours := func(b *bench) ([]float64, error) {
		if err := os.RemoveAll(b.file("cache")); err != nil {
			return nil, err
		}
		if when == "later" {
			if _, err := b.search(l.earlier, b.ktrace.path, "-l", l.earlier, "--vmlinux"); err != nil {
				return nil, err
			}
		}
		return b.search(l.ktrace, b.ktrace.path, "-l", l.ktrace, "--vmlinux")
	}
	perf := func(b *bench) ([]float64, error) { return b.search("p:probe/", "perf", "probe", "-D", l.perf, "-k") }
	return row{
		name: "kernel-" + l.name + "-" + when, runs: 7, pair: []func(*bench) ([]float64, error){ours, perf},
		lines: []line{{title: title + "CPU", unit: nanoseconds, target: target}, {title: title + "memory", unit: megabytes, target: target}},
	}
}

// search runs a tool whose last argument is to be the vmlinux.
func (b *bench) search(expected, tool string, args ...string) ([]float64, error) {
	vmlinux, err := b.ownVmlinux()
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	cmd := exec.Command(tool, append(args, vmlinux)...)
	cmd.Stdout, cmd.Env = &output, b.environment()
	u, err := execute(cmd, true)
	if err == nil && !bytes.Contains(output.Bytes(), []byte(expected)) {
		err = errors.New(tool + " did not find " + expected)
	}
	return []float64{u.cpuWithChildren, u.memory}, err
}

// ownVmlinux returns a copy that has the running kernel's build id, without which ktrace would refuse it. A search sets no probe.
func (b *bench) ownVmlinux() (string, error) {
	path := b.file("vmlinux")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	file, err := elffile.OpenPath(os.Getenv("KTRACE_VMLINUX"))
	if err != nil {
		return "", err
	}
	defer file.Close()
	notes, notesErr := os.ReadFile("/sys/kernel/notes")
	content, err := os.ReadFile(os.Getenv("KTRACE_VMLINUX"))
	if err = errors.Join(err, notesErr); err != nil {
		return "", err
	}
	theirs, _ := hex.DecodeString(file.BuildID) // both were encoded just now
	ours, _ := hex.DecodeString(elffile.BuildID(notes))
	if len(ours) == 0 || len(ours) != len(theirs) {
		return "", errors.New("the two kernels' build ids differ in length")
	}
	return path, os.WriteFile(path, bytes.ReplaceAll(content, theirs, ours), 0o600)
}
