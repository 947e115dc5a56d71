// Package callees searches the code for what some functions call, for a script that has callees_of in its config.
package callees

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/words"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// Search fills in an option before the script is loaded.
var Search = analysis.Tool{Wanted: func(c *object.Config) bool { return c.CalleesOf != "" }, Prepare: search}

// The first of these options is filled in, to the depth that the second gives.
const (
	calleesOption = "callees"
	levelsOption  = "levels"
)

// deepSearch is the levels of a search for which none are given.
const deepSearch = 8

// search takes the first option that callees_of names as the root. A system call there stands for its function.
// With no levels, the functions of the others are taken as they are, and only if there are none is the root searched.
func search(s *analysis.Setup) error {
	options := strings.Split(s.Config.CalleesOf, ",")
	if s.Named[calleesOption] != "" || s.Named[options[0]] == "" {
		return nil
	}
	roots := probe.Split(s.Named[options[0]], ',')
	for i, root := range roots {
		roots[i] = cmp.Or(probe.SyscallHandler(root), root)
	}
	asFunction := func(p object.Probe) bool { return p.Pattern == "kprobe:${"+options[0]+"}" }
	if slices.ContainsFunc(s.Manifest.Blocks, func(b object.Block) bool { return slices.ContainsFunc(b.Probes, asFunction) }) {
		s.Named[options[0]] = strings.Join(roots, ",")
	}
	var further []string
	for _, option := range options[1:] {
		if s.Named[option] != "" {
			further = append(further, probe.Split(s.Named[option], ',')...)
		}
	}
	levels, _ := strconv.Atoi(s.Named[levelsOption]) // a script need not have it
	if levels == 0 && len(further) > 0 {
		s.Named[calleesOption] = strings.Join(further, ",")
		return nil
	} else if levels == 0 {
		levels = deepSearch
	}
	found, err := find.CalleesOf(s.Finder, append(roots, further...), levels)
	if err != nil {
		return err
	}
	s.Named[calleesOption] = strings.Join(found.Patterns, ",")
	tellLeftOut(s, found.Indirect, "the calls through pointers in", "name their targets with --"+options[len(options)-1])
	tellLeftOut(s, found.Beyond, "the calls of", fmt.Sprintf("they lie past --levels, or past the first %d functions", find.MaxCallees))
	tellLeftOut(s, found.Avoided, "the calls of", "they cannot be probed safely, or are in another file")
	return nil
}

func tellLeftOut(s *analysis.Setup, names []string, what, why string) {
	const maxNamed = 4
	if len(names) == 0 {
		return
	}
	list := strings.Join(names, ", ")
	if len(names) > maxNamed && !s.Verbose {
		list = words.Some(names, maxNamed) + " (-v lists all)"
	}
	s.Status(render.Printable(fmt.Sprintf("Left out: %s %s; %s", what, list, why)))
}
