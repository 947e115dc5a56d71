package event

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/internal/capture"
	"github.com/ktrace/ktrace/runtime/internal/linux"
)

// Schema describes the records that one statement sends from one site.
type Schema struct {
	// Record is the statement's index in the manifest, and Type the name of its C struct.
	Record int           `json:"record"`
	Type   string        `json:"type,omitempty"`
	Action object.Action `json:"action"`
	// Probe is the site's full name, and Func its function, if it has one.
	Probe  string     `json:"probe"`
	Kind   probe.Kind `json:"kind"`
	Func   string     `json:"func,omitempty"`
	Place  Place      `json:"place"`
	Format Text       `json:"format,omitempty"`
	Wording
	// HasCall is set if its records answer Call. Unpaired is set on a site whose calls have no record at their other end.
	HasCall  bool `json:"has_call,omitempty"`
	Unpaired bool `json:"unpaired,omitempty"`
	// NoTailCalls is set on a function that is known never to jump to another.
	NoTailCalls bool `json:"no_tail_calls,omitempty"`

	// Plan's root is a struct with a member for each value, under its label.
	Plan *decode.Plan `json:"-"`
}

// Place is where a statement is in the script.
type Place struct {
	File      string `json:"file"`
	Line      int    `json:"line"`
	Column    int    `json:"column"`
	EndColumn int    `json:"end_column"`
	// Source is the statement's first line, for warnf and errorf.
	Source string `json:"source,omitempty"`
}

// Wording is what the script has to say about how its strings are shown.
type Wording struct {
	// Trailer marks a string that was cut.
	Trailer Text `json:"trailer,omitempty"`
	// Literals holds the script's own strings that have control characters in
	// them. They are printed as they are, where traced text is escaped.
	Literals []Text `json:"literals,omitempty"`
}

// Text is a string that need not be UTF-8, and so is stored as bytes.
type Text string

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) { return json.Marshal([]byte(t)) }

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	var raw []byte
	err := json.Unmarshal(data, &raw)
	*t = Text(raw)
	return err
}

// MapSchema describes one of the script's maps.
type MapSchema struct {
	object.Map
	Wording

	// Key is of kind decode.Void for a map without keys, and Value for an aggregate.
	Key   *decode.Plan `json:"-"`
	Value *decode.Plan `json:"-"`
}

// MarshalBinary returns the schema in a form that needs neither the object nor
// the kernel: a JSON description and the pruned BTF, each after its u32 length.
func (s *Schema) MarshalBinary() ([]byte, error) { return marshal(s, s.Plan) }

// UnmarshalBinary is the inverse of MarshalBinary. It is safe on damaged data.
func (s *Schema) UnmarshalBinary(data []byte) error {
	if err := unmarshal(data, s, &s.Plan); err != nil {
		return fmt.Errorf("damaged record schema: %w", err)
	}
	if s.Plan.Root.Kind != decode.Struct {
		return errors.New("damaged record schema: its type is no struct")
	}
	return nil
}

// MarshalBinary is like Schema.MarshalBinary.
func (s *MapSchema) MarshalBinary() ([]byte, error) { return marshal(s, s.Key, s.Value) }

// UnmarshalBinary is the inverse of MarshalBinary. It is safe on damaged data.
func (s *MapSchema) UnmarshalBinary(data []byte) error {
	err := unmarshal(data, s, &s.Key, &s.Value)
	if err == nil {
		err = checkAggregation(s.Aggregation)
	}
	if err != nil {
		return fmt.Errorf("damaged map schema: %w", err)
	}
	return nil
}

func checkAggregation(a object.Aggregation) error {
	const maxBuckets, maxBits = 1 << 20, 5
	var valid bool
	switch a.Aggregate {
	case object.Plain, object.Count, object.Sum, object.Avg, object.Stats, object.Min, object.Max:
		valid = true
	case object.Hist, object.Quantiles:
		valid = a.Bits >= 0 && a.Bits <= maxBits
	case object.LHist:
		valid = a.Step > 0 && a.Max >= a.Min && a.Max-a.Min >= 0 && (a.Max-a.Min)/a.Step <= maxBuckets
	case object.TSeries:
		valid = a.Interval > 0 && a.Intervals > 0 && a.Intervals <= maxBuckets
	}
	if !valid {
		return fmt.Errorf("there is no aggregate %q with such parameters", a.Aggregate)
	}
	return nil
}

