package relay

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
)

// largestInput keeps executables that were built earlier out of a request.
const largestInput = 1 << 20

// File is a regular file's content and permissions.
type File struct {
	Data []byte
	Mode fs.FileMode
}

// CallIn runs a command as if in dir, a folder that the server cannot see:
// its small files go along, and those that the command changes come back.
func CallIn(ctx context.Context, mailbox, dir string, args []string) (Reply, error) {
	files, err := readTree(dir, largestInput)
	if err != nil {
		return Reply{}, err
	}
	files[".relayed"] = File{Mode: 0o600} // an empty folder needs a copy too
	reply, err := Call(ctx, mailbox, Request{Args: args, Dir: dir, Files: files})
	if err != nil {
		return reply, err
	}
	return reply, writeTree(dir, reply.Files)
}

func runInCopy(ctx context.Context, request Request) (Reply, error) {
	dir, err := os.MkdirTemp("", "ktrace-relay-")
	if err != nil {
		return Reply{}, err
	}
	defer os.RemoveAll(dir)
	if err := writeTree(dir, request.Files); err != nil {
		return Reply{}, err
	}
	local := Request{Dir: dir, Env: request.Env}
	for _, arg := range request.Args {
		local.Args = append(local.Args, strings.ReplaceAll(arg, request.Dir, dir))
	}
	reply, err := Run(ctx, local)
	if err != nil {
		return reply, err
	}
	reply.Stderr = bytes.ReplaceAll(reply.Stderr, []byte(dir), []byte(request.Dir))
	reply.Files, err = readTree(dir, math.MaxInt64)
	maps.DeleteFunc(reply.Files, func(name string, file File) bool {
		sent, ok := request.Files[name]
		return ok && bytes.Equal(sent.Data, file.Data)
	})
	return reply, err
}

func readTree(dir string, largest int64) (map[string]File, error) {
	files := map[string]File{}
	return files, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Size() > largest {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = File{Data: data, Mode: info.Mode().Perm()}
		return err
	})
}

func writeTree(dir string, files map[string]File) error {
	for name, file := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		_ = os.Remove(path) // as a linker does: the old file may be running
		if err := os.WriteFile(path, file.Data, file.Mode); err != nil {
			return err
		}
	}
	return nil
}
