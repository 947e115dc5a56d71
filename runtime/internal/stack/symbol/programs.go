package symbol

import (
	"slices"

	"github.com/cilium/ebpf"

	"github.com/ktrace/ktrace/runtime/event"
)

// maxPrograms bounds the descriptions that are kept. Later programs have names, but no lines.
const maxPrograms = 1 << 14

// Programs describes the BPF programs that have been seen so far, oldest first.
func (k *Kernel) Programs() []*event.Program {
	k.ScanPrograms()
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clip(k.programs)
}

// ScanPrograms takes note of the programs that were loaded since the last scan
// and are still there. Ids rise, so finding none costs one system call.
func (k *Kernel) ScanPrograms() {
	k.scanning.Lock()
	defer k.scanning.Unlock()
	for {
		id, err := ebpf.ProgramGetNextID(ebpf.ProgramID(k.lastProgram.Load()))
		if err != nil {
			return
		}
		k.lastProgram.Store(uint32(id))
		if program, loaded, err := describeProgram(id); err == nil {
			k.addProgram(program, loaded)
		}
	}
}

func (k *Kernel) addProgram(program *event.Program, loaded uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	keep := len(k.programs) < maxPrograms
	if keep {
		k.programs = append(k.programs, program)
	}
	for _, function := range program.Functions {
		at := extent{function.Address, uint64(function.Size)}
		code := k.jitted.loaded(at)
		if code == nil || code.from < loaded {
			code = &jittedCode{extent: at, from: loaded, until: forever, name: "bpf_prog_" + program.Tag, object: objectBPF}
			if function.Name != "" {
				code.name += "_" + function.Name
			}
			k.jitted.add(code)
		}
		if keep {
			code.lines = function.Lines
		}
	}
}

func describeProgram(id ebpf.ProgramID) (_ *event.Program, loaded uint64, err error) {
	handle, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return nil, 0, err
	}
	defer handle.Close()
	info, err := handle.Info()
	if err != nil {
		return nil, 0, err
	}
	// Each of these is empty if the program has no BTF, or the kernel hides it.
	addresses, _ := info.JitedKsymAddrs()
	sizes, _ := info.JitedFuncLens()
	functions, _ := info.FuncInfos()
	lines, _ := info.LineInfos()
	lineAddresses, _ := info.JitedLineInfos()
	loadTime, _ := info.LoadTime()

	program := &event.Program{ID: uint32(id), Name: info.Name, Type: info.Type.String(), Tag: info.Tag}
	for i := range min(len(addresses), len(sizes)) {
		f := event.Function{Name: info.Name, Address: uint64(addresses[i]), Size: sizes[i]}
		if i < len(functions) {
			f.Name = functions[i].Func.Name
		}
		for j := range min(len(lines), len(lineAddresses)) {
			if offset, line := lineAddresses[j]-f.Address, lines[j].Line; offset < uint64(f.Size) {
				f.Lines = append(f.Lines, event.Line{Offset: uint32(offset), File: line.FileName(), Line: line.LineNumber()})
			}
		}
		if f.Address != 0 && f.Size != 0 {
			program.Functions = append(program.Functions, f)
		}
	}
	return program, uint64(loadTime), nil
}
