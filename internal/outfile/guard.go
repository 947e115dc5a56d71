package outfile

import (
	"bytes"
	"debug/elf"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Content is what a file is to hold.
type Content int

// The contents. Each of the later ones is replaced only by its like.
const (
	Other Content = iota
	Recording
	Script
)

// RecordingMagic starts every recording. As in PNG, its odd bytes show up a transfer in text mode.
const RecordingMagic = "\x89KTR\r\n\x1a\n"

// Check refuses a path that has what cannot be made again: standard input, one of some other inputs, a script, a program or a recording.
func Check(path string, content Content, inputs ...string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil //nolint:nilerr // there is nothing to lose
	}
	refuse := func(what string) error {
		return fmt.Errorf("%s is %s, and would be overwritten: choose another file", path, what)
	}
	for _, input := range append(inputs, descriptorPath(0)) {
		if other, err := os.Stat(input); err == nil && os.SameFile(info, other) && content != Script {
			return refuse("an input of this run")
		}
	}
	start := make([]byte, len(RecordingMagic))
	if file, err := os.Open(path); err == nil {
		_, _ = file.Read(start) // a shorter file is none of those below
		file.Close()
	}
	switch extension := filepath.Ext(path); {
	case string(start) == RecordingMagic && content != Recording:
		return refuse("a recording")
	case bytes.HasPrefix(start, []byte(elf.ELFMAG)):
		return refuse("a program")
	case content != Script && (extension == ".kt" || extension == ".bt" || bytes.HasPrefix(start, []byte("#!/"))):
		return refuse("a script")
	}
	return nil
}

// A Claim keeps other runs of ktrace from writing to a name. It is a lock on one byte of the folder, so it holds
// while the file is missing or is being replaced, and goes with its process.
type Claim struct{ folder *os.File }

// ClaimName fails if another run has the name. Where a folder takes no locks it returns nil.
func ClaimName(path string) (*Claim, error) {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, nil //nolint:nilerr,nilnil // see above
	}
	shared := unix.Flock_t{Type: unix.F_RDLCK, Start: int64(crc32.ChecksumIEEE([]byte(filepath.Base(path)))), Len: 1}
	other := shared
	other.Type = unix.F_WRLCK
	if unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &shared) == nil && unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, &other) == nil && other.Type != unix.F_UNLCK {
		folder.Close()
		return nil, fmt.Errorf("%s is in use by another output of ktrace: choose another file", path)
	}
	return &Claim{folder}, nil
}

// Close gives the name up.
func (c *Claim) Close() error {
	if c == nil {
		return nil
	}
	return c.folder.Close()
}
