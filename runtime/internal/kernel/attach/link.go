package attach

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
)

// The programs of bpf/cc/support/args_entry.h and user_return.h.
const (
	saveCall, dropCall = "kt_save_call", "kt_drop_call"
	// If isOwnReturn gives 0, the programs after it do not run.
	isOwnReturn = "kt_is_own_return"
	checkDepth  = "kt_check_depth"
	depart      = "kt_depart"

	saveEntry = "kt_save_entry"
	dropEntry = "kt_drop_entry"
)

// A part is one program of the object, with the values for its relocations.
type part struct {
	name    string
	patches map[int]patch
}

// relocationIn returns the number of the relocation that an instruction is, if it is one.
func relocationIn(instruction *asm.Instruction) (number int, isField, ok bool) {
	if !instruction.IsConstantLoad(asm.DWord) || uint64(instruction.Constant)>>32 != object.RelocationMagic {
		return 0, false, false
	}
	low := uint32(instruction.Constant)
	return int(low &^ fieldBit), low&fieldBit != 0, true
}

// relocationsIn lists the relocations that a program has, in order.
func relocationsIn(instructions asm.Instructions) (numbers []int) {
	for i := range instructions {
		if number, _, ok := relocationIn(&instructions[i]); ok {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// filled returns a copy of a program with its relocations filled.
func filled(instructions asm.Instructions, patches map[int]patch) asm.Instructions {
	result := make(asm.Instructions, 0, len(instructions))
	for i := 0; i < len(instructions); i++ {
		first := instructions[i]
		number, isField, ok := relocationIn(&first)
		patch := patches[number]
		if ok {
			first.Constant = int64(patch.value)
		}
		if !ok || !isField || i+1 == len(instructions) {
			result = append(result, first)
			continue
		}
		i++
		load := instructions[i]
		load.OpCode, load.Offset = load.OpCode.SetSize(patch.width), int16(patch.value)
		if patch.addend == 0 {
			result = append(result, first, load)
			continue
		}
		// These three fill the slots of those two, so no jump changes.
		result = append(result, asm.Mov.Imm(load.Dst, 0).WithMetadata(first.Metadata), load, asm.Add.Imm(load.Dst, patch.addend))
	}
	return result
}

// doneLabel is where a joined program ends.
const doneLabel = "kt_done"

// opening is the first instruction of a function that takes the context, and keeps it in R6.
func opening(name string, linkage btf.FuncLinkage) asm.Instruction {
	return btf.WithFuncMetadata(asm.Mov.Reg(asm.R6, asm.R1), &btf.Func{
		Name: name, Linkage: linkage, Type: &btf.FuncProto{
			Return: &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed},
			Params: []btf.FuncParam{{Name: "ctx", Type: &btf.Pointer{Target: &btf.Void{}}}},
		},
	}).WithSymbol(name).WithSource(asm.Comment(name))
}

// join makes one program that runs several in order, and keeps one copy of each
// function that they share. For an iterator it skips the last call, which has no object.
func join(programs []asm.Instructions, in layout) asm.Instructions {
	const firstObject = 8
	joined := asm.Instructions{opening("kt_blocks", btf.GlobalFunc)}
	if in == cursor {
		joined = append(joined, asm.LoadMem(asm.R2, asm.R6, firstObject, asm.DWord), asm.JEq.Imm(asm.R2, 0, doneLabel))
	}
	for _, program := range programs {
		joined = append(joined, asm.Mov.Reg(asm.R1, asm.R6), asm.Call.Label(program[0].Symbol()))
		if program[0].Symbol() == isOwnReturn {
			joined = append(joined, asm.JEq.Imm32(asm.R0, 0, doneLabel))
		}
	}
	var result int32
	if in == record { // 0 would hide the event from perf's other users
		result = 1
	}
	joined = append(joined, asm.Mov.Imm(asm.R0, result).WithSymbol(doneLabel), asm.Return())

	present := map[string]bool{}
	for _, program := range programs {
		keep := false
		for i, instruction := range program {
			function := btf.FuncMetadata(&instruction)
			if symbol := instruction.Symbol(); function != nil || i == 0 {
				keep, present[symbol] = !present[symbol], true
			}
			// Only a static function is verified with its caller's context.
			if i == 0 && function != nil {
				instruction = btf.WithFuncMetadata(instruction, &btf.Func{Name: function.Name, Type: function.Type, Linkage: btf.StaticFunc})
			}
			if keep {
				joined = append(joined, instruction)
			}
		}
	}
	return joined
}

// assemble returns the program that runs the parts under a mechanism.
func (p *Probes) assemble(m *mechanism, parts []part) (*ebpf.ProgramSpec, error) {
	programs := make([]asm.Instructions, len(parts))
	for i, part := range parts {
		programs[i] = filled(p.spec.Programs[part.name].Instructions, part.patches)
	}
	spec := *p.spec.Programs[parts[0].name]
	spec.Type, spec.AttachType, spec.AttachTo = m.programType, m.attachType, ""
	spec.Instructions = programs[0]
	if len(programs) > 1 || m.layout == cursor {
		spec.Instructions = join(programs, m.layout)
	}
	for i := range spec.Instructions {
		if instruction := &spec.Instructions[i]; instruction.IsLoadFromMap() && instruction.Reference() != "" {
			created := p.maps[instruction.Reference()]
			if created == nil {
				return nil, fmt.Errorf("the object is damaged: it lacks the map %s", instruction.Reference())
			}
			if err := instruction.AssociateMap(created); err != nil {
				return nil, err
			}
		}
	}
	return &spec, nil
}
