package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ktrace/ktrace/bpf/cc"
	"github.com/ktrace/ktrace/test/internal/guest"
	"github.com/ktrace/ktrace/test/internal/relay"
)

const durationsVariable = "KTRACE_TEST_DURATIONS"

// goGuest runs the Go tests. It has the oldest verifier, and the host has a newer one.
const goGuest = "6.1"

// TestGuest runs in each guest its scripts and, in goGuest, every package's TestKernel functions.
func TestGuest(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves out the guests")
	}
	// A guest mostly keeps one CPU busy. The one with the most work starts first, which t.Parallel cannot promise.
	var guests errgroup.Group
	guests.SetLimit(runtime.GOMAXPROCS(0))
	others := slices.DeleteFunc(guest.Names(), func(name string) bool { return name == goGuest })
	for _, kernel := range append([]string{goGuest}, others...) {
		guests.Go(func() error {
			t.Run(kernel, func(t *testing.T) { testInGuest(t, kernel) })
			return nil
		})
	}
	must(t, guests.Wait())
}

func testInGuest(t *testing.T, kernel string) {
	machine := &lazyGuest{kernel: kernel}
	defer machine.close()
	self, err := os.Executable()
	if arch := guest.Arch(kernel); arch != runtime.GOARCH {
		self = filepath.Join(runDir, "scripts-"+arch)
		_, err = goCommand(arch, "test", "-c", "-vet=off", "-o", self, "./test")
	}
	must(t, err)
	runScript := func(path string) {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			defer logDuration(t, time.Now())
			machine.runTests(t, self, ".", "^TestHost$", scriptVariable+"="+path)
		})
	}
	for _, path := range scriptsFor(t, kernel) {
		runScript(path)
	}
	if slices.Contains(anyGuest(goGuest), kernel) {
		runGoTests(t, machine)
	}
	if kernel == "6.12" || kernel == "6.1" && os.Getenv("KTRACE_SWEEP") != "" {
		t.Run("tracepoint_text", func(t *testing.T) {
			defer logDuration(t, time.Now())
			machine.runTests(t, self, ".", "^TestTracepointText$")
		})
	}
	if kernel == "6.12" {
		t.Run("every_function", func(t *testing.T) {
			defer logDuration(t, time.Now())
			machine.runTests(t, self, ".", "^TestEveryFunction$")
		})
		runScript("testdata/lockdown.txtar") // last, since a kernel never leaves lockdown
	}
}

func runGoTests(t *testing.T, machine *lazyGuest) {
	for _, dir := range kernelTestPackages(t) {
		t.Run("go_"+strings.ReplaceAll(dir, "/", "_"), func(t *testing.T) {
			defer logDuration(t, time.Now())
			// A guest remembers which files were missing, so each gets a new name.
			binary := filepath.Join(runDir, filepath.Base(t.Name())+machine.kernel)
			_, err := goCommand(guest.Arch(machine.kernel), "test", "-c", "-vet=off", "-o", binary, "./"+dir)
			must(t, err)
			machine.runTests(t, binary, filepath.Join("..", dir), "^TestKernel")
		})
	}
}

// logDuration adds a test's time to the file that durationsVariable names, since go test shows it only with -v.
func logDuration(t *testing.T, start time.Time) {
	path := os.Getenv(durationsVariable)
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	must(t, err)
	_, err = fmt.Fprintf(file, "%6.1f s  %s\n", time.Since(start).Seconds(), t.Name())
	must(t, errors.Join(err, file.Close()))
}

// lazyGuest boots when the first test needs it, and again only after a crash or a hang.
type lazyGuest struct {
	kernel string
	booted *guest.Guest
	broken error
	// oneThread is set once the emulator's threads have crashed the guest.
	oneThread bool
}

func (l *lazyGuest) get(t *testing.T) *guest.Guest {
	if l.booted == nil && l.broken == nil {
		clang, _, err := cc.Clang(t.Context())
		must(t, err)
		l.booted, l.broken = guest.Boot(t.Context(), guest.Config{
			Name: l.kernel, Helper: filepath.Join(binDirFor(t, guest.Arch(l.kernel)), "guest"), Clang: clang, OneThread: l.oneThread,
		})
		if errors.Is(l.broken, guest.ErrStaleBreakpoint) && !l.oneThread {
			t.Log("booting again, since", guest.ErrStaleBreakpoint)
			l.broken, l.oneThread = nil, true
			return l.get(t)
		}
	}
	must(t, l.broken)
	return l.booted
}

func (l *lazyGuest) close() {
	if l.booted != nil {
		l.booted.Close()
		l.booted = nil
	}
}

func (l *lazyGuest) run(t *testing.T, request relay.Request) (relay.Reply, error) {
	machine := l.get(t)
	ctx, cancel := context.WithTimeout(t.Context(), scriptTimeout+time.Minute)
	defer cancel()
	reply, err := machine.Run(ctx, request)
	if err != nil {
		l.close()
	}
	return reply, err
}

// runTests runs some tests of a Go test binary in the guest, and takes on their result.
func (l *lazyGuest) runTests(t *testing.T, binary, dir, pattern string, env ...string) {
	dir, err := filepath.Abs(dir)
	must(t, err)
	request := relay.Request{
		Args: []string{binary, "-test.v", "-test.run", pattern},
		Dir:  dir,
		Env:  append(env, binVariable+"="+binDirFor(t, guest.Arch(l.kernel)), "KTRACE_HOST_BIN="+binDir(t), "CI="+os.Getenv("CI"), "KTRACE_LBR_DATA="+os.Getenv("KTRACE_LBR_DATA")),
	}
	reply, err := l.run(t, request)
	// With interrupts off, the CPUs cannot report a lock-up. A test that hangs has its own, earlier deadline.
	if errors.Is(err, guest.ErrStaleBreakpoint) || errors.Is(err, context.DeadlineExceeded) {
		t.Log("booting again, since", err)
		l.oneThread = true
		reply, err = l.run(t, request)
	}
	must(t, err)
	output := string(reply.Stdout) + string(reply.Stderr)
	// The margin keeps tools that read go test's output from counting these lines.
	log := "\n| " + strings.ReplaceAll(strings.TrimSpace(output), "\n", "\n| ")
	switch skipped := strings.Contains(output, "--- SKIP"); {
	case reply.Status != 0 || !strings.Contains(output, "=== RUN"):
		t.Fatal(log)
	case skipped && os.Getenv("CI") != "":
		t.Fatal("a kernel test may not skip in CI:", log)
	case skipped:
		t.Skip(log)
	case os.Getenv("KTRACE_TEST_LOG") != "":
		t.Log(log)
	}
}

// kernelTestPackages lists the folders, from the module's root, that have tests named TestKernel….
func kernelTestPackages(t *testing.T) []string {
	var dirs []string
	root := os.DirFS("..")
	must(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, path)
		if bytes.Contains(source, []byte("\nfunc TestKernel")) {
			dirs = append(dirs, filepath.Dir(path))
		}
		return err
	}))
	slices.Sort(dirs)
	return slices.Compact(dirs)
}
