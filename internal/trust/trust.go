// Package trust decides whether a file or folder is beyond the reach of other
// users. ktrace usually runs as root and turns what it reads into kernel code,
// so it reads nothing that someone else could have written or swapped.
package trust

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// Path returns path with its links resolved, if only this user and root can
// change it or any folder above it. Use the result in place of path.
func Path(path string) (string, error) { return check(path, false, os.Geteuid()) }

// Source is like Path for what a script imports. It also accepts the files of
// the user who ran sudo, who chose the script.
func Source(path string) (string, error) {
	user, err := strconv.Atoi(os.Getenv("SUDO_UID"))
	if err != nil || os.Geteuid() != 0 {
		return Path(path)
	}
	return check(path, false, user)
}

// Parent is like Path for a folder in which the caller will make a private
// one. It also accepts a sticky folder, such as /tmp.
func Parent(path string) (string, error) { return check(path, true, os.Geteuid()) }

func check(path string, sticky bool, user int) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	if err != nil {
		return "", err
	}
	for at := resolved; ; at, sticky = filepath.Dir(at), true {
		info, err := os.Lstat(at)
		if err != nil {
			return "", err
		}
		if err := private(at, info, sticky, user); err != nil {
			return "", err
		}
		if at == "/" {
			return resolved, nil
		}
	}
}

// File checks that only this user and root can change an open file.
func File(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return private(file.Name(), info, false, os.Geteuid())
}

func private(name string, info fs.FileInfo, sticky bool, user int) error {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 && int(stat.Uid) != user {
		return fmt.Errorf("%s belongs to another user (uid %d)", name, stat.Uid)
	}
	// In a sticky folder others can add names, but cannot replace ours.
	if sticky && info.IsDir() && info.Mode()&fs.ModeSticky != 0 {
		return nil
	}
	if info.Mode()&0o022 != 0 {
		return fmt.Errorf("other users can write to %s (mode %04o)", name, info.Mode().Perm())
	}
	return nil
}
