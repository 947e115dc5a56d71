package symbol

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/runtime/internal/symbol/internal/image"
)

// vmlinux is the running kernel's image, with its symbols' sizes and its DWARF.
type vmlinux struct {
	file  *os.File
	image *image.Image
	// start is the address of _stext before KASLR moved it.
	start uint64
}

func (k *Kernel) buildID() string {
	notes, _ := os.ReadFile(filepath.Join(k.root, "sys/kernel/notes"))
	return image.BuildID(notes)
}

// findVmlinux returns nil if none of the usual places has the running kernel.
func findVmlinux(debugDirs []string, id string) *vmlinux {
	var system unix.Utsname
	if unix.Uname(&system) != nil || len(id) < 4 {
		return nil
	}
	release := unix.ByteSliceToString(system.Release[:])
	for _, dir := range append(debugDirs, "/") {
		for _, name := range []string{
			buildIDPath(id), "boot/vmlinux-" + release, "vmlinux-" + release,
			"lib/modules/" + release + "/vmlinux", "lib/modules/" + release + "/build/vmlinux",
		} {
			if v, err := openVmlinux(filepath.Join(dir, name), id); err == nil {
				return v
			}
		}
	}
	return nil
}

func buildIDPath(id string) string { return ".build-id/" + id[:2] + "/" + id[2:] + ".debug" }

func openVmlinux(path, buildID string) (_ *vmlinux, err error) {
	v := &vmlinux{}
	if v.file, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); err != nil {
		return nil, fmt.Errorf("--vmlinux: %w", err)
	}
	if err = v.read(buildID); err != nil {
		v.file.Close()
		return nil, fmt.Errorf("cannot use %s as the kernel's image: %w", path, err)
	}
	return v, nil
}

func (v *vmlinux) read(buildID string) error {
	info, err := v.file.Stat()
	if err != nil {
		return err
	}
	if v.image, err = image.Open(v.file, info.Size()); errors.Is(err, image.ErrNotELF) {
		return fmt.Errorf("%w; the vmlinux of the kernel's debug package is needed, not a compressed vmlinuz", err)
	} else if err != nil {
		return err
	}
	if v.image.BuildID != buildID {
		return fmt.Errorf("it has build id %q, and the running kernel has %q", v.image.BuildID, buildID)
	}
	v.image.Trusted = true
	var found bool
	if v.start, found = v.image.Lookup("_stext"); !found {
		return errors.New("it has no symbols")
	}
	return nil
}

// refine adds to what kallsyms says of the code at an offset from _stext.
func (v *vmlinux) refine(d *description, offset uint64, lines bool) (err error) {
	if _, inFunction := v.image.Symbol(v.start + offset); !inFunction {
		*d = description{} // the padding after one
	} else if lines {
		d.places, err = v.image.Places(v.start + offset)
	}
	return err
}

func (v *vmlinux) close() {
	v.image.Close()
	v.file.Close()
}
