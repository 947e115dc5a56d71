package symbol

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/kernelfile"
)

// vmlinux is the running kernel's image, with its symbols' sizes and its DWARF.
type vmlinux struct {
	path  string
	image *kernelfile.File
	// start is the address of _stext before KASLR moved it.
	start uint64
}

func (k *Kernel) buildID() string {
	notes, _ := os.ReadFile(filepath.Join(k.root, "sys/kernel/notes"))
	return elffile.BuildID(notes)
}

// findVmlinux returns nil if none of the usual places has the running kernel.
func findVmlinux(debugDirs []string, id string) *vmlinux {
	for _, path := range kernelfile.ImagePaths(debugDirs, id) {
		if v, err := openVmlinux(path, id); err == nil {
			return v
		}
	}
	return nil
}

func openVmlinux(path, buildID string) (*vmlinux, error) {
	image, err := kernelfile.OpenImage(path, buildID)
	if err != nil {
		return nil, err
	}
	start, found := image.Lookup("_stext")
	if err = image.IndexSymbols(); err == nil && !found {
		err = errors.New("it has no symbols")
	}
	if err != nil {
		image.Close()
		return nil, fmt.Errorf("cannot use %s as the kernel's image: %w", path, err)
	}
	return &vmlinux{path, image, start}, nil
}

// refine adds to what kallsyms says of the code at an offset from _stext.
func (v *vmlinux) refine(d *description, offset uint64, lines bool) (err error) {
	if function, inFunction := v.image.Symbol(v.start + offset); !inFunction {
		*d = description{} // the padding after one
	} else if lines {
		d.places, err = v.image.Places(max(v.start+offset, function.Start+v.image.Padding(function.Start)))
	}
	return err
}

func (v *vmlinux) close() { v.image.Close() }
