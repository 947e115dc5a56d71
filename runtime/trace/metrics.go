package trace

import (
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/metrics"
)

// serveMetrics returns nil unless the run is to Listen.
func (t *Tracer) serveMetrics(s *settings) (*metrics.Exporter, error) {
	if s.Listen == "" {
		return nil, nil //nolint:nilnil // see above
	}
	exporter, err := metrics.New(metrics.Source{
		Maps: t.maps.schemas, Names: t.names, Clock: readClock, MaxSeries: s.config.MaxSeries, Losses: t.losses.counters,
		Read: func(index int, withEnded bool) ([]event.Entry, error) {
			if withEnded {
				return t.maps.store.ReadAll(index)
			}
			return t.maps.store.Read(index, t.maps.globals.generation(index), 0)
		},
	})
	if err != nil {
		return nil, err
	}
	server, err := metrics.Listen(s.Listen, exporter)
	if err != nil {
		return nil, err
	}
	t.closers.add(server)
	t.address = server.Address()
	return exporter, nil
}

// MetricsAddress returns the host and port that the run listens on, or "".
func (t *Tracer) MetricsAddress() string { return t.address }
