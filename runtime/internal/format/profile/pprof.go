package profile

import (
	"cmp"
	"io"
	"path"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"
)

// WritePprof writes pprof's compressed protocol buffer. Each measure is a sample type.
func (p *Profile) WritePprof(out io.Writer) error {
	b := pprofBuilder{
		Profile:   &pprof.Profile{DurationNanos: int64(p.Duration), Comments: p.Notes},
		mappings:  map[Frame]*pprof.Mapping{},
		functions: map[Frame]*pprof.Function{},
		locations: map[locationKey]*pprof.Location{},
	}
	if !p.Start.IsZero() {
		b.TimeNanos = p.Start.UnixNano()
	}
	for _, measure := range p.measures.values {
		unit := "count"
		if strings.HasSuffix(measure.Unit, "seconds") || measure.Unit == "bytes" { // the units that pprof scales
			unit = measure.Unit
		}
		b.SampleType = append(b.SampleType, &pprof.ValueType{Type: measure.Name, Unit: unit})
		b.DefaultSampleType = b.SampleType[0].Type
	}
	for _, s := range p.samples {
		values := make([]int64, len(b.SampleType))
		values[s.measure] = s.weight
		b.Sample = append(b.Sample, &pprof.Sample{Value: values, Location: b.stack(p.frames.values, s.frames)})
	}
	b.putProgramFirst()
	if err := b.CheckValid(); err != nil {
		return err
	}
	return b.Write(out)
}

// putProgramFirst moves the mapping of the busiest program to where pprof looks for the main one.
func (b *pprofBuilder) putProgramFirst() {
	weights := map[*pprof.Mapping]int64{}
	for _, s := range b.Sample {
		for _, location := range s.Location {
			weights[location.Mapping] += slices.Max(s.Value)
		}
	}
	for frame, m := range b.mappings {
		if name := path.Base(frame.Object); frame.Origin != User || frame.Object == "" || strings.Contains(name+".", ".so.") || name[0] == '[' {
			delete(weights, m)
		}
	}
	slices.SortStableFunc(b.Mapping, func(x, y *pprof.Mapping) int { return cmp.Compare(weights[y], weights[x]) })
	for i, m := range b.Mapping {
		m.ID = uint64(i + 1)
	}
}

type pprofBuilder struct {
	*pprof.Profile
	mappings  map[Frame]*pprof.Mapping
	functions map[Frame]*pprof.Function
	locations map[locationKey]*pprof.Location
}

// locationKey holds the frame numbers of a real call and of the innermost function inlined into it.
type locationKey struct{ outer, inner int }

// stack returns the locations innermost first. A location is one real call, with all that is inlined there.
func (b *pprofBuilder) stack(frames []Frame, stack []int) []*pprof.Location {
	var locations []*pprof.Location
	for inner := len(stack) - 1; inner >= 0; {
		outer := inner
		for outer > 0 && frames[stack[outer]].Inlined {
			outer--
		}
		key := locationKey{stack[outer], stack[inner]}
		if b.locations[key] == nil {
			call := frames[key.outer]
			location := &pprof.Location{ID: uint64(len(b.Location) + 1), Address: call.Address, Mapping: b.mapping(call)}
			for i := inner; i >= outer; i-- {
				frame := frames[stack[i]]
				location.Line = append(location.Line, pprof.Line{Function: b.function(frame), Line: int64(frame.Line)})
			}
			b.locations[key] = location
			b.Location = append(b.Location, location)
		}
		locations = append(locations, b.locations[key])
		inner = outer - 1
	}
	return locations
}

func (b *pprofBuilder) mapping(frame Frame) *pprof.Mapping {
	if frame.Origin == Label {
		return nil
	}
	key := Frame{Origin: frame.Origin, Object: frame.Object, BuildID: frame.BuildID}
	m := b.mappings[key]
	if m == nil {
		// The flags keep pprof from looking for the binary, which the reader may not have.
		m = &pprof.Mapping{
			ID: uint64(len(b.Mapping) + 1), File: frame.Object, BuildID: frame.BuildID,
			HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
		}
		if m.File == "" && frame.Origin == Kernel {
			m.File = "[kernel]"
		}
		b.mappings[key] = m
		b.Mapping = append(b.Mapping, m)
	}
	m.Limit = max(m.Limit, frame.Address+1)
	return m
}

func (b *pprofBuilder) function(frame Frame) *pprof.Function {
	key := Frame{Origin: frame.Origin, Name: frame.Name, File: frame.File}
	f := b.functions[key]
	if f == nil {
		// Without a system name pprof does not try to demangle the name again.
		f = &pprof.Function{ID: uint64(len(b.Function) + 1), Name: frame.Name, Filename: frame.File}
		b.functions[key] = f
		b.Function = append(b.Function, f)
	}
	return f
}
