package guest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/test/internal/relay"
)

const (
	modulesVariable   = "KTRACE_GUEST_MODULES"
	hostClangVariable = "KTRACE_HOST_CLANG"
	scratchMount      = "/run/scratch"
	agentName         = "guest-agent"
)

// Play acts the part inside a guest that this process's name stands for, and
// exits: init, the agent that runs the host's commands, or ktrace's clang.
// Under any other name it returns at once.
func Play() {
	var err error
	switch name := filepath.Base(os.Args[0]); {
	case name == "init" && os.Getpid() == 1:
		err = playInit()
	case name == agentName:
		err = relay.Serve(context.Background(), filepath.Join(sharedMount, toGuest))
	case name == clangLink:
		err = playClang(os.Args[1:])
	default:
		return
	}
	fmt.Fprintln(os.Stderr, os.Args[0]+":", err)
	os.Exit(1)
}

func playClang(args []string) error {
	args = append([]string{os.Getenv(hostClangVariable)}, args...)
	// The host cannot see the headers that a test has written.
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-I") }) {
		return unix.Exec(args[0], args, os.Environ())
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	if slices.Contains(args, "-dumpversion") {
		dir = scratchMount + "/empty" // the caller's folder may be any size
	}
	reply, err := OnHost(context.Background(), dir, args)
	if err == nil {
		Exit(reply)
	}
	return err
}

// Exit ends this process as the command of a reply ended.
func Exit(reply relay.Reply) {
	_, _ = os.Stdout.Write(reply.Stdout)
	_, _ = os.Stderr.Write(reply.Stderr)
	os.Exit(reply.Status)
}

func playInit() error {
	for _, step := range []func() error{loadModules, switchRoot, furnish, raiseLoopback} {
		if err := step(); err != nil {
			return err
		}
	}
	agent := &exec.Cmd{Path: "/proc/self/exe", Args: []string{agentName}, Env: []string{"PATH=/usr/bin:/bin"}, Stderr: os.Stderr}
	if err := agent.Start(); err != nil {
		return err
	}
	for { // every orphan becomes init's child
		if pid, _ := unix.Wait4(-1, nil, 0, nil); pid == agent.Process.Pid {
			return errors.New("the agent ended")
		}
	}
}

func loadModules() error {
	modules, err := filepath.Glob("/" + bootModules + "/*")
	if err != nil {
		return err
	}
	for _, module := range modules {
		image, err := os.ReadFile(module)
		if err == nil {
			err = unix.InitModule(image, "")
		}
		if err != nil {
			return fmt.Errorf("loading %s: %w", module, err)
		}
	}
	return nil
}

type mount struct{ source, target, kind, options string }

const virtio = "trans=virtio,version=9p2000.L,msize=512000"

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := errors.Join(os.MkdirAll(m.target, 0o755), unix.Mount(m.source, m.target, m.kind, 0, m.options)); err != nil {
			return fmt.Errorf("mounting %s: %w", m.target, err)
		}
	}
	return nil
}

// switchRoot makes the host's files the root, under a layer in memory that takes all changes.
func switchRoot() error {
	mounts, layers := []mount{{"host", "/host", "9p", virtio + ",cache=loose"}, {"changes", "/changes", "tmpfs", ""}}, "/host"
	if runtime.GOARCH != "amd64" {
		mounts, layers = append(mounts, mount{"userland", "/userland", "9p", virtio + ",cache=loose"}), "/userland:/host"
	}
	return errors.Join(
		mountAll(mounts...),
		os.Mkdir("/changes/upper", 0o755),
		os.Mkdir("/changes/work", 0o755),
		mountAll(mount{"root", "/new", "overlay", "lowerdir=" + layers + ",upperdir=/changes/upper,workdir=/changes/work"}),
		unix.Chdir("/new"),
		unix.Mount(".", "/", "", unix.MS_MOVE, ""),
		unix.Chroot("."),
	)
}

func furnish() error {
	err := mountAll(
		mount{"proc", "/proc", "proc", ""},
		mount{"sysfs", "/sys", "sysfs", ""},
		mount{"tracefs", "/sys/kernel/tracing", "tracefs", ""},
		mount{"debugfs", "/sys/kernel/debug", "debugfs", ""},
		mount{"cgroup", "/sys/fs/cgroup", "cgroup2", ""},
		mount{"bpf", "/sys/fs/bpf", "bpf", ""},
		mount{"dev", "/dev", "devtmpfs", ""},
		mount{"devpts", "/dev/pts", "devpts", ""},
		mount{"shm", "/dev/shm", "tmpfs", ""},
		mount{"scratch", scratchMount, "tmpfs", ""},
		mount{"shared", sharedMount, "9p", virtio},
	)
	if err != nil {
		return err
	}
	for link, target := range map[string]string{"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		if err := os.Symlink(target, "/dev/"+link); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return errors.Join(
		os.Mkdir(scratchMount+"/empty", 0o755),
		os.MkdirAll("/lib/modules", 0o755),
		unix.Mount(os.Getenv(modulesVariable), "/lib/modules", "", unix.MS_BIND, ""),
	)
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
