package output

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/cilium/ebpf/btf"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/capture"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func words(values ...uint64) []byte {
	var data []byte
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, value)
	}
	return data
}

// printed returns what a format prints for some events, in UTC.
func printed(t testing.TB, format string, options Options, events ...event.Event) string {
	t.Helper()
	var out bytes.Buffer
	options.Names, options.Zone = pagedNames{}, time.UTC
	sink, err := New(format, &out, options)
	must(t, err)
	for _, e := range events {
		must(t, sink.Write(e))
	}
	must(t, sink.Close())
	return out.String()
}

// pagedNames has a function in each page, and the same functions every 4 GiB.
type pagedNames struct{}

func (n pagedNames) Stack(_ typetag.Kind, blob []byte) *event.Stack {
	stack := &event.Stack{Source: event.SourceFP}
	for i := 8; i+8 <= len(blob); i += 8 {
		stack.Frames = append(stack.Frames, n.Symbol(1, binary.LittleEndian.Uint64(blob[i:]), 0))
	}
	return stack
}

func (pagedNames) Symbol(_ uint32, address, _ uint64) event.Frame {
	return event.Frame{Address: address, Symbol: fmt.Sprint("f", uint32(address)>>12), Offset: address & 0xfff, Object: "/bin/app"}
}

func (pagedNames) Branches([]byte) []event.Branch { return nil }
func (pagedNames) UserSymbol([]byte) event.Frame  { return event.Frame{} }
func (pagedNames) Name(mark typetag.Kind, _ uint64, _ string) string {
	return map[typetag.Kind]string{typetag.Username: "root", typetag.Cgroup: "unified:/"}[mark]
}

// datum is a value as a probe would send it. Its size is a multiple of 8.
type datum struct {
	name string
	t    btf.Type
	data []byte
}

func (d datum) as(name string) datum {
	d.name = name
	return d
}

func signed(n int64) datum {
	return datum{t: &btf.Int{Name: "s64", Size: 8, Encoding: btf.Signed}, data: words(uint64(n))}
}

func unsigned(n uint64) datum { return datum{t: &btf.Int{Name: "u64", Size: 8}, data: words(n)} }

func marked(tag typetag.Tag, data []byte) datum {
	u8 := &btf.Int{Name: "u8", Size: 1}
	return datum{t: &btf.Typedef{Name: tag.String(), Type: &btf.Array{Index: u8, Type: u8, Nelems: uint32(len(data))}}, data: data}
}

func blobOf(tag typetag.Tag, mark uint32, content []byte) datum {
	data := make([]byte, wire.BlobHeader+64)
	copy(data, words(uint64(len(content))|uint64(mark)<<32))
	copy(data[wire.BlobHeader:], content)
	return marked(tag, data)
}

func str(text string) datum { return cutString(text, wire.BlobWhole) }

func cutString(text string, digest uint32) datum {
	return blobOf(typetag.Tag{Kind: typetag.String}, digest, []byte(text))
}

func stackOf(mode string, frames ...uint64) datum {
	return blobOf(typetag.Tag{Kind: typetag.Ustack, Mode: mode}, wire.BlobWhole, words(append([]uint64{1}, frames...)...))
}

func structOf(skip int, parts ...datum) datum {
	t, data := &btf.Struct{}, make([]byte, skip)
	for i, part := range parts {
		if part.name == "" {
			part.name = fmt.Sprint("v", i)
		}
		t.Members = append(t.Members, btf.Member{Name: part.name, Type: part.t, Offset: btf.Bits(8 * len(data))})
		data = append(data, part.data...)
	}
	t.Size = uint32(len(data))
	return datum{t: t, data: data}
}

func tuple(parts ...datum) datum {
	d := structOf(0, parts...)
	d.t = &btf.Typedef{Name: typetag.Tag{Kind: typetag.Tuple}.String(), Type: d.t}
	return d
}

func planFor(t testing.TB, d datum) *decode.Plan {
	t.Helper()
	if d.t == nil {
		d.t = &btf.Void{}
	}
	plan, err := capture.PlanOf(d.t)
	must(t, err)
	return plan
}

// recordOf returns a record from cat/4121, an hour and a half second after boot.
func recordOf(t testing.TB, action object.Action, format string, fields ...datum) *event.Record {
	t.Helper()
	all := structOf(wire.HeaderSize, fields...)
	copy(all.data, append(words(uint64(time.Hour+time.Second/2), 0, 4121|4122<<32), "cat"...))
	return &event.Record{CPU: 1, Data: all.data, Schema: &event.Schema{
		Action: action, Probe: "kprobe:f", Format: event.Text(format), Plan: planFor(t, all),
		Place: event.Place{File: "a.kt", Line: 2, Column: 3, EndColumn: 9}, Wording: event.Wording{Trailer: ".."},
	}}
}

// mapOf returns a map @m from keys and values in turn. The zero datum is no key.
func mapOf(t testing.TB, aggregation object.Aggregation, pairs ...datum) *event.Map {
	t.Helper()
	m := &event.Map{Schema: &event.MapSchema{
		Map:     object.Map{Name: "@m", Keyed: pairs[0].t != nil, Aggregation: aggregation},
		Wording: event.Wording{Trailer: ".."}, Key: planFor(t, pairs[0]), Value: planFor(t, pairs[1]),
	}}
	for i := 0; i < len(pairs); i += 2 {
		m.Entries = append(m.Entries, event.Entry{Key: pairs[i].data, Value: pairs[i+1].data})
	}
	return m
}

// counts is the value of an aggregate.
func counts(values ...uint64) datum { return datum{data: words(values...)} }
