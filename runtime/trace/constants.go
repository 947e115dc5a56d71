package trace

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/internal/system/machine"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/internal/kernel/host"
)

// checkAssumptions refuses a kernel whose types differ from those that the object was compiled for.
func (s *settings) checkAssumptions() error {
	var mismatches diag.List
	for i := range s.manifest.Assumptions {
		assumption := &s.manifest.Assumptions[i]
		if err := assumption.Check(s.Finder.Kernel()); err != nil {
			mismatches = append(mismatches, s.manifest.Sources.Errorf(assumption.Span, "%v", err).WithHint("compile the script again on this kernel"))
		}
	}
	if mismatches != nil {
		return mismatches
	}
	return nil
}

// setConstants sets what the programs know of this run and this kernel.
func (s *settings) setConstants(spec *ebpf.CollectionSpec, slots, childPID int) error {
	constants := map[string]uint64{
		object.VarCPUs:      uint64(s.cpus),
		object.VarSlots:     uint64(slots),
		object.VarStarted:   proc.Now(),
		object.VarTAIOffset: uint64(readClock().TAI),
		object.VarChild:     uint64(childPID),
		object.VarPageSize:  uint64(os.Getpagesize()),
		object.VarSeed:      rand.Uint64(),
	}
	if s.Follow || s.hasProcesses() {
		constants[object.VarFollow] = 1
	}
	if !s.selector().IsEmpty() {
		constants[object.VarCgroupFilter] = 1
	}
	var err error
	if constants[object.VarPIDNamespace], err = host.PIDNamespace(); err != nil {
		return err
	}
	withLayout, err := s.needsLayout(spec, constants[object.VarPIDNamespace] != 0)
	if err != nil {
		return err
	}
	for name, variable := range spec.Variables {
		value, known := constants[name]
		if !known && withLayout {
			value, known = host.KernelLayout(s.Finder.Kernel(), name)
		}
		if known {
			if err := variable.Set(value); err != nil {
				return fmt.Errorf("the object is damaged: %w", err)
			}
		}
	}
	for _, binding := range s.manifest.Bindings {
		// clang drops a constant that only dead code reads.
		if variable := spec.Variables[binding.Variable]; variable != nil {
			if err := s.bind(binding, variable); err != nil {
				return s.manifest.Sources.Errorf(binding.Span, "%v", err).WithHint(find.HintOf(err))
			}
		}
	}
	return nil
}

// needsLayout reports whether the programs will use the kernel's offsets, and fails if those cannot be had.
func (s *settings) needsLayout(spec *ebpf.CollectionSpec, inNamespace bool) (bool, error) {
	var forPIDs, forScript bool
	for name, variable := range spec.Variables {
		if variable.SectionName == object.SectionPIDLayout {
			forPIDs = true
		} else if strings.HasPrefix(name, object.OffsetPrefix) || strings.HasPrefix(name, object.BitOffsetPrefix) || strings.HasPrefix(name, object.SizePrefix) {
			forScript = true
		}
	}
	var purpose string
	switch {
	case forPIDs && inNamespace:
		purpose = "number processes as this pid namespace does"
	case forPIDs && s.Follow:
		purpose = "follow new processes"
	default:
		return forScript, nil
	}
	if err := s.Finder.Kernel().Check(); err != nil {
		return false, fmt.Errorf("cannot %s: %w", purpose, err)
	}
	return true, nil
}

