package ktypes

import "github.com/cilium/ebpf/btf"

// KindVariable is the kind under which Type gives a variable's type.
const KindVariable = "variable"

// Variable is one that BTF describes. In most kernels those are only the per-CPU ones.
type Variable struct {
	Type   btf.Type
	PerCPU bool
}

// Variable finds one in the core kernel, or else in a module.
func (k *Kernel) Variable(name string) (Variable, bool) {
	raw, ids := k.lookup("", 1<<kindVar, name)
	if len(ids) == 0 {
		return Variable{}, false
	}
	_, perCPU := raw.perCPU(name)
	return Variable{k.decoder.decode(raw, raw.record(ids[0]).sizeOrType()), perCPU}, true
}

// PerCPU returns the offset of a variable of the core kernel in each CPU's own data.
func (k *Kernel) PerCPU(name string) (offset uint32, found bool) {
	raw, err := readCore()
	if err != nil {
		return 0, false
	}
	return raw.perCPU(name)
}

func (r *rawBTF) perCPU(name string) (offset uint32, found bool) {
	for _, section := range r.all(1 << kindSection) {
		for i := 0; i < section.items() && r.spells(section.nameOffset(), ".data..percpu"); i++ {
			if item := section.item(i); r.spells(r.record(item.word(0)).nameOffset(), name) {
				return item.word(1), true
			}
		}
	}
	return 0, false
}
