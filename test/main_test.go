// Package test holds the tests that span the whole project. README.md says how to run and write them.
package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/ktrace/ktrace/test/internal/guest"
	"github.com/ktrace/ktrace/test/internal/private"
)

// binVariable hands the folder of the built programs to this test binary when it runs in a guest.
const binVariable = "KTRACE_TEST_BIN"

// runDir holds what the tests of one run share: built programs and a compile cache.
var runDir string

func TestMain(m *testing.M) {
	syscall.Umask(0o022) // ktrace uses no folder that others can write to
	var err error
	if !inGuest() {
		err = private.Enter()
	}
	if err == nil {
		runDir, err = os.MkdirTemp("", "ktrace-test-")
	}
	if err == nil {
		err = os.Chmod(runDir, 0o755) // for scripts that drop root
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(runDir)
	m.Run()
}

func inGuest() bool { return os.Getenv(guest.Variable) != "" }

// goCommand runs the go tool at the root of the module.
func goCommand(arch string, args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = "..", append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("go %v: %w\n%s", args, err, output)
	}
	return output, err
}

var builds = map[string]func() (string, error){
	"amd64": sync.OnceValues(func() (string, error) { return buildPrograms("amd64") }),
	"arm64": sync.OnceValues(func() (string, error) { return buildPrograms("arm64") }),
}

func buildPrograms(arch string) (string, error) {
	if inGuest() {
		return os.Getenv(binVariable), nil
	}
	dir := filepath.Join(runDir, arch)
	packages := []string{"./test/cmd/guest", "./cmd/ktrace"}
	given := os.Getenv("KTRACE_BINARY")
	if arch != runtime.GOARCH {
		given = ""
	} else if given != "" {
		packages = packages[:1]
	}
	if _, err := goCommand(arch, append([]string{"build", "-buildvcs=false", "-o", dir + "/"}, packages...)...); err != nil || given == "" {
		return dir, err
	}
	return dir, os.Symlink(given, filepath.Join(dir, "ktrace"))
}

// binDir returns the folder that holds ktrace, built from this checkout, and the guests' helper.
func binDir(t *testing.T) string { return binDirFor(t, runtime.GOARCH) }

func binDirFor(t *testing.T, arch string) string {
	t.Helper()
	dir, err := builds[arch]()
	must(t, err)
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
