package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// machine is one kind of guest.
type machine struct {
	name, suites, arch string
	// series starts its kernel's version, unless it is whatever the suites have.
	series string
}

var machines = []machine{
	{"6.12", "bookworm-security trixie", "amd64", "6.12"},
	{"6.1", "bookworm-security bookworm", "amd64", "6.1"},
	{"arm64", "trixie", "arm64", "6.12"},
	{"newest", "trixie-backports", "amd64", ""},
	{"5.10", "bullseye", "amd64", "5.10"},
}

// Names lists the guests that can be booted.
func Names() (names []string) {
	for _, m := range machines {
		names = append(names, m.name)
	}
	return names
}

func machineNamed(name string) (machine, error) {
	if i := slices.IndexFunc(machines, func(m machine) bool { return m.name == name }); i >= 0 {
		return machines[i], nil
	}
	return machine{}, fmt.Errorf("there is no guest %q; there are %v", name, Names())
}

// Arch returns a guest's GOARCH, or "" if there is no such guest.
func Arch(name string) string {
	m, _ := machineNamed(name)
	return m.arch
}

// userland lists the packages of a guest that cannot run the host's programs. Their files lie over the host's.
func (m machine) userland() []string {
	if m.arch == "amd64" {
		return nil
	}
	return []string{
		"bash", "dash", "coreutils", "diffutils", "findutils", "grep", "sed", "mawk", "jq", "util-linux", "mount", "kmod", "procps", "iproute2",
		"e2fsprogs", "binutils", "strace", "libstdc++6", "python3",
	}
}

// emulator returns QEMU's program with the arguments that make this machine, and the kernel's name for its console.
func (m machine) emulator() (command []string, console string) {
	if m.arch == "arm64" {
		// QEMU's own way to sign pointers is many times quicker than the architecture's.
		return []string{"qemu-system-aarch64", "-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off,sme=off"}, "ttyAMA0"
	}
	// With ERMS the kernel copies and clears memory by a string instruction that QEMU runs a byte at a time.
	return []string{"qemu-system-x86_64", "-cpu", "max,la57=off,erms=off"}, "ttyS0"
}

// crossTools returns the command under which the host builds for this machine. It keeps its links in dir.
func (m machine) crossTools(dir string) ([]string, error) {
	if m.arch == "amd64" {
		return nil, nil
	}
	if err := os.MkdirAll(filepath.Join(dir, "sys"), 0o700); err != nil {
		return nil, err
	}
	for _, tool := range []string{"gcc", "g++", "objcopy", "objdump", "strip", "dwp"} {
		if err := os.Symlink("/usr/bin/aarch64-linux-gnu-"+tool, filepath.Join(dir, tool)); err != nil {
			return nil, err
		}
	}
	// SystemTap's header suits every CPU, though Debian keeps it among the host's.
	headers, _ := filepath.Glob("/usr/include/*/sys/sdt*.h") // the pattern is sound
	for _, header := range headers {
		if err := os.Symlink(header, filepath.Join(dir, "sys", filepath.Base(header))); err != nil {
			return nil, err
		}
	}
	return []string{"env", "PATH=" + dir + ":" + os.Getenv("PATH"), "CPATH=" + dir, "GOARCH=" + m.arch}, nil
}
