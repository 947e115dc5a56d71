package guest

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

//go:embed fetch-kernel.sh
var fetchScript string

// bootModules is the folder, beside a kernel and in the initramfs, of the modules that init loads.
const bootModules = "boot-modules"

// fetchKernel returns the folder that fetch-kernel.sh has filled for a series.
func fetchKernel(ctx context.Context, series string) (string, error) {
	if !slices.Contains(Kernels(), series) {
		return "", fmt.Errorf("there is no guest kernel %q; there are %v", series, Kernels())
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "ktrace-kernels", series)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if output, err := exec.CommandContext(ctx, "bash", "-c", fetchScript, "fetch-kernel", series, dir).CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetching Debian's %s kernel: %w\n%s", series, err, output)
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
