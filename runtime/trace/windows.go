package trace

import (
	"time"

	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
)

// A window is one Options.Interval: when it ended, and by map the generation that holds it.
// It ends as a probe's clear does, so no update is in two windows or in none.
type window struct {
	end         uint64
	generations map[int]uint32
}

// endWindows runs until the run stops. While the sink is behind, a window grows.
func (c *controller) endWindows() {
	ticker := time.NewTicker(c.interval)
	defer ticker.Stop()
	for {
		select {
		case <-c.stop.raised:
			return
		case <-ticker.C:
		}
		if len(c.windows) == cap(c.windows) {
			continue
		}
		ended := window{proc.Now(), map[int]uint32{}}
		for index, m := range c.snapshots.maps.declared {
			if m.Windowed {
				ended.generations[index] = c.globals.generations[index].Add(1) - 1
			}
		}
		c.windows <- ended
	}
}

func (d *delivery) printWindow(w window) error {
	for _, index := range d.maps.byName() {
		generation, isWindowed := w.generations[index]
		if !isWindowed {
			continue
		}
		entries, err := d.maps.store.Read(index, generation, w.end)
		if err == nil {
			err = d.writeMap(&event.Map{Schema: d.maps.schemas[index], Time: w.end, Generation: generation, Window: true, Entries: entries})
		}
		if err == nil {
			err = d.retire(index, generation, d.maps.store.Clear)
		}
		if err != nil {
			return err
		}
	}
	return d.sink.Flush()
}

// retire clears or zeroes a generation. The metrics keep what it has counted.
func (d *delivery) retire(index int, generation uint32, end func(int, uint32) error) error {
	if d.metrics == nil {
		return end(index, generation)
	}
	return d.metrics.Retire(index, func() ([]event.Entry, error) {
		entries, err := d.maps.store.Read(index, generation, 0)
		if err != nil {
			return nil, err
		}
		return entries, end(index, generation)
	})
}
