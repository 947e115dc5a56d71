package metrics

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/render"
)

const (
	prefix = "ktrace"
	// overflowLabel is on the one series that adds up the keys which have none of their own.
	overflowLabel = "ktrace_overflow"
)

// Prometheus's types.
const (
	counter   = "counter"
	gauge     = "gauge"
	histogram = "histogram"
	summary   = "summary"
)

// typeOf returns "" for a map that is no metric.
func typeOf(s *event.MapSchema) string {
	switch s.Aggregate {
	case object.Count, object.Sum:
		return counter
	case object.Hist, object.LHist:
		return histogram
	case object.Stats, object.Quantiles:
		return summary
	case object.TSeries:
		return ""
	case object.Plain:
		if _, isNumber := s.Number(event.Entry{}); !isNumber || s.Scratch {
			return ""
		}
	}
	return gauge
}

func metricName(s *event.MapSchema) string {
	name := strings.TrimSuffix(prefix+"_"+s.Name[1:], "_")
	if typeOf(s) == counter {
		return strings.TrimSuffix(name, "_total") + "_total"
	}
	return name
}

// suffixes are those that a type's series add to its name.
var suffixes = map[string][]string{histogram: {"_bucket", "_sum", "_count"}, summary: {"_sum", "_count"}}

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

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// appendLabel adds to a list of labels, which has no braces.
func appendLabel(labels []byte, name, value string) []byte {
	if len(labels) > 0 {
		labels = append(labels, ',')
	}
	return append(append(append(append(labels, name...), `="`...), labelEscaper.Replace(value)...), '"')
}

func hasStack(t *decode.Type) bool {
	return t.Kind == decode.Stack || t.Kind == decode.Branches || t.Symbolic && slices.ContainsFunc(t.Members, func(m decode.Member) bool { return hasStack(m.Type) })
}
