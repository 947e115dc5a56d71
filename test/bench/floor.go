package main

import (
	"errors"
	"fmt"
	"os/exec"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/perf"
	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/probe"
)

// A counter readies what one of floor.c's programs needs. Its result says how many calls the program has seen.
type counter func(*ebpf.Collection) (total func() uint64, err error)

// countByHand runs the workload under one of the programs that count in a map.
func (b *bench) countByHand(name string) (outcome, error) {
	return b.runFloor(name, steadyWrites, func(loaded *ebpf.Collection) (func() uint64, error) {
		return func() (total uint64) {
			var key []byte
			var counts []uint64
			for entries := loaded.Maps[name+"_map"].Iterate(); entries.Next(&key, &counts); {
				for _, count := range counts {
					total += count
				}
			}
			return total
		}, nil
	})
}

// sendByHand runs the workload under the program that sends printf's record. The reader only counts, and is seldom woken.
func (b *bench) sendByHand(l load) (outcome, error) {
	const ringSize = 8 << 20
	return b.runFloor("send", l, func(loaded *ebpf.Collection) (func() uint64, error) {
		reader, err := perf.NewReaderWithOptions(loaded.Maps["rings"], ringSize, perf.ReaderOptions{Watermark: ringSize / 8})
		if err != nil {
			return nil, err
		}
		received := make(chan uint64)
		go func() {
			defer reader.Close()
			var total uint64
			for record := new(perf.Record); reader.ReadInto(record) == nil; {
				if record.LostSamples == 0 {
					total++
				}
			}
			received <- total
		}()
		return func() uint64 {
			_ = reader.Flush() // the total shows if it has failed
			return <-received
		}, nil
	})
}

func (b *bench) runFloor(name string, l load, count counter) (o outcome, err error) {
	// The shell holds the workload back until its pid is in the program.
	workload := exec.Command("sh", append([]string{"-c", `read -r _; exec "$@"`, "sh"}, b.workloadArgs(l)...)...)
	gate, err := workload.StdinPipe()
	if err == nil {
		err = workload.Start()
	}
	if err != nil {
		return o, err
	}
	finish := func(err error) error { return errors.Join(err, gate.Close(), workload.Wait()) }
	loaded, err := loadFloor(b.file("floor.o"), workload.Process.Pid)
	if err != nil {
		return o, finish(err)
	}
	defer loaded.Close()
	attached, err := link.AttachTracing(link.TracingOptions{Program: loaded.Programs[name]})
	if err != nil {
		return o, finish(err)
	}
	defer attached.Close()
	total, err := count(loaded)
	if err != nil {
		return o, finish(err)
	}
	err = errors.Join(finish(nil), b.takeResult(&o))
	if seen := total(); err == nil && float64(seen) < o.calls {
		err = fmt.Errorf("the hand-written program has seen %d of %.0f calls", seen, o.calls)
	}
	return o, err
}

func loadFloor(path string, pid int) (*ebpf.Collection, error) {
	spec, err := ebpf.LoadCollectionSpec(path)
	if err != nil {
		return nil, err
	}
	words := probe.Host().SavedArguments
	for name, value := range map[string]int{
		"target": pid, "pwrite_number": unix.SYS_PWRITE64, "fd_word": words[0], "buf_word": words[1], "count_word": words[2], "pos_word": words[3],
	} {
		if err := spec.Variables[name].Set(uint32(value)); err != nil {
			return nil, err
		}
	}
	return ebpf.NewCollection(spec)
}
