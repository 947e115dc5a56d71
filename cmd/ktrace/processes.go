package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/internal/system/proc"
)

// choosePIDs turns the words of -p into pids, and says which processes a name has matched.
func (f *runFlags) choosePIDs() error {
	if f.pids != nil {
		return nil
	}
	for _, word := range f.processes {
		if pid, err := strconv.Atoi(word); err == nil && pid <= 0 {
			return fmt.Errorf("there is no process %d", pid)
		} else if err == nil {
			f.pids = append(f.pids, pid)
			continue
		}
		matches, names := proc.Named(word)
		if len(matches) == 0 {
			return &diag.Message{Text: fmt.Sprintf("no process is named %q", word), Hint: diag.Suggest(word, slices.Values(names), 3)}
		}
		if f.pids = append(f.pids, matches...); len(matches) > 1 {
			f.status(fmt.Sprintf("%q is %d processes: %s", word, len(matches), strings.ReplaceAll(strings.Trim(fmt.Sprint(matches), "[]"), " ", ", ")))
		}
	}
	return nil
}
