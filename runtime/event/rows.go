package event

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"path"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
)

// Rows returns the entries as they are printed. Those of several CPUs are
// combined, and so are keys that turn out to be one once they have names, such
// as one stack in two runs of a program. They are in rising order of Number and
// then of key, and only the last Top are kept. Div is left to the caller.
func (m *Map) Rows(names Names) []Entry {
	return pick(m.Ranking(names))
}

// Ranking returns the entries that Rows does, unsorted, and their indexes in
// order. A large map is much quicker to go through as it lies in memory.
func (m *Map) Ranking(names Names) (entries []Entry, order []int) {
	entries = m.merged(names)
	order = m.Schema.sort(entries)
	if m.Top == 0 || m.Top >= uint64(len(order)) {
		return entries, order
	}
	entries, order = pick(entries, order[len(order)-int(m.Top):]), order[:m.Top]
	for i := range order {
		order[i] = i
	}
	return entries, order
}

func pick(entries []Entry, order []int) []Entry {
	rows := make([]Entry, len(order))
	for i, index := range order {
		rows[i] = entries[index]
	}
	return rows
}

func (m *Map) merged(names Names) []Entry {
	s := m.Schema
	adds := s.Aggregate != object.Plain || s.Additive
	if (s.Keyed || !adds) && !s.Key.Root.Symbolic {
		return m.Entries
	}
	places, count := m.places(names, adds)
	if count == len(m.Entries) {
		return m.Entries
	}
	rows := make([]Entry, 0, count)
	owned := make([]bool, count) // whether a row's value is a copy, which may be changed
	for i, entry := range m.Entries {
		switch row := places[i]; {
		case row == len(rows):
			rows = append(rows, entry)
		case row != noRow && adds:
			if !owned[row] {
				rows[row].Value, owned[row] = bytes.Clone(rows[row].Value), true
			}
			s.Combine(rows[row], entry)
		}
	}
	return rows
}

// noRow is the place of an entry that no CPU has used.
const noRow = -1

// places returns the row of each entry, and the number of rows, which are in the order of their first entries.
func (m *Map) places(names Names, adds bool) (places []int, count int) {
	const digestSize = 16 // a stack's identity is too long to keep
	s, scope := m.Schema, m.Scope(names)
	places, seen := make([]int, len(m.Entries)), make(map[[digestSize]byte]int, len(m.Entries))
	var identity []byte
	var room Stack
	for i, entry := range m.Entries {
		if s.Sharded && !s.Cleared && bytes.Count(entry.Value, []byte{0}) == len(entry.Value) {
			places[i] = noRow
			continue
		}
		identity = scope.appendIdentity(identity[:0], s.Key.Value(entry.Key), false, &room)
		if !adds { // which value came last is not known, so only equal ones merge
			identity = append(identity, entry.Value...)
		}
		sum := sha256.Sum256(identity)
		digest := [digestSize]byte(sum[:])
		row, found := seen[digest]
		if !found {
			row = len(seen)
			seen[digest] = row
		}
		places[i] = row
	}
	return places, len(seen)
}

// Combine adds the value of from to that of into.
func (s *MapSchema) Combine(into, from Entry) {
	put := func(i int, word uint64) { binary.LittleEndian.PutUint64(into.Value[8*i:], word) }
	pair := func(aggregate object.Aggregate, i int) {
		put(i, into.Word(i)+from.Word(i))
		if aggregate == object.Min || aggregate == object.Max {
			put(i+1, max(into.Word(i+1), from.Word(i+1)))
		} else if aggregate != object.Plain {
			put(i+1, into.Word(i+1)+from.Word(i+1))
		}
	}
	switch words := len(into.Value) / 8; {
	case s.Aggregate == object.TSeries:
		for i := 0; i+3 <= words; i += 3 {
			switch {
			case from.Word(i+1) == 0:
			case from.Word(i) > into.Word(i) || into.Word(i+1) == 0:
				put(i, from.Word(i))
				put(i+1, from.Word(i+1))
				put(i+2, from.Word(i+2))
			case from.Word(i) == into.Word(i):
				pair(s.Inner, i+1)
			}
		}
	case (s.Aggregate == object.Min || s.Aggregate == object.Max) && words >= 2:
		pair(s.Aggregate, 0)
	case s.Aggregate == object.Quantiles && words == s.Words():
		for i := range words - 2 {
			put(i, into.Word(i)+from.Word(i))
		}
		pair(object.Max, words-2)
	default:
		for i := range words {
			put(i, into.Word(i)+from.Word(i))
		}
	}
}

// appendIdentity appends bytes that are equal for keys that mean the same, on one machine or on any.
func (s Scope) appendIdentity(dst []byte, v decode.Value, anywhere bool, room *Stack) []byte {
	switch v.Type.Kind {
	case decode.Tuple, decode.Struct:
		for i := range v.Type.Members {
			dst = s.appendIdentity(dst, v.Member(i), anywhere, room)
		}
		return dst
	case decode.Stack:
		stack := s.StackIn(room, v)
		dst = binary.AppendUvarint(dst, uint64(len(stack.Frames)))
		for i := range stack.Frames {
			if v.Type.Mode == "raw" {
				dst = binary.AppendUvarint(dst, stack.Frames[i].Address)
			} else {
				dst = appendFrameIdentity(dst, &stack.Frames[i], anywhere)
			}
		}
		return dst
	case decode.Branches:
		branches := s.Branches(v)
		dst = binary.AppendUvarint(dst, uint64(len(branches)))
		for i := range branches {
			dst = appendFrameIdentity(appendFrameIdentity(dst, &branches[i].From, anywhere), &branches[i].To, anywhere)
		}
		return dst
	case decode.Ksym, decode.Usym:
		// A symbol is printed without its offset.
		frame := s.Symbol(v)
		frame.Offset, frame.File, frame.Line = 0, "", 0
		return appendFrameIdentity(dst, &frame, anywhere)
	case decode.Named, decode.Cgroup, decode.Username:
		// A pod has many cgroups.
		if name := s.Names.Name(v.Type.Tag, v.Uint(), v.Type.Text); v.Type.Kind == decode.Named || anywhere && name != "" {
			return append(append(append(dst, 0xff), name...), 0)
		}
	}
	content := v.Bytes()
	dst = binary.AppendUvarint(append(dst, byte(content.State)), content.Address+uint64(content.Digest))
	return append(binary.AppendUvarint(dst, uint64(len(content.Data))), content.Data...)
}

func appendFrameIdentity(dst []byte, f *Frame, anywhere bool) []byte {
	place := f.Offset
	switch {
	case f.Marker != "":
		place = 0
	case f.Symbol != "":
	case f.Object != "" && f.FileOffset != 0:
		place = f.FileOffset
	default:
		place = f.Address
	}
	file := f.Object
	if anywhere { // machines keep one program in different folders
		file = path.Base(file)
	}
	// Static functions of one name differ in their source.
	for _, text := range [...]string{f.Marker, f.Symbol, file, f.File} {
		dst = append(append(dst, text...), 0)
	}
	if f.Guessed {
		dst = append(dst, '?', 0)
	}
	return binary.AppendUvarint(binary.AppendUvarint(dst, place), uint64(f.Line))
}
