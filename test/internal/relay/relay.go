// Package relay runs commands on the other side of a shared folder. The host
// uses it to run tests in a guest, and the guest to run compilers on the host,
// where they are some twenty times faster. A request and its reply are files,
// so the guest needs no network.
package relay

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

const (
	requestSuffix = ".request"
	replySuffix   = ".reply"
	pollInterval  = 10 * time.Millisecond
)

// Request is a command to run.
type Request struct {
	Args []string
	// Env adds to the server's environment.
	Env []string
	Dir string
	// Files, unless it is empty, is what the client has in Dir. The command
	// then runs in a copy, and the reply holds the files that it changed.
	Files map[string]File
}

// Reply is what a command did.
type Reply struct {
	Stdout, Stderr []byte
	Status         int
	Files          map[string]File
}

// Call sends a request to the server of mailbox, and waits for the reply.
func Call(ctx context.Context, mailbox string, request Request) (Reply, error) {
	var reply Reply
	name := filepath.Join(mailbox, fmt.Sprint(time.Now().UnixNano(), "-", os.Getpid()))
	if err := post(name+requestSuffix, request); err != nil {
		return reply, err
	}
	for {
		if err := collect(name+replySuffix, &reply); !errors.Is(err, fs.ErrNotExist) {
			return reply, err
		}
		if err := pause(ctx); err != nil {
			return reply, err
		}
	}
}

// Serve runs the requests in mailbox, one at a time, until ctx ends. It makes no
// system call while a command runs, so a system-wide trace does not see it. A wrapper goes before each command.
func Serve(ctx context.Context, mailbox string, wrapper ...string) error {
	for pause(ctx) == nil {
		paths, err := filepath.Glob(filepath.Join(mailbox, "*"+requestSuffix))
		if err != nil {
			return err
		}
		for _, path := range paths {
			var request Request
			if err := collect(path, &request); err != nil {
				return err
			}
			request.Args = slices.Concat(wrapper, request.Args)
			reply, err := Run(ctx, request)
			if err != nil {
				reply = Reply{Stderr: fmt.Appendln(nil, err), Status: 127}
			}
			if err := post(path[:len(path)-len(requestSuffix)]+replySuffix, reply); err != nil {
				return err
			}
		}
	}
	return nil
}

// Run carries out a request on this side.
func Run(ctx context.Context, request Request) (Reply, error) {
	if len(request.Files) > 0 {
		return runInCopy(ctx, request)
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, request.Args[0], request.Args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = request.Dir, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), request.Env...)
	cmd.WaitDelay = time.Second // a process left in the background may hold the pipes
	if err := cmd.Run(); cmd.ProcessState == nil {
		return Reply{}, err
	}
	return Reply{Stdout: stdout.Bytes(), Stderr: stderr.Bytes(), Status: cmd.ProcessState.ExitCode()}, nil
}

func post[T Request | Reply](path string, message T) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(message); err != nil {
		return err
	}
	if err := os.WriteFile(path+".part", encoded.Bytes(), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".part", path)
}

func collect[T Request | Reply](path string, message *T) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return errors.Join(gob.NewDecoder(bytes.NewReader(encoded)).Decode(message), os.Remove(path))
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pollInterval):
		return nil
	}
}
