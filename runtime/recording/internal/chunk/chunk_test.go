package chunk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// build returns a whole file, and the offset at which each chunk ends.
func build(t rapid.TB, chunks ...[]byte) (file []byte, ends []int) {
	var out bytes.Buffer
	w, err := NewWriter(&out)
	if err != nil {
		t.Fatal(err)
	}
	for i, contents := range chunks {
		if err := w.Write(contents, i == len(chunks)-1); err != nil {
			t.Fatal(err)
		}
		ends = append(ends, out.Len())
	}
	return out.Bytes(), ends
}

func readAll(file []byte) (chunks [][]byte, err error) {
	r, err := NewReader(bytes.NewReader(file))
	for err == nil {
		var contents []byte
		if contents, err = r.Next(); err == nil {
			chunks = append(chunks, bytes.Clone(contents))
		}
	}
	return chunks, err
}

var sample = [][]byte{[]byte("first"), bytes.Repeat([]byte("second"), 100), []byte("third")}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 1, 5).Draw(t, "chunks")
		file, _ := build(t, want...)
		got, err := readAll(file)
		if !errors.Is(err, io.EOF) || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("read %q, %v", got, err)
		}
	})
}

func TestEveryCutKeepsTheWholeChunks(t *testing.T) {
	file, ends := build(t, sample...)
	for cut := 1; cut < len(file); cut++ {
		whole, _ := slices.BinarySearch(ends, cut+1)
		if got, err := readAll(file[:cut]); !errors.Is(err, ErrCutShort) || len(got) != whole {
			t.Fatalf("cut at %d: %d chunks and %v, want %d", cut, len(got), err, whole)
		}
	}
}

func TestZerosLeftByACrash(t *testing.T) {
	file, ends := build(t, sample...)
	for _, cut := range []int{ends[0], ends[0] + 10, ends[0] + headerSize + 3} {
		got, err := readAll(slices.Concat(file[:cut], make([]byte, 100_000)))
		if !errors.Is(err, ErrCutShort) || len(got) != 1 {
			t.Errorf("zeros from %d: %d chunks and %v", cut, len(got), err)
		}
	}
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	file, _ := build(t, sample...)
	for bit := range 8 * len(file) {
		want := ErrDamaged
		if bit/8 < len(magic) {
			want = ErrNotRecording
		}
		file[bit/8] ^= 1 << (bit % 8)
		if _, err := readAll(file); !errors.Is(err, want) {
			t.Fatalf("bit %d: %v, want %v", bit, err, want)
		}
		file[bit/8] ^= 1 << (bit % 8)
	}
}

func TestRefusals(t *testing.T) {
	file, ends := build(t, sample...)
	newer := bytes.Clone(file)
	binary.LittleEndian.PutUint32(newer[len(magic):], Version+1)
	seal(newer[:preambleSize])
	claim := func(h header) []byte {
		block := make([]byte, headerSize)
		h.put(block)
		return slices.Concat(file[:preambleSize], block)
	}
	for name, test := range map[string]struct {
		file []byte
		want error
	}{
		"empty":             {nil, ErrNotRecording},
		"text":              {[]byte("hello\n"), ErrNotRecording},
		"newer":             {newer, ErrNewerVersion},
		"missing chunk":     {slices.Concat(file[:ends[0]], file[ends[1]:]), ErrDamaged},
		"two files":         {slices.Concat(file, file), ErrDamaged},
		"huge size":         {claim(header{size: 1 << 31}), ErrDamaged},
		"huge stored size":  {claim(header{stored: 1 << 31}), ErrDamaged},
		"size from nothing": {claim(header{size: MaxSize}), ErrDamaged},
		"absent bytes":      {claim(header{size: MaxSize, stored: MaxSize}), ErrCutShort},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readAll(test.file)
		runtime.ReadMemStats(&after)
		if !errors.Is(err, test.want) {
			t.Errorf("%s: %v, want %v", name, err, test.want)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 4<<20 {
			t.Errorf("%s: allocated %d bytes", name, used)
		}
	}
}
