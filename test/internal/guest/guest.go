// Package guest boots Debian's stock kernels under QEMU, and runs commands in
// them as root. A guest has no network. It sees this machine's files, and its
// changes to them stay in its own memory.
//
// One executable, test/cmd/guest, plays every part inside: see [Play].
package guest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/ktrace/ktrace/test/internal/relay"
)

// Variable is set inside a guest, to its name.
const Variable = "KTRACE_GUEST"

// The folder that both sides can write to, and what it holds.
const (
	sharedMount = "/run/ktrace-guest"
	toGuest     = "to-guest"
	toHost      = "to-host"
	clangLink   = "clang"
)

const bootTimeout = 3 * time.Minute

// ErrStaleBreakpoint is a fault of the emulator. The kernel patches its code by way
// of a breakpoint, and now and then another emulated CPU runs that after it is gone.
// Linux 6.12 then panics, and 6.1 runs it again for ever. If a kprobe is on that
// function, 6.1 may jump to address 0 instead.
var ErrStaleBreakpoint = errors.New("the guest panicked or locked up, as it does when QEMU runs a breakpoint that the kernel has removed")

// Config describes a guest.
type Config struct {
	// Name is one of Names.
	Name string
	CPUs int
	// Helper is the path of the test/cmd/guest executable, built for the guest.
	Helper string
	// Clang is the host's compiler, to which ktrace in the guest hands its work. It may be empty.
	Clang string
	// OneThread makes the emulated CPUs take turns, which is slower, and rules out ErrStaleBreakpoint.
	OneThread bool
}

// Guest is a running virtual machine.
type Guest struct {
	dir     string
	env     []string
	alive   context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
}

// Boot starts a guest, after downloading its kernel if this is the first time.
func Boot(ctx context.Context, config Config) (_ *Guest, err error) {
	if runtime.GOARCH != "amd64" {
		return nil, errors.New("most guests run this machine's programs on an x86-64 kernel, so they need an x86-64 host")
	}
	m, err := machineNamed(config.Name)
	if err != nil {
		return nil, err
	}
	kernel, err := m.fetch(ctx)
	if err != nil {
		return nil, err
	}
	g := &Guest{}
	if g.dir, err = os.MkdirTemp("", "ktrace-guest-"); err != nil {
		return nil, err
	}
	g.alive, g.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	g.env = []string{Variable + "=" + config.Name, "PATH=" + os.Getenv("PATH"), "HOME=/root", "LANG=C.UTF-8", "TMPDIR=" + scratchMount, "XDG_CACHE_HOME=" + scratchMount + "/cache"}
	if config.Clang != "" {
		g.env = append(g.env, "KTRACE_CLANG="+filepath.Join(g.dir, clangLink), hostClangVariable+"="+config.Clang)
	}
	cross, err := m.crossTools(filepath.Join(g.dir, "cross"))
	if err := errors.Join(
		err,
		os.MkdirAll(g.shared(toGuest), 0o700),
		os.MkdirAll(g.shared(toHost), 0o700),
		os.Symlink(config.Helper, filepath.Join(g.dir, clangLink)),
		writeInitramfs(filepath.Join(g.dir, "initramfs"), config.Helper, kernel),
	); err != nil {
		return nil, err
	}
	g.workers.Go(func() { g.stop(g.emulate(config, m, kernel)) })
	g.workers.Go(func() { g.stop(relay.Serve(g.alive, g.shared(toHost), cross...)) })

	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	if _, err := g.Run(ctx, relay.Request{Args: []string{"/bin/true"}}); err != nil {
		return nil, fmt.Errorf("booting %s: %w", config.Name, err)
	}
	return g, nil
}

func (g *Guest) shared(name string) string { return filepath.Join(g.dir, "shared", name) }

// emulate runs QEMU, and says why it ended.
func (g *Guest) emulate(config Config, m machine, kernel string) error {
	const share = "local,security_model=none,multidevs=remap,"
	emulator, onLockup := "tcg", "softlockup_panic=1"
	// arm64 patches its code without breakpoints, so there a stale translation shows only as a tracepoint that does not fire.
	// Linux 6.1 meets one in most runs, and may then hang without a word.
	if config.OneThread || m.arch == "arm64" || config.Name == "6.1" {
		emulator, onLockup = "tcg,thread=single", ""
	}
	command, console := m.emulator()
	if m.arch == runtime.GOARCH {
		emulator = cmp.Or(os.Getenv("KTRACE_ACCEL"), emulator)
	} else {
		command = append(command, "-virtfs", share+"mount_tag=userland,readonly=on,path="+filepath.Join(kernel, "root"))
	}
	command = append(command, "-accel", emulator,
		"-smp", strconv.Itoa(cmp.Or(config.CPUs, 2)), "-m", "3G",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "file:"+filepath.Join(g.dir, "console"),
		"-kernel", filepath.Join(kernel, "vmlinuz"), "-initrd", filepath.Join(g.dir, "initramfs"),
		// The kernel passes settings that it does not know to init, as its environment.
		"-append", fmt.Sprintf("console=%s quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests %s %s=%q", console, onLockup, modulesVariable, filepath.Join(kernel, "lib/modules")),
		"-virtfs", share+"mount_tag=host,readonly=on,path=/",
		"-virtfs", share+"mount_tag=shared,path="+g.shared(""))
	qemu := exec.CommandContext(g.alive, command[0], command[1:]...)
	// The signal comes when the starting thread ends, so that thread is kept.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := qemu.CombinedOutput()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%w: run make setup", err)
	case err != nil:
		return fmt.Errorf("qemu: %w: %s", err, output)
	}
	return errors.New("the guest stopped")
}

// Run runs a command as root. After an error the guest is of no further use.
func (g *Guest) Run(ctx context.Context, request relay.Request) (relay.Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(g.alive, func() { cancel(context.Cause(g.alive)) })()
	request.Env = append(append([]string{}, g.env...), request.Env...)
	go g.watchForPanic(ctx, cancel)

	reply, err := relay.Call(ctx, g.shared(toGuest), request)
	if err != nil {
		console := g.console()
		if staleBreakpoint.Match(console) {
			err = ErrStaleBreakpoint
		}
		return reply, fmt.Errorf("%w; the console ends with:\n%s", err, bytes.TrimSpace(console[max(len(console)-4000, 0):]))
	}
	return reply, nil
}

// Two CPUs' reports may be mixed up, so any one part of them will do.
var staleBreakpoint = regexp.MustCompile(`int3: 0000|soft ?lockup|exc_int3|RIP: 0010:0x0\b`)

func (g *Guest) console() []byte {
	text, _ := os.ReadFile(filepath.Join(g.dir, "console"))
	return text
}

// watchForPanic is for a kernel that cannot stop its other CPU, and so never switches off.
func (g *Guest) watchForPanic(ctx context.Context, cancel context.CancelCauseFunc) {
	for !bytes.Contains(g.console(), []byte("Kernel Offset:")) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
	cancel(errors.New("the guest's kernel panicked"))
}

// Close switches the guest off.
func (g *Guest) Close() {
	g.stop(errors.New("the guest was closed"))
	g.workers.Wait()
	_ = os.RemoveAll(g.dir)
}

// OnHost runs a command on the host as if in dir, whichever side calls it.
func OnHost(ctx context.Context, dir string, args []string) (relay.Reply, error) {
	if os.Getenv(Variable) == "" {
		return relay.Run(ctx, relay.Request{Args: args, Dir: dir})
	}
	return relay.CallIn(ctx, filepath.Join(sharedMount, toHost), dir, args)
}
