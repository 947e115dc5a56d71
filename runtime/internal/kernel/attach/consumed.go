package attach

import (
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ctypes"
)

// These mirror args_consumed.h.
const (
	saveConsumed, dropConsumed = "kt_save_consumed", "kt_drop_consumed"
	mapConsumed                = "kt_consumed"
	consumedRoom               = 512
)

// prepareConsumed finds the return probes that print an argument which their function may have freed.
func (p *Plan) prepareConsumed(spec *ebpf.CollectionSpec) {
	kept := spec.Maps[mapConsumed]
	if kept == nil {
		return
	}
	captures := func(program *object.Program) bool {
		return program.EntryArgs && slices.ContainsFunc(program.Records, func(i int) bool { return p.manifest.Records[i].Capture > 0 })
	}
	for _, site := range p.Sites {
		if site.isUser() || !slices.ContainsFunc(site.Programs, captures) {
			continue
		}
		signature, _ := site.Signature() // without types no pointer is followed
		members := signature.Consumed()
		for i, member := range members[:min(len(members), probe.MaxConsumed)] {
			site.consumed[i] = consumedRelocation(member)
		}
	}
	if !slices.ContainsFunc(p.Sites, (*Site).keepsConsumed) {
		kept.MaxEntries = 1
	}
}

// consumedRelocation packs an argument's word in the area, its object's size, and for a packet where the fields are that lead to its headers.
func consumedRelocation(argument btf.Member) uint64 {
	pointer, _ := btf.As[*btf.Pointer](argument.Type)
	relocation := uint64(argument.Offset.Bytes()/8) | uint64(min(sizeOf(pointer.Target), consumedRoom))<<16
	head, isPacket := ctypes.FindMember(pointer.Target, "head")
	if header, found := ctypes.FindMember(pointer.Target, "network_header"); isPacket && found {
		relocation |= uint64(head.Offset.Bytes())<<32 | uint64(header.Offset.Bytes())<<48
	}
	return relocation
}

func (s *Site) keepsConsumed() bool { return s.consumed[0] != 0 }
