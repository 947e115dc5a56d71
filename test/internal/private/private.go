// Package private keeps the tests' uprobes out of the machine's other processes.
//
// A uprobe belongs to a file, in whichever process maps it. So tests and benchmarks run in a mount
// namespace in which copies lie over the system's libraries, and no process outside it maps those.
package private

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// variable holds the folder of the copies, inside the namespace.
const variable = "KTRACE_TEST_COPIES"

// libraries are those that are copied: what the tests' programs link with, and so all that their tail calls can lead to.
var libraries = []string{
	"ld-linux", "libc", "libm", "libpthread", "libdl", "librt", "libgcc_s", "libstdc++", "libssl", "libcrypto",
	"libjemalloc", "libtcmalloc_minimal", "libmimalloc",
}

// Enter runs this program again in such a namespace, and exits with its status. It returns only
// there, or for a user who cannot set uprobes.
func Enter() error {
	if os.Geteuid() != 0 {
		return nil
	}
	if dir := os.Getenv(variable); dir != "" {
		return cover(dir)
	}
	dir, err := os.MkdirTemp("", "ktrace-copies-")
	if err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe")
	if cmd.Path, err = os.Executable(); err != nil {
		return err
	}
	cmd.Args, cmd.Env = os.Args, append(os.Environ(), variable+"="+dir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // the other gets it too
	err = cmd.Run()
	if removal := os.RemoveAll(dir); cmd.ProcessState == nil || removal != nil {
		return fmt.Errorf("run in a mount namespace: %w", errors.Join(err, removal))
	}
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

func cover(dir string) error {
	var paths []string
	for _, name := range libraries {
		for _, pattern := range []string{"/usr/lib/*-linux-gnu/", "/lib/*-linux-gnu/", "/usr/lib32/", "/usr/lib64/", "/usr/lib/"} {
			found, _ := filepath.Glob(pattern + name + "[.-]*so*") // the pattern is well formed
			more, _ := filepath.Glob(pattern + name + ".so.*")
			paths = append(append(paths, found...), more...)
		}
	}
	for _, path := range paths {
		path, err := filepath.EvalSymlinks(path)
		copied := filepath.Join(dir, path)
		if _, missing := os.Stat(copied); err != nil || missing == nil {
			continue
		}
		if err := bindCopy(path, copied); err != nil {
			return fmt.Errorf("put a copy over %s: %w", path, err)
		}
	}
	return nil
}

func bindCopy(path, copied string) error {
	content, err := os.ReadFile(path)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(copied), 0o755)
	}
	if err == nil {
		err = os.WriteFile(copied, content, 0o755)
	}
	if err == nil {
		err = unix.Mount(copied, path, "", unix.MS_BIND, "")
	}
	return err
}

// IsCopy reports whether a path leads to one of the copies.
func IsCopy(path string) bool {
	path, _ = filepath.EvalSymlinks(path)
	seen, err := os.Stat(path)
	copied, missing := os.Stat(filepath.Join(os.Getenv(variable), path))
	return os.Getenv(variable) != "" && err == nil && missing == nil && os.SameFile(seen, copied)
}
