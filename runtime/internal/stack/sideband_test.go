package stack

import (
	"os"
	"os/exec"
	"testing"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// Notices still come after a Reopen, so the code of a process that is gone is known.
func TestKernelReopen(t *testing.T) {
	needRoot(t)
	resolver := must(Open(Options{Use: object.UsesUserAddresses, PID: os.Getpid()}))(t)
	defer resolver.Close()
	check(t, resolver.Reopen())
	command := exec.Command("true")
	check(t, command.Run())
	resolver.Poll()
	if memory := resolver.processes.Memory(uint32(command.Process.Pid), proc.Now(), 1); memory.MayBeCode(1) {
		t.Error("nothing is known of the process's memory")
	}
}
