package recording

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cilium/ebpf"
)

// Program is the kernel's description (bpf_prog_info) of a BPF program that was alive during the run.
type Program struct {
	ID   uint32 `json:"id"`
	Name string `json:"name"`
	Type string `json:"type"`
	Tag  string `json:"tag"`
	// Functions is empty where the kernel hides its addresses.
	Functions []Function `json:"functions,omitempty"`
}

// Function is the machine code of one function of a BPF program.
type Function struct {
	Name    string `json:"name,omitempty"`
	Address uint64 `json:"address"`
	Size    uint32 `json:"size"`
	Lines   []Line `json:"lines,omitempty"`
}

// Line gives the source of a function's code from Offset to the next Line.
type Line struct {
	Offset uint32 `json:"offset"`
	File   string `json:"file"`
	Line   uint32 `json:"line"`
}

// ProgramScanner finds the BPF programs in the kernel. The zero value has seen none.
type ProgramScanner struct {
	last    ebpf.ProgramID
	refused bool
}

// Scan describes the programs that were loaded since the last call and are still
// there. The kernel gives rising ids, so finding none costs one system call.
// If the kernel refuses the list, only the first call says so.
func (s *ProgramScanner) Scan() ([]*Program, error) {
	var programs []*Program
	for !s.refused {
		id, err := ebpf.ProgramGetNextID(s.last)
		if errors.Is(err, fs.ErrNotExist) {
			return programs, nil
		} else if err != nil {
			s.refused = true
			return programs, fmt.Errorf("list BPF programs: %w", err)
		}
		s.last = id
		if program, err := describeProgram(id); err == nil {
			programs = append(programs, program)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return programs, fmt.Errorf("describe BPF program %d: %w", id, err)
		}
	}
	return nil, nil
}

func describeProgram(id ebpf.ProgramID) (*Program, error) {
	loaded, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return nil, err
	}
	defer loaded.Close()
	info, err := loaded.Info()
	if err != nil {
		return nil, err
	}
	// Each of these is empty if the program has no BTF, or the kernel hides it.
	addresses, _ := info.JitedKsymAddrs()
	sizes, _ := info.JitedFuncLens()
	functions, _ := info.FuncInfos()
	lines, _ := info.LineInfos()
	lineAddresses, _ := info.JitedLineInfos()

	program := &Program{ID: uint32(id), Name: info.Name, Type: info.Type.String(), Tag: info.Tag}
	for i := range min(len(addresses), len(sizes)) {
		f := Function{Address: uint64(addresses[i]), Size: sizes[i]}
		if i < len(functions) {
			f.Name = functions[i].Func.Name
		}
		for j := range min(len(lines), len(lineAddresses)) {
			if offset, line := lineAddresses[j]-f.Address, lines[j].Line; offset < uint64(f.Size) {
				f.Lines = append(f.Lines, Line{Offset: uint32(offset), File: line.FileName(), Line: line.LineNumber()})
			}
		}
		program.Functions = append(program.Functions, f)
	}
	return program, nil
}
