package maps

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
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
	p.add(room, func(i int) element { return added[i] })
	p.add(room, func(i int) element { return added[room+i] })
	got := p.elements()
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
