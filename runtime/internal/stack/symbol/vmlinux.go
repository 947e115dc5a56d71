package symbol

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// vmlinux is the running kernel's image, with its symbols' sizes and its DWARF.
type vmlinux struct {
	path  string
	file  *proc.File
	image *elffile.File
	// start is the address of _stext before KASLR moved it.
	start uint64
}

func (k *Kernel) buildID() string {
	notes, _ := os.ReadFile(filepath.Join(k.root, "sys/kernel/notes"))
	return elffile.BuildID(notes)
}

// findVmlinux returns nil if none of the usual places has the running kernel.
func findVmlinux(debugDirs []string, id string) *vmlinux {
	var system unix.Utsname
	if unix.Uname(&system) != nil || len(id) < 4 {
		return nil
	}
	release := unix.ByteSliceToString(system.Release[:])
	for _, dir := range slices.Concat(debugDirs, []string{elffile.SystemDebugDir, "/"}) {
		for _, name := range []string{
			elffile.BuildIDPath(id), "boot/vmlinux-" + release, "vmlinux-" + release,
			"lib/modules/" + release + "/vmlinux", "lib/modules/" + release + "/build/vmlinux",
		} {
			if v, err := openVmlinux(filepath.Join(dir, name), id); err == nil {
				return v
			}
		}
	}
	return nil
}

func openVmlinux(path, buildID string) (_ *vmlinux, err error) {
	v := &vmlinux{path: path}
	if v.file, err = proc.Open(path); err != nil {
		return nil, fmt.Errorf("--vmlinux: %w", err)
	}
	if err = v.read(buildID); err != nil {
		v.file.Close()
		return nil, fmt.Errorf("cannot use %s as the kernel's image: %w", path, err)
	}
	return v, nil
}

func (v *vmlinux) read(buildID string) (err error) {
	if v.image, err = elffile.Open(v.file.File, v.file.Size, elffile.Options{Trusted: true}); errors.Is(err, elffile.ErrNotELF) {
		return errors.New("it is no ELF file; the vmlinux of the kernel's debug package is needed, not a compressed vmlinuz")
	} else if err != nil {
		return err
	}
	if v.image.BuildID != buildID {
		return fmt.Errorf("it has build id %q, and the running kernel has %q", v.image.BuildID, buildID)
	}
	if err := v.image.IndexSymbols(); err != nil {
		return err
	}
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
