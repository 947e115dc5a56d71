// Command bench runs ktrace and its peers in turn on the same scripts, against a
// workload of its own, and prints medians and ratios as Markdown tables.
// docs/internals/benchmark.md describes the method.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ktrace/ktrace/test/internal/private"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	ktrace := flag.String("ktrace", "bin/ktrace", "the ktrace to measure")
	peers := flag.String("peer", "", "the bpftrace binaries to compare with, separated by commas (default: the one on PATH)")
	rows := flag.String("rows", "", "run only these, separated by commas: "+strings.Join(names(), ", "))
	runs := flag.Int("runs", 0, "runs of each row (default: 3 to 15, by how long one takes)")
	flag.Parse()

	chosen, err := choose(*rows)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("tracing needs root; run make bench, which uses sudo")
	}
	if err := private.Enter(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ktrace-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b, err := newBench(dir, *ktrace, strings.Split(cmp.Or(*peers, "bpftrace"), ","))
	if err != nil {
		return err
	}

	var compared, paired, grown []result
	var failures []error
	for _, row := range chosen {
		fmt.Fprintf(os.Stderr, "measuring %s\n", row.name)
		if err := forgetPeakMemory(); err != nil {
			return err
		}
		results, err := b.measure(row, cmp.Or(max(*runs, 0), row.runs))
		switch {
		case err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", row.name, err))
		case row.grow != nil:
			grown = append(grown, results...)
		case row.pair != nil:
			paired = append(paired, results...)
		default:
			compared = append(compared, results...)
		}
	}
	fmt.Printf("\n%s\n", describeMachine())
	columns := []string{"ktrace"}
	for _, peer := range b.peers {
		columns = append(columns, peer.name)
	}
	printTable(os.Stdout, "Work", columns, compared)
	printTable(os.Stdout, "Work", []string{"ktrace", "The other"}, paired)
	printTable(os.Stdout, "Growth", []string{"10×", "1×"}, grown)
	return errors.Join(failures...)
}

func allRows() []row {
	return slices.Concat(startRows(), eventRows(), addedRows(), uprobeRows(), printRows(), programRows(), runtimeRows(), growthRows(), mergeRows(), stuckRows(), slowRows(), leaksRows())
}

func names() []string {
	var list []string
	for _, row := range allRows() {
		list = append(list, row.name)
	}
	return list
}

// choose picks rows by name. A name also picks the rows that add a dash and more to it.
func choose(list string) ([]row, error) {
	if list == "" {
		return allRows(), nil
	}
	var chosen []row
	for name := range strings.SplitSeq(list, ",") {
		matching := slices.DeleteFunc(allRows(), func(r row) bool { return !strings.HasPrefix(r.name+"-", name+"-") })
		if len(matching) == 0 {
			return nil, fmt.Errorf("there is no row %q; the rows are %s", name, strings.Join(names(), ", "))
		}
		chosen = append(chosen, matching...)
	}
	return chosen, nil
}
