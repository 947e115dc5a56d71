package event

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
)

// Total adds up snapshots of one map from several machines.
//
// Two keys are one if they have the same names, whatever their addresses and ids. Those can also be
// equal and mean different things, so a key that is kept has each replaced by the number of its answer.
type Total struct {
	sum     Map
	rows    map[[sha256.Size]byte]int
	answers answers
	// Overflowed is set once a key's total has not fitted 64 bits.
	Overflowed bool
}

// Adds reports whether a map's values can be added up, and its keys mean the same everywhere.
func (s *MapSchema) Adds() bool {
	return (s.Additive || s.Aggregate != object.Plain && s.Aggregate != object.TSeries) && !holdsTime(s.Key.Root)
}

func holdsTime(t *decode.Type) bool {
	return t.Kind == decode.Time || slices.ContainsFunc(t.Members, func(m decode.Member) bool { return holdsTime(m.Type) })
}

// Add reports false, and adds nothing, if the snapshot is not of the same shape as the first.
func (t *Total) Add(m *Map, names Names) bool {
	if t.rows == nil {
		t.sum, t.rows = *m, map[[sha256.Size]byte]int{}
		t.sum.Entries = nil
	}
	s, ours, theirs := t.sum.Schema, t.sum.Schema.Aggregation, m.Schema.Aggregation
	if ours.HasTotal, theirs.HasTotal = false, false; ours != theirs || s.IsSigned() != m.Schema.IsSigned() || !sameShape(s.Key.Root, m.Schema.Key.Root) {
		return false
	}
	scope := m.Scope(names)
	var identity []byte
	var room Stack
	for _, entry := range m.merged(names) {
		identity = scope.appendIdentity(identity[:0], s.Key.Value(entry.Key), true, &room)
		digest := sha256.Sum256(identity)
		if i, seen := t.rows[digest]; seen {
			t.Overflowed = t.Overflowed || s.overflows(t.sum.Entries[i], entry)
			s.Combine(t.sum.Entries[i], entry)
			continue
		}
		kept := Entry{bytes.Clone(entry.Key), bytes.Clone(entry.Value)}
		s.Key.Value(kept.Key).Walk(func(v decode.Value) { t.answers.keep(scope, v) })
		t.rows[digest], t.sum.Entries = len(t.sum.Entries), append(t.sum.Entries, kept)
	}
	return true
}

func sameShape(a, b *decode.Type) bool {
	return a.Kind == b.Kind && a.Size == b.Size && a.Tag == b.Tag && a.Signed == b.Signed &&
		slices.EqualFunc(a.Members, b.Members, func(x, y decode.Member) bool { return x.Offset == y.Offset && sameShape(x.Type, y.Type) })
}

func (s *MapSchema) overflows(a, b Entry) bool {
	if s.Aggregate != object.Sum && s.Aggregate != object.Avg && s.Aggregate != object.Stats {
		return false
	}
	x, y := a.Word(1), b.Word(1)
	if s.Signed {
		return int64((x^(x+y))&(y^(x+y))) < 0
	}
	return x+y < x
}

// Sum returns the map, with the time of the first snapshot, and the names that go with it.
func (t *Total) Sum() (*Map, Names) { return &t.sum, &t.answers }

// answers is a Names for values whose first word has been replaced by an index, from 1.
type answers []answer

type answer struct {
	stack    *Stack
	branches []Branch
	frame    *Frame
	name     string
}

func (a *answers) keep(scope Scope, v decode.Value) {
	data := v.Bytes().Data
	if len(data) < 8 {
		return
	}
	var kept answer
	switch v.Type.Kind {
	case decode.Stack:
		kept.stack = scope.Stack(v)
	case decode.Branches:
		kept.branches = scope.Branches(v)
	case decode.Ksym, decode.Usym:
		kept.frame = new(scope.Symbol(v))
	case decode.Cgroup, decode.Username, decode.Named:
		if kept.name = scope.Names.Name(v.Type.Tag, v.Uint(), v.Type.Text); kept.name == "" && v.Type.Kind == decode.Username {
			kept.name = strconv.FormatUint(v.Uint(), 10)
		}
	default:
		return
	}
	*a = append(*a, kept)
	binary.LittleEndian.PutUint64(data, uint64(len(*a)))
}

func (a *answers) at(index uint64) answer {
	if index-1 >= uint64(len(*a)) {
		return answer{}
	}
	return (*a)[index-1]
}

func (a *answers) of(blob []byte) answer { return a.at(Entry{Value: blob}.Word(0)) }

func (a *answers) Stack(_ typetag.Kind, blob []byte) *Stack {
	if stack := a.of(blob).stack; stack != nil {
		return stack
	}
	return &Stack{}
}

func (a *answers) Branches(blob []byte) []Branch { return a.of(blob).branches }

func (a *answers) UserSymbol(blob []byte) Frame { return a.Symbol(0, Entry{Value: blob}.Word(0), 0) }

func (a *answers) Symbol(_ uint32, address, _ uint64) Frame {
	if frame := a.at(address).frame; frame != nil {
		return *frame
	}
	return Frame{Address: address}
}

func (a *answers) Name(_ typetag.Kind, number uint64, _ string) string { return a.at(number).name }
