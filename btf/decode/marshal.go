package decode

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/cilium/ebpf/btf"
)

// maxMarshalled bounds a plan's BTF, and so the stack that reading a chain of types can take.
const maxMarshalled = 4 << 20

// Marshal returns the plan as raw BTF, in which type 1 is a typedef of its root.
func (p *Plan) Marshal() ([]byte, error) {
	builder, err := btf.NewBuilder([]btf.Type{&btf.Typedef{Name: "plan", Type: p.bound}}, nil)
	if err != nil {
		return nil, err
	}
	data, err := builder.Marshal(nil, &btf.MarshalOptions{Order: le})
	if err == nil && len(data) > maxMarshalled {
		err = fmt.Errorf("the types of one record take %d bytes, and %d can be stored: lower --depth", len(data), maxMarshalled)
	}
	return data, err
}

// Unmarshal is the inverse of Marshal. It is safe on damaged data.
func Unmarshal(data []byte, catalog Catalog) (plan *Plan, err error) {
	if !bytes.HasPrefix(data, []byte{0x9f, 0xeb}) || len(data) > maxMarshalled {
		return nil, errors.New("its types are not BTF")
	}
	// The BTF reader is written for files from compilers and kernels.
	defer func() {
		if problem := recover(); problem != nil {
			plan, err = nil, fmt.Errorf("its BTF is damaged: %v", problem)
		}
	}()
	spec, err := btf.LoadSpecFromReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	first, err := spec.TypeByID(1)
	if err != nil {
		return nil, err
	}
	root, ok := first.(*btf.Typedef)
	if !ok {
		return nil, errors.New("its BTF has no root")
	}
	return NewPlanner(catalog).Plan(root.Type)
}
