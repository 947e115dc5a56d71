// Package gogen writes Go source for a compiled script: bpf2go's file, which
// embeds the object, and a typed API over runtime/typed.
package gogen

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf/cmd/bpf2go/gen"

	"github.com/ktrace/ktrace/lang"
)

// Files holds generated files by name. Nothing is written until all are made.
type Files map[string][]byte

// Write writes the files into dir, which it makes if need be.
func (f Files) Write(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for name, content := range f {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o666); err != nil {
			return err
		}
	}
	return nil
}

const (
	target       = "bpfel"
	objectSuffix = "_" + target + ".o"
	goSuffix     = "_" + target + ".go"
)

// AddObject adds what bpf2go makes of a script's C: stem_bpfel.o and stem_bpfel.go.
func (f Files) AddObject(pkg, stem string, compiled *lang.Result) error {
	_, architectures, err := gen.FindTarget(target)
	if err != nil {
		return err
	}
	var source bytes.Buffer
	err = gen.Generate(gen.GenerateArgs{
		Package:     pkg,
		Stem:        stem,
		Constraints: architectures.Constraint(),
		Programs:    slices.Collect(maps.Keys(compiled.Object.Spec.Programs)),
		ObjectFile:  stem + objectSuffix,
		Output:      &source,
	})
	if err != nil {
		return fmt.Errorf("bpf2go: %w", err)
	}
	source.WriteString(stamp(compiled.C, compiled.Object.ELF))
	f[stem+objectSuffix], f[stem+goSuffix] = compiled.Object.ELF, source.Bytes()
	return nil
}

// BytesVariable returns the name under which bpf2go embeds an object.
func BytesVariable(stem string) string { return "_" + strings.ToUpper(stem[:1]) + stem[1:] + "Bytes" }

// stamp ties an object to the C that it was made from, whichever clang made it.
func stamp(c string, object []byte) string {
	return fmt.Sprintf("\n// SHA-256 of the generated C, then the object: %x\n", sha256.Sum256(append([]byte(c), object...)))
}

// IsFresh reports whether the object that AddObject left in dir was made from this C.
func IsFresh(dir, stem, c string) (bool, error) {
	object, err := os.ReadFile(filepath.Join(dir, stem+objectSuffix))
	if err != nil {
		return false, err
	}
	source, err := os.ReadFile(filepath.Join(dir, stem+goSuffix))
	return bytes.HasSuffix(source, []byte(stamp(c, object))), err
}
