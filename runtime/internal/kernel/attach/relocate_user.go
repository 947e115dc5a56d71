package attach

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/typetag"
)

// The flags in relocationUserFlags; see locate.h.
const (
	hasArgumentOperations = 1 << iota
	hasValueOperations
	hasGoroutine
	countsCalls
)

func (f patcher) userFlags() (flags uint64) {
	arguments, values := f.site.ops()
	if arguments != nil {
		flags |= hasArgumentOperations
	}
	if values != nil {
		flags |= hasValueOperations
	}
	if f.site.Go {
		flags |= hasGoroutine
	}
	if f.site.pairsReturns() {
		flags |= countsCalls
	}
	return flags
}

func (f patcher) atExit() bool {
	return f.stage == atReturn && f.site.Exits != nil || f.stage == atDeparture
}

func (f patcher) returnAddressSize() int {
	if f.site.Narrow {
		return 4
	}
	return probe.Host().ReturnAddressSize
}

// returnAddress locates it at a function's entry, or at a return instruction.
func (f patcher) returnAddress() (patch, error) {
	if link := probe.Host().Link; link != "" {
		return f.register(link)
	}
	return readFrom(fromStack, 0, 64-8*f.returnAddressSize()), nil
}

// scriptRegister has a return instruction show the registers as they are once it has run.
func (f patcher) scriptRegister(name string) (patch, error) {
	arch := probe.Host()
	switch usual := cmp.Or(arch.Aliases[name], name); {
	case f.atExit() && usual == arch.InstructionPointer:
		return f.returnAddress()
	case f.atExit() && usual == arch.StackPointer:
		return readFrom(fromSP, f.returnAddressSize(), 0), nil
	}
	return f.register(name)
}

// unusualArgument locates argN where the C convention's Nth register does not have it.
func (f patcher) unusualArgument(index int) (patch, error) {
	arch := probe.Host()
	switch {
	case f.site.Copy:
		name, _ := numberedName(f.site.Site, index)
		return f.member(object.Relocation{Name: name})
	case f.site.Narrow && f.program.EntryArgs:
		return readFrom(fromEntry, arch.NumberedOffset(index), 0), nil
	case f.site.Narrow:
		return readFrom(fromStack, 4+4*index, 32), nil
	case index < len(arch.Arguments) && slices.Contains(f.argumentRegisters(), arch.Arguments[index]):
		return readFrom(fromEntry, 8*slices.Index(f.argumentRegisters(), arch.Arguments[index]), 0), nil
	}
	return patch{}, fmt.Errorf("a Go function gets nothing in the register of arg%d; use args", index)
}

// numberedName returns the argument that argN stands for in a copy of a function, if that can be read as a word.
func numberedName(site *probe.Site, index int) (string, bool) {
	signature, _ := site.Signature()
	if signature == nil || index >= len(signature.Numbered) {
		return "", false
	}
	member, found := signature.Arg(signature.Numbered[index])
	_, inMemory := typetag.InMemory(member.Type)
	return member.Name, found && !inMemory
}

func (f patcher) value(relocation object.Relocation) (patch, error) {
	signature, err := f.site.Signature()
	if err != nil {
		return patch{}, err
	}
	member, found := cmp.Or(signature.Locals, signature.Results).Arg(relocation.Name)
	if !found {
		return patch{}, fmt.Errorf("it has no value %s", relocation.Name)
	}
	return constant(uint64(int(member.Offset.Bytes()) + 8*relocation.Index)), nil
}

// What the relocation of a program's symbol counts from.
const (
	baseNone = iota
	baseInstruction
)

func (f patcher) userBase() uint64 {
	if !f.site.Kind.Traits().User {
		return baseNone
	}
	if _, fixed, err := f.probes.options.Finder.Programs().UserFile(f.site.Site); fixed || err != nil { // userSymbol reports the error
		return baseNone
	}
	return baseInstruction
}

func (f patcher) userSymbol(name string) (patch, error) {
	symbol, err := f.probes.options.Finder.Programs().UserSymbol(f.site.Site, name)
	if err != nil || f.userBase() == baseNone {
		return constant(symbol.Address), err
	}
	return constant(symbol.Address - f.site.Address), nil
}
