package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/recording"
)

const recordingExtension = ".ktr"

// fleetHost stands in a header for several machines.
func fleetHost(nodes int) recording.Host {
	if nodes == 1 {
		return recording.Host{Name: "1 node"}
	}
	return recording.Host{Name: fmt.Sprintf("%d nodes", nodes)}
}

// replayFleet prints several recordings as one.
func (f *reportFlags) replayFleet(cmd *cobra.Command, paths []string) error {
	if f.header {
		return errors.New("--header describes one recording")
	}
	nodes, hosts := make([]recording.Node, len(paths)), map[string]int{}
	var opened []os.FileInfo
	for i, path := range paths {
		file, err := f.open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			for j, earlier := range opened {
				if os.SameFile(earlier, info) {
					return fmt.Errorf("%s and %s are one file, which would count twice", paths[j], path)
				}
			}
			opened = append(opened, info)
		}
		if nodes[i].Reader, err = recording.NewReader(file); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		nodes[i].Name = nodes[i].Reader.Header().Host.Name
		hosts[nodes[i].Name]++
	}
	header := nodes[0].Reader.Header()
	for i, node := range nodes {
		if hosts[node.Name] > 1 || node.Name == "" {
			nodes[i].Name = filepath.Clean(paths[i])
		}
		if started := node.Reader.Header().Started; started.Before(header.Started) {
			header.Started = started
		}
	}
	header.Host = fleetHost(len(nodes))
	// The heap of a large merge is mostly buffers and names without pointers, so collecting it more often costs little.
	const largeMerge = 100
	if len(nodes) >= largeMerge && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	var fleet recording.Fleet
	return f.replay(cmd, header, fleet.Names(), func(sink event.Sink, filter recording.Filter) error { return fleet.Replay(sink, nodes, filter) })
}

// recordingSink is a recording of events that another process has traced.
type recordingSink struct {
	event.Sink
	file *recording.File
}

func newRecordingSink(path string, header recording.Header, options output.Options) (event.Sink, error) {
	if options.Merge {
		return nil, errors.New("a recording keeps the nodes apart: give --merge to the report of it")
	}
	file, err := recording.Create(path)
	if err != nil {
		return nil, err
	}
	writer, err := recording.NewWriter(file, header, options.Names)
	if err = cmp.Or(err, file.Keep()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return recordingSink{output.NewStatus(writer, options), file}, nil
}

func (s recordingSink) Close() error { return errors.Join(s.Sink.Close(), s.file.Close()) }
