package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// deepSearch is the levels of a search for which none are given.
const deepSearch = 8

// findCallees fills in the option that the config variable callees_of asks for.
//
// The first option that it names is the root. A system call there stands for its function.
// With no levels, the functions of the others are taken as they are, and only if there are none is the root searched.
func (s *settings) findCallees() error {
	options := strings.Split(s.config.CalleesOf, ",")
	if s.config.CalleesOf == "" || s.Named[object.CalleesOption] != "" || s.Named[options[0]] == "" {
		return nil
	}
	roots := probe.Split(s.Named[options[0]], ',')
	for i, root := range roots {
		roots[i] = cmp.Or(probe.SyscallHandler(root), root)
	}
	asFunction := func(p object.Probe) bool { return p.Pattern == "kprobe:${"+options[0]+"}" }
	if slices.ContainsFunc(s.manifest.Blocks, func(b object.Block) bool { return slices.ContainsFunc(b.Probes, asFunction) }) {
		s.Named[options[0]] = strings.Join(roots, ",")
	}
	var further []string
	for _, option := range options[1:] {
		if s.Named[option] != "" {
			further = append(further, probe.Split(s.Named[option], ',')...)
		}
	}
	levels, _ := strconv.Atoi(s.Named[object.LevelsOption]) // a script need not have it
	if levels == 0 && len(further) > 0 {
		s.Named[object.CalleesOption] = strings.Join(further, ",")
		return nil
	} else if levels == 0 {
		levels = deepSearch
	}
	found, err := find.CalleesOf(s.Finder, append(roots, further...), levels)
	if err != nil {
		return err
	}
	s.Named[object.CalleesOption] = strings.Join(found.Patterns, ",")
	s.tellLeftOut(found.Indirect, "the calls through pointers in", "name their targets with --"+options[len(options)-1])
	s.tellLeftOut(found.Beyond, "the calls of", fmt.Sprintf("they lie past --levels, or past the first %d functions", find.MaxCallees))
	s.tellLeftOut(found.Avoided, "the calls of", "they cannot be probed safely, or are in another file")
	return nil
}

func (s *settings) tellLeftOut(names []string, what, why string) {
	const maxNamed = 4
	if len(names) == 0 || s.Status == nil {
		return
	}
	list := strings.Join(names, ", ")
	if len(names) > maxNamed && s.Log == nil {
		list = fmt.Sprintf("%s and %d more (-v lists all)", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	s.Status(render.Printable(fmt.Sprintf("Left out: %s %s; %s", what, list, why)))
}
