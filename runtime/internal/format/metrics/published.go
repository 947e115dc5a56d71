package metrics

import (
	"maps"
	"slices"

	dto "github.com/prometheus/client_model/go"
)

// Gauge is one series that a tool's own code has worked out. Its name lacks ktrace's prefix.
type Gauge struct {
	Name, Help string
	Labels     map[string]string
	Value      float64
}

// Publish serves some gauges in place of the last ones, and of the maps, which such a tool keeps for itself.
func (e *Exporter) Publish(gauges []Gauge) {
	var all []*dto.MetricFamily
	for _, g := range gauges {
		name := prefix + "_" + g.Name
		i := slices.IndexFunc(all, func(f *dto.MetricFamily) bool { return f.GetName() == name })
		if i < 0 {
			i = len(all)
			all = append(all, &dto.MetricFamily{Name: &name, Type: gauge.Enum(), Help: &g.Help})
		}
		m := &dto.Metric{Gauge: &dto.Gauge{Value: &g.Value}}
		for _, key := range slices.Sorted(maps.Keys(g.Labels)) {
			m.Label = append(m.Label, label(key, g.Labels[key])...)
		}
		all[i].Metric = append(all[i].Metric, m)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.published = all
	clear(e.families)
}
