package bundle

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func read(file []byte) ([]byte, error) { return Read(bytes.NewReader(file), int64(len(file))) }

func TestAnObjectComesBackWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		executable := rapid.SliceOf(rapid.Byte()).Draw(t, "executable")
		object := rapid.SliceOfN(rapid.Byte(), 1, -1).Draw(t, "object")
		if got, err := read(executable); got != nil || err != nil {
			t.Fatalf("a plain executable gave %x, %v", got, err)
		}
		var written bytes.Buffer
		if err := Write(&written, bytes.NewReader(executable), object); err != nil {
			t.Fatal(err)
		}
		file := written.Bytes()
		if got, err := read(file); err != nil || !bytes.Equal(got, object) || !bytes.HasPrefix(file, executable) {
			t.Fatalf("got %x, %v", got, err)
		}
		file[rapid.IntRange(len(executable), len(file)-len(magic)-1).Draw(t, "place")] ^= rapid.ByteMin(1).Draw(t, "bits")
		if got, err := read(file); err == nil {
			t.Fatalf("a damaged file gave %x", got)
		}
	})
}
