package metrics

import (
	"slices"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

const (
	prefix = "ktrace"
	// overflowLabel is on the one series that adds up the keys which have none of their own.
	overflowLabel = "ktrace_overflow"
)

// Prometheus's types.
const (
	counter   = dto.MetricType_COUNTER
	gauge     = dto.MetricType_GAUGE
	histogram = dto.MetricType_HISTOGRAM
	summary   = dto.MetricType_SUMMARY
	noMetric  = dto.MetricType_UNTYPED
)

func typeOf(s *event.MapSchema) dto.MetricType {
	switch s.Aggregate {
	case object.Count, object.Sum:
		if canFall := s.Shrinks || s.Aggregate == object.Sum && s.Signed; !canFall {
			return counter
		}
	case object.Hist, object.LHist:
		return histogram
	case object.Stats, object.Quantiles:
		return summary
	case object.TSeries:
		return noMetric
	case object.Plain:
		if _, isNumber := s.Number(event.Entry{}); !isNumber || s.Scratch {
			return noMetric
		}
	}
	return gauge
}

// accumulates reports whether a map's series go on across a clear.
func accumulates(s *event.MapSchema) bool {
	return !s.Shrinks && (typeOf(s) != gauge || s.Aggregate == object.Sum)
}

func metricName(s *event.MapSchema) string {
	name := strings.TrimSuffix(prefix+"_"+s.Name[1:], "_")
	if typeOf(s) == counter {
		return strings.TrimSuffix(name, "_total") + "_total"
	}
	return name
}

// suffixes are those that a type's series add to its name.
var suffixes = map[dto.MetricType][]string{histogram: {"_bucket", "_sum", "_count"}, summary: {"_sum", "_count"}}

var (
	notInName = lazy.Regexp(`[^a-z0-9]+`)
	camelHump = lazy.Regexp(`([a-z0-9])([A-Z])`)
)

// labelNames names each part of the key after its field, or else its source text.
func labelNames(s *event.MapSchema) (names []string) {
	if !s.Keyed {
		return nil
	}
	texts, key := []string{"key"}, s.Key.Root
	if render.HasParts(key) {
		texts = nil
		for i, member := range key.Members {
			if texts = append(texts, member.Name); key.Kind == decode.Tuple {
				texts[i] = "key" + strconv.Itoa(i)
			}
		}
	}
	if written := strings.Split(s.KeyTexts, "\n"); len(written) == len(texts) && (key.Kind == decode.Tuple || !render.HasParts(key)) {
		texts = written
	}
	for i, text := range texts {
		name := strings.Trim(notInName().ReplaceAllString(strings.ToLower(camelHump().ReplaceAllString(text, "${1}_$2")), "_"), "_")
		if name == "" || name[0] <= '9' || strings.HasPrefix(text, `"`) {
			name = "key"
		}
		for slices.Contains(names, name) || slices.Contains([]string{"le", "quantile", overflowLabel}, name) {
			name += "_" + strconv.Itoa(i)
		}
		names = append(names, name)
	}
	return names
}

// label returns a list of one. The format escapes only newlines, and people read it on terminals.
func label(name, value string) []*dto.LabelPair {
	lines := strings.Split(value, "\n")
	for i, line := range lines {
		lines[i] = render.Printable(line)
	}
	return []*dto.LabelPair{{Name: &name, Value: new(strings.Join(lines, "\n"))}}
}

func hasStack(t *decode.Type) bool {
	return t.Kind == decode.Stack || t.Kind == decode.Branches || t.Symbolic && slices.ContainsFunc(t.Members, func(m decode.Member) bool { return hasStack(m.Type) })
}
