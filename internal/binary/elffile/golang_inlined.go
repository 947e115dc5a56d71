package elffile

import "bytes"

// Where a _func has what its lines need.
const goFileProgram, goProgramCount, goUnitOffset = 20, 28, 32

// goPlaces is Places by Go's own table. It gives none for inlined code whose function it cannot name.
func (f *File) goPlaces(t *goTable, address uint64) (places []Place) {
	const (
		inlineProgram, inlineTree = 2, 3 // among the programs, and the data, that follow a _func
		// An inlinedCall has the function's name, and an instruction at the line that called it.
		callSize, nameField, parentField = 16, 4, 8
		deepest                          = 256
	)
	symbol, descriptor, ok := t.find(address)
	if !ok || t.descriptorSize == 0 {
		return nil
	}
	field := func(offset uint64) uint32 { return uint32At(t.descriptors, descriptor+offset) }
	programs := uint64(field(goProgramCount))
	for offset := address - symbol.Start; len(places) < deepest; {
		file, line := t.valueAt(field(goFileProgram), offset), t.valueAt(field(goLineProgram), offset)
		if file < 0 || line < 0 {
			return nil
		}
		place := Place{File: string(cString(t.files, uint32At(t.units, 4*(uint64(field(goUnitOffset))+uint64(file))))), Line: int(line)}
		index := int32(-1)
		if programs > inlineProgram {
			index = t.valueAt(field(t.descriptorSize+4*inlineProgram), offset)
		}
		if index < 0 {
			return append(places, place)
		}
		if t.funcData() == 0 {
			return nil
		}
		call := f.Read(t.funcData()+uint64(field(t.descriptorSize+4*(programs+inlineTree)))+callSize*uint64(index), callSize)
		name, parent := uint32At(call, nameField), uint64(uint32At(call, parentField))
		if name == 0 || int(name) >= len(t.names) || t.names[name-1] != 0 || parent >= symbol.Size {
			return nil
		}
		place.Function = string(cString(t.names, name))
		places, offset = append(places, place), parent
	}
	return nil
}

// goFuncData reads moduledata.gofunc, in the versions whose layout is known. That struct has the start of the code.
func (f *File) goFuncData(t *goTable) uint64 {
	const oldest, newest, textField, funcField = 20, 26, 22 * 8, 40 * 8
	if minor := f.GoVersion(); minor < oldest || minor > newest {
		return 0
	}
	if s := f.headers.section(".go.module"); s != nil {
		return f.Pointer(s.Addr + funcField)
	}
	s := f.headers.section(".noptrdata")
	if s == nil {
		return 0
	}
	// It starts with the address of the table.
	isModule := func(address uint64) bool { return bytes.Equal(f.Read(f.Pointer(address), 16), t.data[:16]) }
	data := f.headers.content(".noptrdata", maxTable)
	for at := textField; at+8 <= len(data); at += 8 {
		if module := s.Addr + uint64(at) - textField; le.Uint64(data[at:]) == t.text && isModule(module) {
			return f.Pointer(module + funcField)
		}
	}
	return 0
}
