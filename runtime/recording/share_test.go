package recording

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
	"github.com/ktrace/ktrace/runtime/recording/internal/chunk"
)

func mustRead(t rapid.TB, in io.Reader) *Reader {
	r, err := NewReader(in)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// Each drawn chunk has a few items or none, and the windows are smaller than some of those.
func TestWindowsGiveEveryItemAndGoBack(t *testing.T) {
	type input struct {
		items  items
		want   [][]byte
		places []place // of the items read so far
	}
	rapid.Check(t, func(t *rapid.T) {
		var decoder chunk.Decoder
		inputs := make([]input, 2)
		for i := range inputs {
			file := bytes.NewBufferString("before the recording")
			start := int64(file.Len())
			w, err := chunk.NewWriter(file)
			for _, contents := range rapid.SliceOfN(rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 40), 0, 5), 0, 5).Draw(t, "chunks") {
				var packed []byte
				for _, item := range contents {
					packed = appendText(append(packed, byte(tagOutput)), item)
				}
				err = errors.Join(err, w.Write(packed, false))
				inputs[i].want = append(inputs[i].want, contents...)
			}
			err = errors.Join(err, w.Write(nil, true))
			in := bytes.NewReader(file.Bytes())
			_, seekErr := in.Seek(start, io.SeekStart)
			chunks, readErr := chunk.NewReader(in)
			if err := errors.Join(err, seekErr, readErr); err != nil {
				t.Fatal(err)
			}
			inputs[i].items = newItems(chunks)
			inputs[i].items.share(&decoder, rapid.IntRange(1, 60).Draw(t, "window"))
		}
		in := &inputs[0]
		for range 100 {
			if rapid.Bool().Draw(t, "turn ends") {
				in.items.yield()
				if held := len(in.items.window); held > in.items.windowSize {
					t.Fatalf("the window has %d bytes", held)
				}
				in = &inputs[rapid.IntRange(0, 1).Draw(t, "input")]
			}
			if len(in.places) > 0 && rapid.IntRange(0, 9).Draw(t, "step") == 9 {
				back := rapid.IntRange(0, len(in.places)-1).Draw(t, "back")
				in.items.place = in.places[back]
				in.places = in.places[:back]
			}
			before := in.items.place
			_, item, err := in.items.next()
			if len(in.places) == len(in.want) {
				if !errors.Is(err, io.EOF) {
					t.Fatalf("after the last item: %x, %v", item, err)
				}
				in.items.place = before
				continue
			}
			if want := in.want[len(in.places)]; err != nil || !bytes.Equal(item, want) {
				t.Fatalf("item %d is %x (%v), want %x", len(in.places), item, err, want)
			}
			in.places = append(in.places, before)
		}
	})
}

func largeMap(time uint64, keys uint64) *event.Map {
	m := &event.Map{Schema: stackMapSchema(), Time: time}
	for i := range keys {
		m.Entries = append(m.Entries, event.Entry{Key: stackBlob(0, 10+i), Value: words(nil, 1+i)})
	}
	return m
}

func printMerged(t rapid.TB, files [][]byte, filter Filter, open func([]byte) io.Reader) printed {
	var nodes []Node
	for i, file := range files {
		nodes = append(nodes, Node{fmt.Sprint("n", i), mustRead(t, open(file))})
	}
	var fleet Fleet
	var stdout, stderr strings.Builder
	sink, err := output.New("json", &stdout, output.Options{Names: fleet.Names(), Stderr: &stderr, Stored: true})
	if err != nil {
		t.Fatal(err)
	}
	err = errors.Join(fleet.Replay(sink, nodes, filter), sink.Close())
	return printed{stdout.String(), stderr.String(), fmt.Sprint(err)}
}

