package recording

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

// unpack returns a file's items, and pack makes a file of items. Fuzzing the
// items gets past the checksums, which would stop nearly every changed file.
func unpack(t testing.TB, file []byte) (items []byte) {
	r, err := chunk.NewReader(bytes.NewReader(file))
	for err == nil {
		var contents []byte
		contents, err = r.Next()
		items = append(items, contents...)
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return items
}

func pack(t testing.TB, items []byte) []byte {
	var file bytes.Buffer
	w, err := chunk.NewWriter(&file)
	if err == nil {
		err = w.Write(items, true)
	}
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func seedFiles(f *testing.F) (files [][]byte) {
	generator := streams()
	for seed := range 8 {
		files = append(files, record(f, generator.Example(seed)...))
	}
	return append(files, sample)
}

// report prints a recording in every format, in one pass.
func report(t *testing.T, r *Reader) {
	r.OnProgram = func(*event.Program) {}
	var sinks []event.Sink
	for _, format := range output.Formats() {
		sink, err := output.New(format.Name, io.Discard, output.Options{Names: r.Names(), Zone: r.Header().Zone.Location()})
		if err != nil {
			t.Fatal(err)
		}
		defer sink.Close()
		sinks = append(sinks, sink)
	}
	for e, err := r.Next(); err == nil; e, err = r.Next() {
		for _, sink := range sinks {
			_ = sink.Write(e) // an error is a fine answer to nonsense
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, file := range seedFiles(f) {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if r, err := NewReader(bytes.NewReader(file)); err == nil {
			report(t, r)
		}
	})
}

func FuzzItems(f *testing.F) {
	for _, file := range seedFiles(f) {
		f.Add(unpack(f, file))
	}
	empty := record(f)
	f.Fuzz(func(t *testing.T, items []byte) {
		r, err := NewReader(bytes.NewReader(empty))
		if err != nil {
			t.Fatal(err)
		}
		r.items.window, r.items.chunkSize, r.items.offset = items, len(items), 0
		report(t, r)
	})
}

func TestSoundChunksWithBadItems(t *testing.T) {
	item := func(t tag, contents ...byte) []byte { return appendText([]byte{byte(t)}, contents) }
	start := unpack(t, record(t, makeRecord(recordSchema("kprobe:f"), 1, 1, "app", 1)))
	for want, items := range map[string][]byte{
		"does not start with a header": item(tagClock, '{', '}'),
		"runs past its end":            slices.Concat(start, appendNumbers([]byte{byte(tagRecord)}, 1<<62)),
		"has no schema":                slices.Concat(start, item(tagRecord, 9, 0)),
		"a record has 1 bytes":         slices.Concat(start, item(tagRecord, 0, 0, 1, 0)),
		"fields do not fit it":         slices.Concat(start, item(tagRecord, 0, 0, 40, 0, 1, 7)),
		"frames that are not":          slices.Concat(start, item(tagAnswer, 0, 0, 0, 0, 99)),
		"do not fit":                   slices.Concat(start, item(tagEntries, 100)),
		"record schema":                slices.Concat(start, item(tagRecordSchema, 255, 255, 255, 255)),
	} {
		if _, err := countEvents(pack(t, items)); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if count, err := countEvents(pack(t, slices.Concat(start, item(200, 1, 2)))); count != 1 || !errors.Is(err, io.EOF) {
		t.Errorf("with an unknown item: %d events, then %v", count, err)
	}
}
