package cc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cilium/ebpf/cmd/bpf2go/gen"

	"github.com/ktrace/ktrace/internal/trust"
)

// SourceName is the file that a [Message] names unless a #line directive gives another.
const SourceName = "ktrace.c"

// The other files of a work folder.
const (
	outputName   = "output"
	messagesName = "messages"
	wrapperName  = "quiet.sh"
	pidName      = "pid"
)

// gen.Compile hands the compiler our own standard error, and cannot be interrupted. So a shell redirects the one, and notes its pid for the other.
const wrapper = `echo $$ >` + pidName + `; exec "$@" 2>` + messagesName + "\n"

// messageFlags make each error one line that parseMessages can read.
var messageFlags = []string{
	"-Wno-everything", "-ferror-limit=10", "-fno-color-diagnostics", "-fno-caret-diagnostics", "-fno-crash-diagnostics",
}

// compileBPF runs the compiler through bpf2go.
func (c *clang) compileBPF(ctx context.Context, source string, flags []string) ([]byte, error) {
	target, _, err := gen.FindTarget("bpfel")
	if err != nil {
		return nil, err
	}
	return c.inWorkDir(ctx, source, func(dir string) error {
		if err := os.WriteFile(filepath.Join(dir, wrapperName), []byte(wrapper), 0o600); err != nil {
			return err
		}
		done := make(chan error, 1)
		go func() {
			done <- gen.Compile(gen.CompileArgs{
				CC:               "/bin/sh",
				Flags:            slices.Concat([]string{wrapperName, c.path}, messageFlags, flags),
				Workdir:          dir,
				Source:           filepath.Join(dir, SourceName),
				Dest:             filepath.Join(dir, outputName),
				Target:           target,
				DisableStripping: true,
			})
		}()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			stopCompiler(dir, done)
			return ctx.Err()
		}
	})
}

// stopCompiler returns once the compiler has ended, and so writes no more to its folder.
func stopCompiler(dir string, done <-chan error) {
	for {
		select {
		case <-done:
			return
		case <-time.After(time.Millisecond):
		}
		text, _ := os.ReadFile(filepath.Join(dir, pidName)) // the shell may not have started yet
		digits, isWhole := strings.CutSuffix(string(text), "\n")
		if pid, err := strconv.Atoi(digits); err == nil && isWhole {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
			<-done
			return
		}
	}
}

// compileHost runs the compiler for this machine, which bpf2go cannot do.
func (c *clang) compileHost(ctx context.Context, source string, flags []string) ([]byte, error) {
	return c.inWorkDir(ctx, source, func(dir string) error {
		messages, err := os.Create(filepath.Join(dir, messagesName))
		if err != nil {
			return err
		}
		defer messages.Close()
		cmd := exec.CommandContext(ctx, c.path, slices.Concat(messageFlags, flags, []string{SourceName, "-o", outputName})...)
		cmd.Dir, cmd.Stderr = dir, messages
		return cmd.Run()
	})
}

// inWorkDir puts the source in a private folder, and returns the output that run leaves there.
func (c *clang) inWorkDir(ctx context.Context, source string, run func(dir string) error) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	dir, err := makeWorkDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, SourceName), []byte(source), 0o600); err != nil {
		return nil, fmt.Errorf("cannot write the generated C: %w; free some space, or set TMPDIR", err)
	}
	if err := run(dir); err != nil {
		return nil, c.explain(ctx, dir, err)
	}
	output, err := os.ReadFile(filepath.Join(dir, outputName))
	if err != nil {
		return nil, fmt.Errorf("%w: %s wrote no output; %s", ErrNoClang, c.path, clangRemedy)
	}
	return output, nil
}

func makeWorkDir() (string, error) {
	var refusals []error
	for _, candidate := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		dir, err := trust.Parent(candidate)
		if err == nil {
			if dir, err = os.MkdirTemp(dir, "ktrace-"); err == nil {
				return dir, nil
			}
		}
		refusals = append(refusals, err)
	}
	return "", fmt.Errorf("no safe folder to compile in: %w; set TMPDIR to a folder that only you can write to", refusals[0])
}

// explain turns a failed run into an error that does not repeat the compiler's whole output.
func (c *clang) explain(ctx context.Context, dir string, failure error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if c.version == 0 {
		if c.version = c.askVersion(ctx); c.version < oldestClang {
			return c.tooOld()
		}
	}
	output, err := os.ReadFile(filepath.Join(dir, messagesName))
	if messages := parseMessages(string(output), dir); len(messages) > 0 {
		return &Error{Messages: messages}
	}
	if line := firstLine(string(output)); err == nil && line != "" {
		failure = errors.New(line)
	}
	if strings.Contains(strings.ToLower(failure.Error()), syscall.EMFILE.Error()) {
		return fmt.Errorf("%s failed: %w", c.path, syscall.EMFILE)
	}
	return fmt.Errorf("%s failed: %w; try another compiler with %s", c.path, failure, clangVariable)
}
