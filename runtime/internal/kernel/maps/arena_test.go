package maps

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func TestArenaKeepsAllThatABlobUses(t *testing.T) {
	const keySize, blobAt, room = 8, 16, 200
	random := rand.NewChaCha8([32]byte{1})
	var added []element
	for length := range uint32(2 * room) { // a damaged length too
		e := element{Key: make([]byte, keySize), Value: make([]byte, blobAt+8+room)}
		_, _ = random.Read(e.Key)
		_, _ = random.Read(e.Value)
		binary.NativeEndian.PutUint32(e.Value[blobAt:], length)
		added = append(added, e)
	}
	p := arena{keySize: keySize, valueSize: blobAt + 8 + room, lastBlob: blobAt}
	for _, e := range added {
		p.add(e)
	}
	got := slices.Collect(p.all)
	if len(got) != len(added) {
		t.Fatalf("%d of %d elements came back", len(got), len(added))
	}
	for length, e := range got {
		body := len(e.Value) - blobAt - 8
		if !bytes.Equal(e.Key, added[length].Key) || !bytes.HasPrefix(added[length].Value, e.Value) || body < min(max(length+1, 16), room) || body > length+16 {
			t.Errorf("a blob of %d bytes kept %d, or was changed", length, body)
		}
	}
}

func TestArenaYieldsTheFirstOfEachKey(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	first, second := &arena{keySize: 1, valueSize: 2}, &arena{keySize: 1, valueSize: 2, repeats: true}
	var want []element
	for i := range uint16(600) {
		if i == 400 {
			first.join(second)
		}
		e := element{Key: []byte{byte(random.Uint32())}, Value: binary.NativeEndian.AppendUint16(nil, i)}
		[]*arena{first, second, first}[i/200].add(e)
		if !slices.ContainsFunc(want, func(other element) bool { return other.Key[0] == e.Key[0] }) {
			want = append(want, e)
		}
	}
	if got := slices.Collect(first.all); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
