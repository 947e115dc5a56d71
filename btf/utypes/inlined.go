package utypes

import (
	"debug/dwarf"
	"slices"
)

// Units returns how many units the program has. A search goes through them one at a time, so that no step takes long.
func (p *Program) Units() (count int, err error) {
	err = p.run(func() { count = len(p.allUnits()) })
	return count, err
}

// Instance is one place where a function is inlined.
type Instance struct {
	// Function is the name that its symbol would have.
	Function string
	Entry    dwarf.Offset
	// Starts has one address or, where the optimiser has repeated the code, several. It is empty if no code is left.
	Starts []uint64
	Ranges [][2]uint64
}

// Inlined lists a unit's instances of a function. For the name "" it lists those of all functions, without their addresses.
func (p *Program) Inlined(unit int, name string) (instances []Instance, err error) {
	err = p.run(func() {
		u, symbols := p.allUnits()[unit], map[dwarf.Offset]string{}
		p.open(u)
		p.each(u, func(entry *dwarf.Entry, parents []*dwarf.Entry) {
			origin, has := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
			if entry.Tag != dwarf.TagInlinedSubroutine || !has {
				return
			}
			symbol, known := symbols[origin]
			// An artificial function, such as a fortified memcpy, goes on to call the real one.
			if !known && !flag(p.having(entry, dwarf.AttrArtificial), dwarf.AttrArtificial) {
				symbol = p.symbolOf(entry)
			}
			switch symbols[origin] = symbol; {
			case symbol == "":
			case name == "":
				instances = append(instances, Instance{Function: symbol})
			case name == symbol && !p.isOwnPart(entry) && p.isLinked(u, parents):
				instance := Instance{Function: symbol, Entry: entry.Offset, Ranges: p.ranges(u, entry)}
				instance.Starts = p.starts(u, entry, instance.Ranges)
				instances = append(instances, instance)
			}
		})
	})
	return instances, err
}

// isLinked reports whether the innermost function among some entries has code in the program.
func (p *Program) isLinked(u *unit, parents []*dwarf.Entry) bool {
	for _, parent := range slices.Backward(parents) {
		if parent.Tag == dwarf.TagSubprogram {
			ranges := p.ranges(u, parent)
			return len(ranges) > 0 && ranges[0][0] != 0
		}
	}
	return false
}

func (p *Program) declared(entry *dwarf.Entry) (line, column int) {
	l, _ := number(p.having(entry, dwarf.AttrDeclLine), dwarf.AttrDeclLine)
	c, _ := number(p.having(entry, dwarf.AttrDeclColumn), dwarf.AttrDeclColumn)
	return int(l), int(c)
}

// isOwnPart reports whether an instance is no call, but a part that gcc split off its function and has put back.
func (p *Program) isOwnPart(instance *dwarf.Entry) bool {
	line, column := p.declared(instance)
	return column != 0 && sectionOffset(instance, dwarf.AttrCallLine) == uint64(line) && sectionOffset(instance, dwarf.AttrCallColumn) == uint64(column)
}

func (p *Program) starts(u *unit, instance *dwarf.Entry, ranges [][2]uint64) (starts []uint64) {
	if first, marked := instance.Val(dwarf.AttrEntrypc).(uint64); marked {
		starts = append(starts, first)
		// gcc names only one entry of an unrolled call, but each has a row at the function's own name.
		line, column := p.declared(instance)
		for _, r := range ranges {
			for _, row := range p.statements(u, r[0], r[1]) {
				if row.line == line && row.column == column && column != 0 && !slices.Contains(starts, row.address) {
					starts = append(starts, row.address)
				}
			}
		}
	} else if len(ranges) > 0 {
		starts = append(starts, ranges[0][0])
	}
	return starts
}
