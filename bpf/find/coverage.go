package find

import (
	"fmt"
	"slices"
	"strings"
)

// coverage tallies the ways in which a pattern's sites fail to see each call once.
type coverage struct {
	isWildcard bool
	// inlined counts the instances that are probed, and the others those that are not, by why.
	inlined, returnless, wildcard, unplaced int
	// parts names the rests of functions whose starts may be inlined without a trace.
	parts []string
	// These name functions that jump to their own start, that may leave by a tail call that is not followed, and that never return.
	looping, leaking, endless []string
	// refused says why some of the places that a name or a line stands for can have no probe.
	refused []string
	// merged names other functions that have the very same code.
	merged []string
	// tangled names functions in which a line starts at several places that may not exclude each other.
	tangled []string
	// inImageOnly is set if modules may have more of what was found in the kernel's image.
	inImageOnly bool
	// unreadable says why the debug information is of no use, if there is some.
	unreadable error
}

func counted(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

func some(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func (c *coverage) notes() (notes []string) {
	for _, note := range []struct {
		count int
		text  string
	}{
		{c.returnless, "it leaves out " + counted(c.returnless, "inlined call") + ", where there is no return to probe"},
		{c.wildcard, "it leaves out " + counted(c.wildcard, "inlined call") + ", which only a function's own name covers"},
		{c.unplaced, "it leaves out " + counted(c.unplaced, "inlined call") + " with no instruction that can have a probe and runs once for each call"},
		{len(c.parts), "it misses the calls that go straight to " + some(c.parts) + ", which only debug information can place"},
		{c.inlined, "it covers " + counted(c.inlined, "inlined call") + ", where the optimiser may have merged, moved or repeated calls"},
		{len(c.merged), "the calls of " + some(c.merged) + " fire it too, since that is the same code"},
		{len(c.looping), "the code of " + some(c.looping) + " jumps back to its first instruction, so one call can fire it many times"},
		{len(c.leaking), "some calls of " + some(c.leaking) + " may end in code that ktrace cannot follow, as after a tail call through a pointer; the summary counts the returns that it does not see"},
		{len(c.refused), "it leaves out " + counted(len(c.refused), "place") + ": " + some(c.refused)},
		{len(c.tangled), "the line starts at several places in " + some(slices.Compact(slices.Clone(c.tangled))) + ", so a pass through it may fire twice, or not at all"},
		{len(c.endless), "there is no return in " + some(c.endless)},
	} {
		if note.count > 0 {
			notes = append(notes, note.text)
		}
	}
	if c.inImageOnly {
		notes = append(notes, "it leaves out any copies in modules, which a probe that names the module covers")
	}
	if c.unreadable != nil {
		notes = append(notes, "it has no types and misses any inlined calls: "+c.unreadable.Error())
	}
	return notes
}
