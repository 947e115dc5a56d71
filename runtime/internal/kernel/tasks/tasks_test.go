package tasks

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/btf/ktypes"
)

func TestKernelSeesASleeperAndItsWakeUp(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("an iterator needs root")
	}
	reader, err := Open(ktypes.New())
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	child := exec.Command("cat")
	input, _ := child.StdinPipe()
	started := time.Now()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = input.Close(), child.Wait() }()
	// reading waits until it has been in its read for a while.
	reading := func() *Task {
		for range 600 {
			time.Sleep(50 * time.Millisecond)
			found, err := reader.Tasks(Selection{ChildrenOf: []uint32{uint32(os.Getpid())}})
			if err != nil || len(found) != 1 {
				t.Fatal(len(found), err)
			}
			if number, arguments, _ := found[0].Call(); found[0].State() == Sleeping && number == unix.SYS_READ && arguments[0] == 0 && found[0].Waited() > 100*time.Millisecond {
				return found[0]
			}
		}
		t.Fatal("it is never seen in its read")
		return nil
	}
	first := reading()
	if first.Comm() != "cat" || int(first.TID) != child.Process.Pid || len(first.KernelStack()) < 3 || first.Waited() > time.Since(started) {
		t.Errorf("%s/%d has %d frames, and has waited for %v of %v", first.Comm(), first.TID, len(first.KernelStack()), first.Waited(), time.Since(started))
	}
	if !reading().StillAt(first) {
		t.Error("it has run without cause")
	}
	if _, err := input.Write([]byte("x")); err != nil || reading().StillAt(first) {
		t.Error("its wake-up is not seen", err)
	}
}
