// Package php holds all that user space knows of PHP: which files are
// interpreters, where their frames are found, and what those frames are called.
// stack_php.h is its other half.
package php

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

const language = "php"

type runtime struct{}

// New returns the runtime.
func New() interp.Runtime { return runtime{} }

func (runtime) Language() string { return language }

func (runtime) Suspects(file string) bool {
	name := path.Base(file)
	return strings.HasPrefix(name, "php") || strings.HasPrefix(name, "libphp") || strings.HasPrefix(name, "lsphp")
}

func (runtime) Recognize(file *elffile.File) interp.Build {
	symbols := file.Exports(evalLoop, "executor_globals", "zend_execute", "zend_flf_functions")
	if symbols[evalLoop].Name == "" || symbols["zend_execute"].Name == "" {
		return nil
	}
	b, err := describe(file, symbols)
	if err != nil {
		return build{unknown: fmt.Sprintf("%v, and ktrace knows the usual builds of PHP %s to %s", err, oldest, newest)}
	}
	return b
}

func (runtime) IsLoop(f *event.Frame) bool {
	return f.Symbol == evalLoop || strings.HasPrefix(f.Symbol, evalLoop+".")
}

func (b build) Unknown() string { return b.unknown }

func (b build) ForProbes() interp.Description { return interp.Describe(b.code, b.fileSize, b.Layout) }

// trampolines start the names of the functions that only pass a call on.
var trampolines = []string{"zend_call_function", "zend_call_known_", "zend_generator_resume", "execute_internal", "ZEND_DO_"}

func (b build) Role(f *event.Frame) interp.Role {
	inLoop := b.loop[0].Has(f.FileOffset) || b.loop[1].Has(f.FileOffset)
	switch {
	case !f.Inlined && (runtime{}.IsLoop(f) || f.Symbol == "" && inLoop):
		return interp.Loop
	case f.Symbol == "zend_execute" || slices.ContainsFunc(trampolines, func(prefix string) bool { return strings.HasPrefix(f.Symbol, prefix) }):
		return interp.Trampoline
	}
	return interp.Ordinary
}

// StandsForLoop knows the code of opcache's JIT, which is in shared memory. The VM jumps to that, and so leaves no return address.
func (build) StandsForLoop(f *event.Frame) bool {
	return strings.HasPrefix(f.Object, "/dev/zero") || strings.HasPrefix(f.Object, "/anon_hugepage")
}
