package ktypes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
)

const (
	rawTracepointPrefix = "btf_trace_"
	iteratorPrefix      = "bpf_iter_"
)

// RawTracepoints yields the module and the name of each raw tracepoint.
func (k *Kernel) RawTracepoints(yield func(module, name string) bool) {
	for module, name := range k.named(1 << kindTypedef) {
		if name, ok := strings.CutPrefix(name, rawTracepointPrefix); ok && !yield(module, name) {
			return
		}
	}
}

// RawTracepoint returns the prototype of a raw tracepoint.
func (k *Kernel) RawTracepoint(module, name string) (*btf.FuncProto, error) {
	// The tracepoint's own type has no names for its arguments, but its helper functions do.
	for _, prefix := range []string{"__probestub_", "__traceiter_", "__bpf_trace_"} {
		proto, err := k.Prototype(module, prefix+name)
		if err == nil && len(proto.Params) > 0 {
			return withoutData(proto), nil
		}
	}
	t, err := k.Type("typedef", rawTracepointPrefix+name)
	if err != nil {
		return nil, err
	}
	if pointer, ok := btf.As[*btf.Pointer](t); ok {
		if proto, ok := btf.As[*btf.FuncProto](pointer.Target); ok && len(proto.Params) > 0 {
			return withoutData(proto), nil
		}
	}
	return nil, fmt.Errorf("the BTF of raw tracepoint %s is no prototype", name)
}

// withoutData drops the first parameter, which is the tracer's own.
func withoutData(proto *btf.FuncProto) *btf.FuncProto {
	return &btf.FuncProto{Return: &btf.Void{}, Params: proto.Params[1:]}
}

// Iterators lists the iterators that walk the kernel's objects without being told which.
func (k *Kernel) Iterators() []string {
	needTarget := []string{"bpf_map_elem", "bpf_sk_storage_map", "sockmap", "cgroup"}
	var names []string
	for _, name := range k.named(1 << kindStruct) {
		if name, ok := strings.CutPrefix(name, iteratorPrefix+"_"); ok && !slices.Contains(needTarget, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IteratorContext returns the fields of an iterator's context.
func (k *Kernel) IteratorContext(name string) (*btf.Struct, error) {
	t, err := k.Type("struct", iteratorPrefix+"_"+name)
	context, ok := t.(*btf.Struct)
	if err != nil || !ok {
		return nil, err
	}
	args := &btf.Struct{Size: context.Size}
	for _, member := range context.Members {
		// Each pointer is alone in a union, which makes it 8 bytes wide on any CPU.
		if union, ok := member.Type.(*btf.Union); ok && member.Name == "" && len(union.Members) > 0 {
			member.Name, member.Type = union.Members[0].Name, union.Members[0].Type
		}
		if member.Name != "meta" {
			args.Members = append(args.Members, member)
		}
	}
	return args, nil
}
