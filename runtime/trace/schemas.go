package trace

import (
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/analysis/calls"
	"github.com/ktrace/ktrace/runtime/internal/capture"
)

// schemas holds what decodes the records and the maps.
type schemas struct {
	binder  *event.Binder
	sites   []*runSite
	records int
	// bySite holds, for each site, its records by index. Most are bound when they first arrive.
	bySite [][]*boundRecord
	maps   []*event.MapSchema
	// ends holds the ends of calls that have a site which prints.
	ends map[callEnd]*runSite
}

type callEnd struct {
	call calls.Call
	edge calls.Edge
}

// pair tells a schema of the other end of its call.
func (s *schemas) pair(schema *event.Schema, site *runSite) {
	if s.ends == nil {
		s.ends = map[callEnd]*runSite{}
		for _, other := range s.sites {
			if slices.ContainsFunc(other.Programs, func(p *object.Program) bool { return len(p.Records) > 0 }) {
				call, edge := calls.Classify(other.Name)
				s.ends[callEnd{call, edge}] = other
			}
		}
	}
	call, _ := calls.Classify(site.Name)
	exit := s.ends[callEnd{call, calls.Return}]
	schema.Unpaired = site.Copy && site.Inside || s.ends[callEnd{call, calls.Entry}] == nil || exit == nil
	schema.NoTailCalls = exit != nil && exit.Exits != nil && !exit.Exits.Shared && !exit.Exits.Incomplete
}

// A boundRecord is one statement's record at one site.
type boundRecord struct {
	schema *event.Schema
	// mapFields lists the fields that stand for a map.
	mapFields []int
	// counted is set if it counts towards Options.Count.
	counted bool
	// prints is set if it does nothing else, so that it can be held back.
	prints bool
	// captures is set if it has a capture plan.
	captures bool
}

// bindSchemas binds the maps, and the records whose capture plans the kernel needs.
func bindSchemas(run *settings, obj *object.Object, spec *ebpf.CollectionSpec, sites []*runSite) (*schemas, error) {
	s := &schemas{
		binder: event.NewBinder(obj, run.Finder.Kernel(), run.config, run.depth()),
		sites:  sites, records: len(run.manifest.Records), bySite: make([][]*boundRecord, len(sites)),
	}
	if run.Brief {
		s.binder.Brief()
	}
	for i := range run.manifest.Maps {
		schema, err := s.binder.Map(i)
		if err != nil {
			return nil, err
		}
		s.maps = append(s.maps, schema)
	}

	var captures int
	for _, record := range run.manifest.Records {
		captures = max(captures, record.Capture)
	}
	defer readAhead(sites, run.manifest)()
	plans := make([]*decode.Plan, len(s.sites)*captures)
	for number, site := range s.sites {
		for _, program := range site.Programs {
			for _, index := range program.Records {
				capture := run.manifest.Records[index].Capture
				if capture == 0 {
					continue
				}
				bound, err := s.record(number, index)
				if err != nil {
					return nil, err
				}
				plans[number*captures+capture-1] = bound.schema.Plan
			}
		}
	}
	decode.SetCaptures(spec, plans)
	return s, nil
}

// readAhead has another CPU read the formats of the tracepoints that are about to be bound. Its result waits for that.
func readAhead(sites []*runSite, manifest *object.Manifest) (wait func()) {
	captures := func(program *object.Program) bool {
		return slices.ContainsFunc(program.Records, func(index int) bool { return manifest.Records[index].Capture != 0 })
	}
	var reading sync.WaitGroup
	reading.Go(func() {
		for _, site := range sites {
			if site.Kind == probe.Tracepoint && slices.ContainsFunc(site.Programs, captures) {
				_, _ = site.Signature() // it keeps its result
			}
		}
	})
	return reading.Wait
}

func (s *schemas) record(site, index int) (*boundRecord, error) {
	if site < len(s.bySite) && index < len(s.bySite[site]) && s.bySite[site][index] != nil {
		return s.bySite[site][index], nil
	}
	return s.bind(site, index)
}

func (s *schemas) bind(number, index int) (*boundRecord, error) {
	if number >= len(s.sites) || index >= s.records {
		return nil, fmt.Errorf("the object is damaged: it sent record %d from site %d", index, number)
	}
	site := s.sites[number]
	schema, err := s.binder.Record(index, capture.Site{Name: site.Name, Kind: site.Kind, Func: site.Func, Signature: site.Layout})
	if err != nil {
		return nil, err
	}
	s.pair(schema, site)
	unseen := []object.Action{object.ClearMap, object.ZeroMap, object.Speculate, object.Commit, object.CommitOnError, object.Discard, object.Snapshot}
	bound := &boundRecord{
		schema: schema, captures: schema.Plan.Captures(),
		prints:  slices.Contains([]object.Action{object.Out, object.Printf, object.Print, object.Time, object.Join}, schema.Action),
		counted: !site.once() && !slices.Contains(unseen, schema.Action),
	}
	for i, member := range schema.Plan.Root.Members {
		if member.Type.Kind == decode.Map {
			if member.Type.Number >= len(s.maps) {
				return nil, fmt.Errorf("the object is damaged: record %d names map %d", index, member.Type.Number)
			}
			bound.mapFields = append(bound.mapFields, i)
		}
	}
	if schema.Action.IsControl() && len(bound.mapFields) != 1 {
		return nil, fmt.Errorf("the object is damaged: record %d names no map", index)
	}
	if missing := index + 1 - len(s.bySite[number]); missing > 0 {
		s.bySite[number] = append(s.bySite[number], make([]*boundRecord, missing)...)
	}
	s.bySite[number][index] = bound
	return bound, nil
}

// captureUserFunctions reports whether a program's own function pointers are
// captured, which only the types of its sites show. The kernel's can be looked up at any time.
func (s *schemas) captureUserFunctions() bool {
	symbolic := func(r *boundRecord) bool { return r != nil && r.schema.Plan.Root.Symbolic }
	for number, records := range s.bySite {
		if s.sites[number].Kind.Traits().User && slices.ContainsFunc(records, symbolic) {
			return true
		}
	}
	return false
}
