// Package tools is the table of the tools that have Go code.
package tools

import (
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/internal/analysis"
	"github.com/ktrace/ktrace/runtime/internal/analysis/callees"
	"github.com/ktrace/ktrace/runtime/internal/analysis/exits"
	"github.com/ktrace/ktrace/runtime/internal/analysis/heap"
	"github.com/ktrace/ktrace/runtime/internal/analysis/waits"
	"github.com/ktrace/ktrace/runtime/internal/analysis/wakeups"
)

var table = []analysis.Tool{
	callees.Search,
	exits.Tool,
	heap.Leaks,
	waits.Blocked,
	waits.Stuck,
	wakeups.Slow,
}

// Named returns the tool that has a name.
func Named(name string) (analysis.Tool, bool) {
	i := slices.IndexFunc(table, func(t analysis.Tool) bool { return t.Name == name })
	if i < 0 || name == "" {
		return analysis.Tool{}, false
	}
	return table[i], true
}

// For returns those that a script's config asks for.
func For(config *object.Config) (wanted []analysis.Tool, err error) {
	if _, known := Named(config.Tool); !known && config.Tool != "" {
		return nil, fmt.Errorf("the config variable tool is %q, and no built-in tool of that name has code of its own", config.Tool)
	}
	for _, tool := range table {
		if tool.Name != "" && tool.Name == config.Tool || tool.Wanted != nil && tool.Wanted(config) {
			wanted = append(wanted, tool)
		}
	}
	return wanted, nil
}
