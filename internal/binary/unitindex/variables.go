package unitindex

import "debug/dwarf"

// Variables indexes the variables that each unit gives a place. Some that are declared in functions may be among them.
func Variables(source Source) (Index, error) {
	return build(source, 1<<62, (*scanner).variables)
}

// variables keeps the names of declarations, since a definition that follows one has none of its own.
func (s *scanner) variables(_ entry, add func(name []byte)) error {
	names := map[uint64]value{}
	for !s.Done() {
		start := uint64(s.At)
		switch a := s.next(); {
		case a == nil:
		case a.tag == dwarf.TagVariable:
			name, isPlaced := s.variable(a, names)
			if names[start] = name; isPlaced {
				add(s.text(name, s.Data))
			}
		case a.hasSibling:
			sibling := s.read(a).sibling.number
			s.Take(sibling - uint64(s.At)) // one that lies behind fails
		default:
			s.read(a)
		}
	}
	if s.Failed {
		return errDamaged
	}
	return nil
}

func (s *scanner) variable(a *abbreviation, names map[uint64]value) (name value, isPlaced bool) {
	for _, f := range a.fields {
		switch v := readValue(&s.Cursor, f.form); f.attribute {
		case dwarf.AttrName:
			name = v
		case dwarf.AttrSpecification:
			name = names[v.number]
		case dwarf.AttrLocation:
			isPlaced = true
		}
	}
	return name, isPlaced
}
