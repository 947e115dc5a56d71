package bundle

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func readAll(file []byte) ([]byte, error) { return read(bytes.NewReader(file), int64(len(file))) }

func TestAnObjectComesBackWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		code := rapid.SliceOf(rapid.Byte())
		executable := slices.Concat(code.Draw(t, "before"), mark, code.Draw(t, "after"))
		object := rapid.SliceOfN(rapid.Byte(), 1, -1).Draw(t, "object")
		file, err := Attach(executable, object)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := readAll(file); err != nil || !bytes.Equal(got, object) {
			t.Fatalf("got %x, %v", got, err)
		}
		if got, err := readAll(file[:rapid.IntRange(0, len(file)-1).Draw(t, "cut")]); err == nil {
			t.Fatalf("a file that was cut short gave %x", got)
		}
		file[rapid.IntRange(len(executable), len(file)-1).Draw(t, "place")] ^= rapid.ByteMin(1).Draw(t, "bits")
		if got, err := readAll(file); err == nil {
			t.Fatalf("a damaged file gave %x", got)
		}
	})
}

func TestAnExecutableNeedsTheMark(t *testing.T) {
	if _, err := Attach([]byte("packed"), []byte("object")); err == nil {
		t.Error("an executable without the mark would run as plain ktrace")
	}
}
