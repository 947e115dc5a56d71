package waits

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

func frameTexts(frames []event.Frame) (texts []string) {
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

func isGoRuntimes(frames []event.Frame) bool {
	return slices.ContainsFunc(frames, isGoRuntime) && !slices.ContainsFunc(frames, isProgramsOwn)
}

func isProgramsOwn(f event.Frame) bool {
	return !isGoRuntime(f) && f.Symbol != "_start" && !hasPrefix(path.Base(f.Object), "libc.so", "libc-", "libpthread", "ld-musl")
}

// briefFrames leaves out how the thread was started, and how its library came to wait. The entry's sentence has said what for.
func briefFrames(frames []event.Frame) []string {
	const most = 12
	if first := slices.IndexFunc(frames, isProgramsOwn); first >= 0 && frames[first].Marker == "" {
		for frames = frames[first:]; !isProgramsOwn(frames[len(frames)-1]); {
			frames = frames[:len(frames)-1]
		}
	}
	texts := frameTexts(frames)
	if len(texts) > most+1 {
		return append(texts[:most], fmt.Sprintf("and %d more frames, which --view full shows", len(texts)-most))
	}
	return texts
}
