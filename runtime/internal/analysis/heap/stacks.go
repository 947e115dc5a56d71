package heap

import (
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/frames"
)

// A stack is kept once, for as long as anything that it has made is held.
type stack struct {
	blob  string
	users int
}

// stacks is keyed by a blob without its time.
type stacks map[string]*stack

func withoutTime[T string | []byte](blob T) T { return blob[min(8, len(blob)):] }

func (all stacks) hold(blob []byte) *stack {
	s := all[string(withoutTime(blob))]
	if s == nil {
		s = &stack{blob: string(blob)}
		all[withoutTime(s.blob)] = s
	}
	s.users++
	return s
}

func (all stacks) release(s *stack) {
	if s.users--; s.users == 0 {
		delete(all, withoutTime(s.blob))
	}
}

func (s *stack) frames(names event.Names) []event.Frame {
	if s.blob == "" {
		return nil
	}
	return names.Stack(typetag.Ustack, []byte(s.blob)).Frames
}

func isIn(f event.Frame, files ...string) bool { return hasPrefix(path.Base(f.Object), files...) }

// isAllocators reports whether a mapping is one whose memory is counted as blocks, or is the loader's.
func (a *analyser) isAllocators(stack []event.Frame, size uint64) bool {
	callers := slices.DeleteFunc(slices.Clone(stack), func(f event.Frame) bool {
		return slices.Contains([]string{"mmap", "mmap64", "mremap", "syscall"}, strings.TrimLeft(strings.TrimPrefix(f.Symbol, "__GI_"), "_"))
	})
	if len(callers) == 0 {
		return false
	}
	isArena := size == 1<<20 || size == 256<<10
	switch first := callers[0]; {
	case isIn(first, "libc.so", "libc-", "ld-linux", "ld-musl", "libjemalloc", "libtcmalloc", "libmimalloc"):
		return true
	case isArena && isIn(first, "python", "libpython"):
		return a.allocators["PyObject_Malloc"] || a.run.Named["pymalloc"] != ""
	case strings.HasPrefix(first.Symbol, "runtime."), first.Symbol == "x_cgo_mmap":
		return a.allocators[goMalloc]
	}
	return slices.ContainsFunc(callers, func(f event.Frame) bool {
		return a.allocators[f.Symbol] || shapes[f.Symbol] != "" || strings.HasPrefix(f.Symbol, "sysmalloc") || strings.Contains(f.Symbol, "je_pages_map")
	})
}

// shown leaves out the frames that are the same wherever memory is asked for.
func shown(stack []event.Frame) []event.Frame {
	stack = frames.Own(stack)
	if i := slices.IndexFunc(stack, func(f event.Frame) bool {
		return strings.HasPrefix(f.Symbol, "__libc_start") || f.Symbol == "start_thread"
	}); i > 0 {
		stack = stack[:i]
	}
	for len(stack) > 1 && strings.HasPrefix(stack[len(stack)-1].Symbol, "runtime.") {
		stack = stack[:len(stack)-1]
	}
	first := slices.IndexFunc(stack, func(f event.Frame) bool {
		isLibrary := strings.Contains(f.File, "/include/c++/") || strings.Contains(f.File, "/library/alloc/")
		return !isLibrary && shapes[f.Symbol] == "" && !hasPrefix(f.Symbol, "operator new", "runtime.", "std::", "__rust_", "__rdl_", "__rustc::", "alloc::alloc::", "alloc::raw_vec::", "<alloc::alloc::Global")
	})
	stack = stack[max(first, 0):]
	if !slices.ContainsFunc(stack, func(f event.Frame) bool { return f.Language == "python" }) {
		return stack
	}
	return slices.DeleteFunc(slices.Clone(stack), func(f event.Frame) bool { return f.Language == "" && isIn(f, "python", "libpython") })
}
