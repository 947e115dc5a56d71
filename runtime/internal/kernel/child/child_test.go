package child

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/system/proc"
)

func start(t *testing.T, argv ...string) *Child {
	t.Helper()
	c, err := Start(argv)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func run(c *Child) (unix.WaitStatus, error) {
	c.Prepare()
	c.Release()
	<-c.Exited()
	return c.Result()
}

func TestRunsWithItsArgumentsAndNoBlockedSignal(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	if status, err := run(start(t, "cp", "/proc/self/status", out)); err != nil || status.ExitStatus() != 0 {
		t.Fatalf("got %v, %v", status, err)
	}
	if text, _ := os.ReadFile(out); !strings.Contains(string(text), "SigBlk:\t0000000000000000") {
		t.Errorf("the command has blocked signals:\n%s", text)
	}
}

func TestUnreleasedCommandNeverRuns(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	c := start(t, "touch", out)
	c.Prepare()
	c.Terminate(t.Context())
	if status, _ := c.Result(); status.Signal() != unix.SIGTERM {
		t.Errorf("its status is %v", status)
	}
	if _, err := os.Stat(out); err == nil {
		t.Error("the command ran")
	}
}

func TestFailureToRun(t *testing.T) {
	if _, err := Start([]string{"/no/such/program"}); err == nil || !strings.Contains(err.Error(), "no such file") {
		t.Errorf("got %v", err)
	}
	script := filepath.Join(t.TempDir(), "script")
	if err := os.WriteFile(script, []byte("true\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := run(start(t, script)); err == nil || !strings.Contains(err.Error(), "#!") {
		t.Errorf("got %v", err)
	}
}

func TestStubbornCommandIsKilledAndWatched(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	c := start(t, "sh", "-c", `trap "" TERM; echo >"$0"; exec sleep 600`, fifo)
	w, err := Watch(c.PID)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	c.Prepare()
	c.Release()
	if _, err := os.ReadFile(fifo); err != nil {
		t.Fatal(err)
	}
	var descendants []int
	if err := proc.VisitDescendants(os.Getpid(), func(pid int) { descendants = append(descendants, pid) }); err != nil || !slices.Contains(descendants, c.PID) {
		t.Errorf("the descendants %v lack %d: %v", descendants, c.PID, err)
	}
	select {
	case <-w.Exited():
		t.Fatal("the watcher saw an exit too soon")
	default:
	}
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if !c.Terminate(impatient) {
		t.Error("it does not tell of the kill")
	}
	if status, _ := c.Result(); status.Signal() != unix.SIGKILL {
		t.Errorf("its status is %v", status)
	}
	select {
	case <-w.Exited():
	case <-time.After(time.Minute):
		t.Error("the watcher missed the exit")
	}
}