func marshal[S Schema | MapSchema](schema *S, plans ...*decode.Plan) ([]byte, error) {
	description, err := json.Marshal(schema)
	if err != nil {
		return nil, err
	}
	data := appendPart(nil, description)
	for _, plan := range plans {
		types, err := plan.Marshal()
		if err != nil {
			return nil, err
		}
		data = appendPart(data, types)
	}
	return data, nil
}

func appendPart(dst, part []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(dst, uint32(len(part))), part...)
}

func unmarshal[S Schema | MapSchema](data []byte, schema *S, plans ...**decode.Plan) error {
	description, data, err := cutPart(data)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(description, schema); err != nil {
		return err
	}
	for _, plan := range plans {
		var types []byte
		if types, data, err = cutPart(data); err != nil {
			return err
		}
		if *plan, err = decode.Unmarshal(types, linux.Catalog{}); err != nil {
			return err
		}
	}
	return nil
}

func cutPart(data []byte) (part, rest []byte, err error) {
	if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
		return nil, nil, errors.New("it is cut short")
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], nil
}

// Site is the place that a record comes from.
type Site = capture.Site

// Binder makes the schemas of one run. It is not safe for concurrent use.
type Binder struct {
	manifest *object.Manifest
	types    *capture.Binder
	wording  Wording
}

// NewBinder returns a binder for an object on the running kernel, whose types
// it asks for only where a value needs them. out follows depth levels of pointers.
func NewBinder(o *object.Object, kernel object.Types, config object.Config, depth int) *Binder {
	wording := Wording{Trailer: Text(config.TruncTrailer)}
	for _, text := range o.Manifest.Texts {
		if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
			wording.Literals = append(wording.Literals, Text(text))
		}
	}
	limits := capture.Limits{Depth: depth, String: config.MaxStrlen}
	return &Binder{manifest: o.Manifest, types: capture.NewBinder(o, kernel, limits), wording: wording}
}

// Brief makes the schemas from now on capture only what the brief view shows.
func (b *Binder) Brief() { b.types.Brief() }

// Record returns the schema of Manifest.Records[index] at a site. Those with a
// Capture are needed before loading, for decode.SetCaptures; the rest can wait.
func (b *Binder) Record(index int, site Site) (*Schema, error) {
	record := &b.manifest.Records[index]
	plan, err := b.types.Record(record, site)
	if err != nil {
		return nil, b.manifest.Sources.Errorf(record.Span, "cannot decode this at %s: %v", site.Name, err)
	}
	return &Schema{
		Record: index, Type: record.Type, Action: record.Action, Probe: site.Name, Kind: site.Kind, Func: site.Func,
		Place: b.place(record), Format: Text(record.Format), Wording: b.wording, HasCall: record.Call, Plan: plan,
	}, nil
}

func (b *Binder) place(record *object.Record) Place {
	start := b.manifest.Sources.Place(record.Span)
	place := Place{File: start.File, Line: start.Line, Column: start.Column, EndColumn: start.Column + record.Span.End - record.Span.Start}
	if start.Line > 0 && (record.Action == object.Warnf || record.Action == object.Errorf) {
		lines := strings.SplitN(b.manifest.Sources[record.Span.Source].Text, "\n", start.Line+1)
		place.Source = strings.TrimSuffix(lines[start.Line-1], "\r")
	}
	return place
}

// Map returns the schema of Manifest.Maps[index].
func (b *Binder) Map(index int) (*MapSchema, error) {
	declared := &b.manifest.Maps[index]
	key, value, err := b.types.Map(declared)
	if err != nil {
		return nil, b.manifest.Sources.Errorf(declared.Span, "cannot decode %s: %v", declared.Name, err)
	}
	return &MapSchema{Map: *declared, Wording: b.wording, Key: key, Value: value}, nil
}
