// Package frames picks the frames of a stack that a report shows.
package frames

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// Texts leaves out the glue between interpreted frames.
func Texts(frames []event.Frame) (texts []string) {
	for i := range frames {
		if !frames[i].Glue {
			texts = append(texts, render.FrameText(&frames[i]))
		}
	}
	return texts
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func isGoRuntime(f event.Frame) bool {
	return hasPrefix(f.Symbol, "runtime.", "internal/runtime/", "internal/sync.")
}

func isJVMs(f event.Frame) bool { return hasPrefix(path.Base(f.Object), "libjvm.so", "libjli.so") }

// The runtimes that have threads of their own.
const GoRuntime, JVM = "Go's runtime", "the JVM"

// RuntimeOf returns the runtime that has all the frames of a stack, or "".
func RuntimeOf(frames []event.Frame) string {
	switch {
	case slices.ContainsFunc(frames, isProgramsOwn):
		return ""
	case slices.ContainsFunc(frames, isGoRuntime):
		return GoRuntime
	case slices.ContainsFunc(frames, isJVMs):
		return JVM
	}
	return ""
}

func isProgramsOwn(f event.Frame) bool {
	return !isGoRuntime(f) && !isJVMs(f) && f.Symbol != "_start" && !hasPrefix(path.Base(f.Object), "libc.so", "libc-", "libpthread", "ld-musl")
}

// Own leaves out how the thread was started, and how its library came to wait.
func Own(frames []event.Frame) []event.Frame {
	if first := slices.IndexFunc(frames, isProgramsOwn); first >= 0 && frames[first].Marker == "" {
		for frames = frames[first:]; !isProgramsOwn(frames[len(frames)-1]); {
			frames = frames[:len(frames)-1]
		}
	}
	return frames
}

// Brief is the first of the program's own frames, as text.
func Brief(frames []event.Frame) []string {
	const most = 12
	texts := Texts(Own(frames))
	if len(texts) > most+1 {
		return append(texts[:most], fmt.Sprintf("and %d more frames, which --view full shows", len(texts)-most))
	}
	return texts
}

// Has reports whether a frame's name has one of some words in it.
func Has(frames []event.Frame, words ...string) bool {
	return slices.ContainsFunc(frames, func(frame event.Frame) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(frame.Symbol, word) })
	})
}