func (s *settings) bind(binding object.Binding, variable *ebpf.VariableSpec) error {
	variable.Value = make([]byte, variable.Size())
	var number uint64
	var err error
	switch binding.Kind {
	case object.BindOption:
		if binding.Type == object.String && s.namesProbes(binding.Name) && len(variable.Value) >= wire.BlobHeader+2 {
			wire.PutString(variable.Value, s.Named[binding.Name]) // a long list is cut and marked, and its probes are all there
			return nil
		}
		return putText(variable, binding.Type, s.Named[binding.Name], "option --"+binding.Name)
	case object.BindParameter:
		if binding.Name == "#" {
			number = uint64(len(s.Parameters))
		} else if n, _ := strconv.Atoi(binding.Name); n >= 1 && n <= len(s.Parameters) {
			return putText(variable, binding.Type, s.Parameters[n-1], "parameter $"+binding.Name)
		} else {
			return nil
		}
	case object.BindEnumerator:
		var found bool
		if _, number, found = s.Finder.Kernel().Enumerator(binding.Name); !found {
			err = fmt.Errorf("this kernel has no enumerator %s", binding.Name)
		}
	case object.BindMacro:
		value, known := machine.Constant(binding.Name, s.Finder.Kernel())
		if number = uint64(value); !known {
			err = fmt.Errorf("this kernel has no %s", binding.Name)
		}
	case object.BindKernelSymbol:
		number, err = s.Finder.Functions().KernelSymbol(binding.Name)
	case object.BindCgroup:
		number, err = proc.CgroupID(binding.Name)
	case object.BindAddressStart, object.BindAddressEnd:
		address, wrong := netip.ParseAddr(cmp.Or(s.Named[binding.Name], "::"))
		if wrong != nil {
			return fmt.Errorf("option --%s: %q is neither an IPv4 nor an IPv6 address", binding.Name, s.Named[binding.Name])
		}
		octets := address.As16()
		if number = binary.LittleEndian.Uint64(octets[:]); binding.Kind == object.BindAddressEnd {
			number = binary.LittleEndian.Uint64(octets[8:])
		}
	case object.BindSyscallNumber:
		call, known := probe.SyscallOfEvent(binding.Name)
		if number = uint64(call); !known {
			err = fmt.Errorf("this CPU has no system call %q", binding.Name)
		}
	case object.BindSavedWord:
		number = 8 * uint64(probe.Host().SavedNumber)
		if i := slices.Index([]string{"0", "1", "2", "3", "4", "5"}, binding.Name); i >= 0 {
			number = 8 * uint64(probe.Host().SavedArguments[i])
		}
	case object.BindSyscallEvents:
		return s.putSyscallEvents(variable)
	case object.BindSyscallNames:
		return putSyscallNames(variable)
	default:
		err = fmt.Errorf("this ktrace cannot bind a %s: upgrade it", binding.Kind)
	}
	if err != nil {
		return err
	}
	return variable.Set(number)
}

// namesProbes reports whether an option is a list of functions or events.
func (s *settings) namesProbes(option string) bool {
	mentions := func(p object.Probe) bool { return strings.Contains(p.Pattern, "${"+option+"}") }
	return slices.Contains(strings.Split(s.config.CalleesOf, ","), option) ||
		slices.ContainsFunc(s.manifest.Blocks, func(b object.Block) bool { return slices.ContainsFunc(b.Probes, mentions) })
}

func (s *settings) putSyscallEvents(variable *ebpf.VariableSpec) error {
	events, err := s.Finder.Tracefs().Events()
	has := bytes.Repeat([]byte("0"), object.SyscallNumbers)
	for _, e := range events {
		call, isEntry := strings.CutPrefix(e.Name, "sys_enter_")
		if number, known := probe.SyscallOfEvent(call); isEntry && known && number < len(has) {
			has[number] = '1'
		}
	}
	return cmp.Or(err, putText(variable, object.String, string(has), "the table of system calls"))
}

// putText sets a constant from the text that the user gave for it.
func putText(variable *ebpf.VariableSpec, t object.ValueType, text, what string) error {
	if t == object.String {
		if len(variable.Value) < wire.BlobHeader+2 || !wire.PutString(variable.Value, text) {
			return fmt.Errorf("%s is %d bytes long, and the script has room for %d", what, len(text), len(variable.Value)-wire.BlobHeader-2)
		}
		return nil
	}
	number, err := parseScalar(t, text)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	variable.Value = binary.NativeEndian.AppendUint64(nil, number)[:min(len(variable.Value), 8)]
	return nil
}

func putSyscallNames(variable *ebpf.VariableSpec) error {
	var table *btf.Array
	if variable.Type != nil {
		table, _ = btf.As[*btf.Array](variable.Type.Type)
	}
	if table == nil || table.Nelems == 0 {
		return fmt.Errorf("the object is damaged: %s is no array", variable.Name)
	}
	size := len(variable.Value) / int(table.Nelems)
	names := make([]string, 2*object.SyscallNumbers)
	copy(names, probe.SyscallNames())
	copy(names[object.SyscallNumbers:], probe.SyscallNames32())
	for number, name := range names[:min(len(names), int(table.Nelems))] {
		wire.PutString(variable.Value[number*size:][:size], name)
	}
	return nil
}