// A pipe's reader shares and postpones nothing. The last record relies on names that come with the first map.
func TestFilesMergeAsPipesDo(t *testing.T) {
	schema := recordSchema("kprobe:f")
	withMap := makeRecord(schema, 40, 1, "app", 7)
	withMap.Maps = []*event.Map{largeMap(40, 300)}
	text := &event.Output{Action: object.Cat, Text: []byte("first")} // waits while the others use the decoder
	whole := record(t, text, makeRecord(schema, 10, 1, "app", 7), largeMap(20, 4000), withMap, largeMap(50, 300), makeRecord(schema, 60, 1, "app", 3000))
	other := record(t, largeMap(15, 300), makeRecord(schema, 20, 1, "app", 8), largeMap(55, 300))
	window := largeMap(55, 4000)
	window.Window = true
	flipped := bytes.Clone(whole)
	flipped[len(whole)*3/4] ^= 1
	badEntries := pack(t, slices.Concat(unpack(t, other), appendText([]byte{byte(tagEntries)}, bytes.Repeat([]byte{100}, 2*largeEvent)), []byte{byte(tagMap), 6, 0, 0, 70, 0, 0, 0}))
	for name, files := range map[string][][]byte{
		"whole": {whole, other, whole}, "old": {sample, sample2}, "cut": {whole[:len(whole)*3/4], other}, "flipped": {flipped, other}, "bad entries": {badEntries, whole},
		"windows": {record(t, window), record(t, window)},
	} {
		for _, filter := range []Filter{{}, {Since: time.Unix(0, 30)}, {Nodes: []string{"n1"}}} {
			want := printMerged(t, files, filter, func(file []byte) io.Reader { return bytes.NewBuffer(file) })
			got := printMerged(t, files, filter, func(file []byte) io.Reader { return bytes.NewReader(file) })
			if diff := cmp.Diff(want, got); diff != "" || got.Stdout == "" {
				t.Errorf("%s, with %+v (-pipes +files):\n%.2000s", name, filter, diff)
			}
		}
	}
}

func TestAPipeIsNotShared(t *testing.T) {
	in, out, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	if _, err := out.Write(record(t)); errors.Join(err, out.Close()) != nil {
		t.Fatal(err)
	}
	if mustRead(t, in).share(new(chunk.Decoder), 2) {
		t.Error("a pipe cannot go back")
	}
}

type sinkFunc struct {
	event.Sink
	write func(event.Event) error
}

func (s sinkFunc) Write(e event.Event) error { return s.write(e) }

func TestOnlyTheMapInHandIsHeld(t *testing.T) {
	const keys = 1000
	var file bytes.Buffer
	w, err := NewWriter(&file, Header{}, system{})
	if err != nil {
		t.Fatal(err)
	}
	program := &event.Program{Name: strings.Repeat("p", 2*largeEvent)}
	if err := errors.Join(w.WriteProgram(program), w.WriteProgress(Progress{}), w.Write(largeMap(1, keys)), w.Close()); err != nil {
		t.Fatal(err)
	}
	nodes := make([]Node, 3)
	for i := range nodes {
		nodes[i] = Node{fmt.Sprint("n", i), mustRead(t, bytes.NewReader(file.Bytes()))}
	}
	var fleet Fleet
	maps := 0
	err = fleet.Replay(sinkFunc{write: func(e event.Event) error {
		if _, isMap := e.(*event.Map); !isMap {
			return nil
		}
		for i, node := range nodes {
			if holds := len(node.Reader.names.answers) == keys; holds != (i == maps) {
				t.Errorf("at map %d, node %d holds %d names", maps, i, len(node.Reader.names.answers))
			}
		}
		maps++
		return nil
	}}, nodes, Filter{})
	if err != nil || maps != len(nodes) {
		t.Errorf("%d maps, then %v", maps, err)
	}
}

func TestNextGivesWholeMapsAfterAMergeHasFailed(t *testing.T) {
	r := mustRead(t, bytes.NewReader(record(t, &event.Attached{}, largeMap(1, 1000))))
	var fleet Fleet
	if err := fleet.Replay(sinkFunc{write: func(event.Event) error { return io.ErrClosedPipe }}, []Node{{"n", r}}, Filter{}); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatal(err)
	}
	e, err := r.Next()
	if m, isMap := e.(*event.Map); !isMap || len(m.Entries) != 1000 {
		t.Errorf("got %+v, %v", e, err)
	}
}
