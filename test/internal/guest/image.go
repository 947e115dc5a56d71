package guest

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

//go:embed fetch.sh
var fetchScript string

// bootModules is the folder, beside a kernel and in the initramfs, of the modules that init loads.
const bootModules = "boot-modules"

// fetch returns the folder that fetch.sh has filled.
func (m machine) fetch(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "ktrace-kernels", m.name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	args := append([]string{"-c", fetchScript, "fetch", m.suites, m.arch, m.series, dir}, m.userland()...)
	if output, err := exec.CommandContext(ctx, "bash", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetching the guest %s from Debian: %w\n%s", m.name, err, output)
	}
	return dir, nil
}

// writeInitramfs packs init and the modules that it needs to reach the host's files.
func writeInitramfs(path, init, kernel string) error {
	modules, err := filepath.Glob(filepath.Join(kernel, bootModules, "*"))
	if err != nil {
		return err
	}
	var archive cpio
	archive.add(bootModules, unix.S_IFDIR, nil)
	for _, file := range append(modules, init) {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		name := filepath.Join(bootModules, filepath.Base(file))
		if file == init {
			name = "init"
		}
		archive.add(name, unix.S_IFREG, data)
	}
	archive.add("TRAILER!!!", 0, nil)
	return os.WriteFile(path, archive.Bytes(), 0o600)
}

// cpio is an archive in the "newc" format.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, kind int, data []byte) {
	c.WriteString("070701")
	// Inode, mode, uid, gid, links, time, size, four device numbers, the name's size and a checksum.
	for _, field := range []int{0, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
