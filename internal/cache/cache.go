// Package cache keeps on disk what takes long to make, in a folder that only this user can write to.
package cache

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ktrace/ktrace/internal/trust"
)

const (
	// cacheFormat is part of every key. Raise it when equal inputs come to give other bytes.
	cacheFormat = "1"
	maxEntry    = 64 << 20
	// entrySuffix marks the files that trim may remove.
	entrySuffix = ".ktc"
	// blockSize is about what the smallest entry costs on disk.
	blockSize = 4 << 10
)

// Folder is one part of the cache.
type Folder struct {
	// Name is empty for the cache's own folder.
	Name string
	// Limit is in bytes. Past it, the entries that have gone unused for longest are removed.
	Limit int64
}

// Dir returns the folder, which it makes if need be, or the reason why it cannot be used.
func (f Folder) Dir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return MakePrivate(filepath.Join(base, "ktrace", f.Name))
}

// MakePrivate makes a folder, and returns its real path. It makes nothing below a folder that it would not trust, so that
// root leaves no files in the home of the user who ran sudo.
func MakePrivate(dir string) (string, error) {
	resolved, err := trust.Path(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	parent, err := trust.Parent(filepath.Dir(dir))
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		parent, err = MakePrivate(filepath.Dir(dir))
	}
	if err != nil {
		return "", err
	}
	dir = filepath.Join(parent, filepath.Base(dir))
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return trust.Path(dir)
}

// Get returns what produce gave for the same inputs before, or else calls it.
// A cache that cannot be used costs only time, so its errors are not passed on.
func (f Folder) Get(inputs []string, produce func() ([]byte, error)) ([]byte, error) {
	dir, err := f.Dir()
	if err != nil {
		return produce()
	}
	path := filepath.Join(dir, entryName(inputs))
	if value, err := readEntry(path); err == nil {
		return value, nil
	}
	var trimming sync.WaitGroup
	trimming.Go(func() { trim(dir, f.Limit) })
	value, err := produce()
	trimming.Wait()
	if err == nil {
		_ = writeEntry(path, value)
	}
	return value, err
}

func entryName(inputs []string) string {
	hash := sha256.New()
	for _, input := range append([]string{cacheFormat}, inputs...) {
		fmt.Fprintf(hash, "%d:%s", len(input), input)
	}
	return hex.EncodeToString(hash.Sum(nil)) + entrySuffix
}

// checksum starts an entry. It exposes one that a crash cut short, or that was renamed.
func checksum(path string, value []byte) []byte {
	hash := sha256.New()
	hash.Write([]byte(filepath.Base(path)))
	hash.Write(value)
	return hash.Sum(nil)
}

func readEntry(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := trust.File(file); err != nil {
		return nil, err
	}
	entry, err := io.ReadAll(io.LimitReader(file, maxEntry))
	if err != nil {
		return nil, err
	}
	if len(entry) < sha256.Size || !bytes.HasPrefix(entry, checksum(path, entry[sha256.Size:])) {
		return nil, errors.New("damaged cache entry")
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // for trim; a read-only cache still serves
	return entry[sha256.Size:], nil
}

// writeEntry renames a whole file into place, so runs at the same time need no lock.
func writeEntry(path string, value []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), "new-*"+entrySuffix)
	if err != nil {
		return err
	}
	_, err = file.Write(append(checksum(path, value), value...))
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// trim removes the entries that have gone unused for longest, until the rest fit in limit bytes.
func trim(dir string, limit int64) {
	files, _ := os.ReadDir(dir)
	var entries []fs.FileInfo
	for _, file := range files {
		if info, err := file.Info(); err == nil && strings.HasSuffix(file.Name(), entrySuffix) {
			entries = append(entries, info)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, entry := range entries {
		if limit -= max(entry.Size(), blockSize); limit < 0 {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // another run may have been quicker
		}
	}
}
