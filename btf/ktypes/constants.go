package ktypes

// SoleEnumerator is Enumerator, but it finds none where two enums give one name different values.
func (k *Kernel) SoleEnumerator(name string) (value int64, found bool) {
	for raw := range k.each {
		for _, other := range raw.constants()[name] {
			if found && other != value {
				return 0, false
			}
			value, found = other, true
		}
		if found && raw.base == nil {
			break
		}
	}
	return value, found
}

func (r *rawBTF) readConstants() map[string][]int64 {
	constants := map[string][]int64{}
	for _, t := range r.all(enumKinds) {
		for i := range t.items() {
			item := t.item(i)
			value := int64(item.word(1))
			if t.kind() == kindEnum64 {
				value |= int64(item.word(2)) << 32
			} else if t.flag() || value >= 1<<32-maxErrno { // BTF before Linux 6.0 has no signs
				value = int64(int32(value))
			}
			name := r.text(item.nameOffset())
			constants[name] = append(constants[name], value)
		}
	}
	return constants
}

const maxErrno = 4095
