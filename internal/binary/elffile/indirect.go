package elffile

import "slices"

// SlotsFor returns the slots of the GOT into which the loader puts a function that has a name, or else the choice of a resolver in this file.
func (f *File) SlotsFor(name string, resolver uint64) (slots []uint64) {
	table := f.imports()
	for address, slot := range table.slots {
		if slot.resolver != 0 && slot.resolver == resolver || slot.resolver == 0 && string(cString(table.names, slot.name)) == name {
			slots = append(slots, address)
		}
	}
	slices.Sort(slots)
	return slots
}
