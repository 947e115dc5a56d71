package attach

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/binary/location"
)

// mapOperations is that of locate.h.
const mapOperations = "kt_location_ops"

// inKernel is KT_LOC_IN_KERNEL.
const inKernel = 1

// operation is struct kt_location_op.
type operation struct {
	Op, Size uint32
	Value    uint64
}

// ops returns those that fill the site's argument area, and those for its locals or results.
func (s *Site) ops() (arguments, values location.Operations) {
	if !s.locates {
		return nil, nil
	}
	signature, _ := s.Layout()
	if signature == nil {
		return nil, nil
	}
	if signature.Locals != nil {
		values = signature.Locals.Operations
	} else if signature.Results != nil && s.Kind == probe.Uretprobe {
		values = signature.Results.Operations
	}
	return signature.Operations, values
}

// Prepare fits to the sites the maps of the support code, before those are created.
func (p *Plan) Prepare(spec *ebpf.CollectionSpec) error {
	p.sizeCalls(spec)
	p.prepareConsumed(spec)
	if !slices.ContainsFunc(p.Sites, (*Site).isUser) {
		delete(spec.Maps, object.MapStripped)
	}
	table := spec.Maps[mapOperations]
	if table == nil {
		return nil
	}
	entries, starts := make([]operation, 2*len(p.Sites)), map[string]int{}
	for _, site := range p.Sites {
		// The types of a site take time to find, and a return probe may not need them.
		site.locates = (site.isUser() || site.Described) && slices.ContainsFunc(site.Programs, func(program *object.Program) bool { return program.Locates })
		arguments, values := site.ops()
		for i, ops := range []location.Operations{arguments, values} {
			if ops == nil {
				continue
			}
			encoded, err := encodeOperations(ops, site.isUser())
			if err != nil {
				return refused(site, err)
			}
			key, _ := binary.Append(nil, binary.NativeEndian, encoded) // it has a fixed size
			if starts[string(key)] == 0 {
				starts[string(key)], entries = len(entries), append(entries, encoded...)
			}
			entries[2*site.Number+i].Value = uint64(starts[string(key)])
		}
	}
	table.MaxEntries, table.Contents = uint32(max(len(entries), 1)), nil
	for i, entry := range entries {
		if entry != (operation{}) {
			table.Contents = append(table.Contents, ebpf.MapKV{Key: uint32(i), Value: entry})
		}
	}
	return nil
}

func encodeOperations(ops location.Operations, inProgram bool) (encoded []operation, err error) {
	for _, s := range ops {
		if s.Op == location.Load && !inProgram {
			s.Value = inKernel
		}
		if s.Op == location.Register {
			offset, known := probe.Host().Register(s.Register)
			if !known {
				return nil, fmt.Errorf("this CPU has no register %q", s.Register)
			}
			s.Value = uint64(offset)
		}
		encoded = append(encoded, operation{uint32(s.Op), uint32(s.Size), s.Value})
	}
	return append(encoded, operation{Op: uint32(location.End)}), nil
}
