// Package v8 holds all that user space knows of V8, as Node builds it: which files have it, where
// its objects keep what, and what its frames are called. stack_v8.h is its other half.
//
// A probe decodes nothing. It stores which code a frame is in and how far, and sends that code's tables
// at first sight. They lead to a function, to those inlined into it, and to a position in a script.
package v8

import (
	"fmt"
	"path"
	"strings"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/stack/interp"
)

const language = "javascript"

type runtime struct{}

// New returns the runtime.
func New() interp.Runtime { return runtime{} }

func (runtime) Language() string { return language }

func (runtime) Suspects(file string) bool {
	name := path.Base(file)
	return strings.TrimRight(name, "0123456789-") == "node" || name == "nodejs" || strings.HasPrefix(name, "libnode.so")
}

func (runtime) Recognize(file *elffile.File) interp.Build {
	symbols := exports{file, file.Exports(postmortemPrefix, versionPrefix, sizesSymbol)}
	if _, has := symbols.number(majorSymbol); !has {
		return nil
	}
	b, err := describe(symbols)
	if err != nil {
		return build{unknown: fmt.Sprintf("%v, and ktrace knows the usual builds of Node 20, 22 and 24", err)}
	}
	return b
}

func (runtime) IsLoop(f *event.Frame) bool { return strings.HasPrefix(f.Symbol, "Builtins_") }

func (b build) Unknown() string { return b.unknown }

func (b build) ForProbes() interp.Description { return interp.Describe(b.code, b.fileSize, b.Layout) }
