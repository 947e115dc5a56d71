package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// usage is what one process cost, in ns and bytes.
type usage struct {
	wall float64
	// cpu is the process's own, and cpuWithChildren includes clang and the workload.
	cpu, cpuWithChildren float64
	// memory is the process's own peak, if it was watched, and largestMemory the highest of its family.
	memory, largestMemory float64
}

// patience ends a run that hangs. It leaves room for a machine that is ten times too busy.
const patience = 10 * time.Minute

// execute runs a command to its end.
func execute(cmd *exec.Cmd, watchMemory bool) (usage, error) {
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return usage{}, err
	}
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()

	var u usage
	pid := cmd.Process.Pid
	if watchMemory {
		u.memory = peakMemory(pid)
	}
	// The process is left unreaped for a moment, since only then can its own clock still be read.
	var waitErr error = unix.EINTR
	for errors.Is(waitErr, unix.EINTR) {
		waitErr = unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil)
	}
	u.wall = float64(time.Since(start))
	var cpu unix.Timespec
	clockErr := unix.ClockGettime(processClock(pid), &cpu)
	if err := errors.Join(cmd.Wait(), waitErr, clockErr); err != nil {
		return u, fmt.Errorf("%s: %w\n%s", cmd.Path, err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	u.cpu = float64(cpu.Nano())
	u.cpuWithChildren = float64(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime())
	if rusage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
		u.largestMemory = float64(rusage.Maxrss) * 1024
	}
	return u, nil
}

// processClock is clock_getcpuclockid(3).
func processClock(pid int) int32 { return int32(^pid<<3 | 2) }

// peakMemory follows a process's high-water mark until it exits. wait4 cannot
// give it, since that reports the largest of the process and its children.
func peakMemory(pid int) (peak float64) {
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, alive := bytes.Cut(status, []byte("VmHWM:"))
		var kib float64
		if _, err := fmt.Sscan(string(rest), &kib); !alive || err != nil {
			return peak
		}
		peak = max(peak, kib*1024)
		time.Sleep(500 * time.Microsecond)
	}
}

// forgetPeakMemory resets the benchmark's own high-water mark, which each process that it starts inherits.
func forgetPeakMemory() error {
	const resetPeak = "5"
	debug.FreeOSMemory()
	return os.WriteFile("/proc/self/clear_refs", []byte(resetPeak), 0)
}
