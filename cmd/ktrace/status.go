package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/ktrace/ktrace/runtime/recording"
)

// statusLine keeps one line of a terminal up to date. What is written to it appears above that line.
type statusLine struct {
	out         io.Writer
	live, quiet bool

	mutex  sync.Mutex
	shown  bool
	events uint64 // as of since
	since  time.Time
}

func (s *statusLine) update(stats recording.Stats, progress recording.Progress) {
	if !s.live || s.quiet {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	rate := float64(stats.Events-s.events) / time.Since(s.since).Seconds()
	s.events, s.since, s.shown = stats.Events, time.Now(), true
	fmt.Fprintf(s.out, "Recording: %s, %.0f/s, %s, %d lost\x1b[K\r", countEvents(stats.Events), rate, formatSize(stats.Bytes), progress.Lost)
}

func (s *statusLine) Write(text []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.shown {
		s.shown = false
		fmt.Fprint(s.out, "\r\x1b[K")
	}
	return s.out.Write(text)
}

func (s *statusLine) erase() { _, _ = s.Write(nil) } // a terminal that is gone needs no erasing

func countEvents(n uint64) string {
	if n == 1 {
		return "1 event"
	}
	return fmt.Sprintf("%d events", n)
}

func formatSize(bytes int64) string {
	size, units := float64(bytes)/1e3, []string{"kB", "MB", "GB"}
	for size >= 1e3 && len(units) > 1 {
		size, units = size/1e3, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
