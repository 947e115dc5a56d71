package recording

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cilium/ebpf/btf"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/btf/decode"
	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/capture"
	"github.com/ktrace/ktrace/runtime/output"
)

// This file makes event streams for the tests, on a made-up system.

// system is an event.Names in which, as in a real one, an address changes its name over time.
type system struct{}

func (system) Symbol(pid uint32, address, time uint64) event.Frame {
	return event.Frame{
		Address: address, Symbol: fmt.Sprintf("f%d_v%d\x1b\xff", address, time/1000), Offset: 4, Object: "/bin/app", FileOffset: address + 1,
		BuildID: "ab12", File: "app.c", Line: int(address), Kernel: pid == 0, Inlined: address == 3,
	}
}

func (s system) Stack(mark typetag.Kind, blob []byte) *event.Stack {
	stack, pid := &event.Stack{Source: event.SourceKernel, Truncated: len(blob) == 8*(1+maxTestFrames)}, uint32(0)
	if mark == typetag.Ustack {
		stack.Source, pid = event.SourceFP, 1
	}
	for at := 8; at < len(blob); at += 8 {
		stack.Frames = append(stack.Frames, s.Symbol(pid, le.Uint64(blob[at:]), le.Uint64(blob)))
	}
	return stack
}

func (s system) Branches(blob []byte) (branches []event.Branch) {
	for _, frame := range s.Stack(typetag.Kstack, blob).Frames {
		branches = append(branches, event.Branch{From: frame, To: event.Frame{Marker: "[gone]"}})
	}
	return branches
}

func (s system) UserSymbol(blob []byte) event.Frame {
	return s.Stack(typetag.Ustack, blob).Frames[0]
}
func (system) Name(mark typetag.Kind, number uint64, text string) string {
	return map[typetag.Kind]string{typetag.Username: fmt.Sprint("user", number), typetag.Cgroup: fmt.Sprintf("unified:/%d%s", number, text)}[mark]
}

const (
	maxTestFrames = 4
	blobSize      = wire.BlobHeader + 8*(1+maxTestFrames)
)

var (
	u64      = &btf.Int{Name: "unsigned long long", Size: 8}
	blobType = &btf.Array{Type: u64, Index: u64, Nelems: blobSize / 8}
)

func marked(mark typetag.Kind, t btf.Type) btf.Type {
	return &btf.Typedef{Name: typetag.Tag{Kind: mark}.String(), Type: t}
}

func structOf(start uint32, members ...btf.Member) *btf.Struct {
	s := &btf.Struct{Size: start, Members: members}
	for i := range members {
		size, _ := btf.Sizeof(members[i].Type)
		members[i].Offset, s.Size = btf.Bits(8*s.Size), s.Size+uint32(size)
	}
	return s
}

func mustPlan(t btf.Type) *decode.Plan {
	plan, err := capture.PlanOf(t)
	if err != nil {
		panic(err)
	}
	return plan
}

func recordSchema(probe string) *event.Schema {
	return &event.Schema{Action: object.Out, Probe: probe, Plan: mustPlan(structOf(wire.HeaderSize,
		btf.Member{Name: "kstack", Type: marked(typetag.Kstack, blobType)},
		btf.Member{Name: "ustack", Type: marked(typetag.Ustack, blobType)},
		btf.Member{Name: "branches", Type: marked(typetag.Branches, blobType)},
		btf.Member{Name: "usym", Type: marked(typetag.Usym, blobType)},
		btf.Member{Name: "ksym", Type: marked(typetag.Ksym, u64)},
		btf.Member{Name: "user", Type: marked(typetag.Username, u64)},
		btf.Member{Name: "n", Type: u64},
	))}
}

func stackMapSchema() *event.MapSchema {
	return &event.MapSchema{
		Map: object.Map{Name: "@calls", Keyed: true, Aggregation: object.Aggregation{Aggregate: object.Count}},
		Key: mustPlan(marked(typetag.Kstack, blobType)), Value: mustPlan(&btf.Void{}),
	}
}

func words(dst []byte, values ...uint64) []byte {
	for _, value := range values {
		dst = le.AppendUint64(dst, value)
	}
	return dst
}

func stackBlob(time uint64, frames ...uint64) []byte {
	blob := words(words(nil, uint64(8+8*len(frames)), time), frames...)
	return append(blob, make([]byte, blobSize-len(blob))...)
}

func makeRecord(schema *event.Schema, time uint64, pid uint32, comm string, frames ...uint64) *event.Record {
	data := make([]byte, wire.HeaderSize)
	le.PutUint64(data[wire.HeaderTime:], time)
	le.PutUint32(data[wire.HeaderPID:], pid)
	le.PutUint32(data[wire.HeaderTID:], pid)
	copy(data[wire.HeaderComm:], comm)
	data = append(data, bytes.Repeat(stackBlob(time, frames...), 4)...)
	data = words(data, frames[0], frames[0], time)
	le.PutUint16(data[wire.HeaderLength:], uint16(len(data)))
	return &event.Record{Schema: schema, CPU: int(pid), Data: data}
}

// streams draws few addresses and times, so that questions repeat and answers change, even within one map.
func streams() *rapid.Generator[[]event.Event] {
	schemas := rapid.SampledFrom([]*event.Schema{recordSchema("kprobe:vfs_read"), recordSchema("kretprobe:vfs_read")})
	calls := stackMapSchema()
	frames, times := rapid.SliceOfN(rapid.Uint64Range(1, 3), 1, maxTestFrames), rapid.Uint64Range(0, 3000)
	entries := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) event.Entry {
		return event.Entry{Key: stackBlob(times.Draw(t, "time"), frames.Draw(t, "frames")...), Value: words(nil, rapid.Uint64Range(1, 50).Draw(t, "count"))}
	}), 0, 8)
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) event.Event {
		switch small := rapid.Uint32Range(0, 2); rapid.IntRange(0, 8).Draw(t, "kind") {
		case 0:
			return &event.Clock{Boot: rapid.Int64Range(0, 2e18).Draw(t, "boot"), TAI: 37}
		case 1:
			return &event.Output{Action: object.Cat, Text: rapid.SliceOf(rapid.Byte()).Draw(t, "text")}
		case 2:
			return &event.Loss{Kind: "ring_full", Count: 3, Text: "3 events were lost", Remedy: "raise it"}
		case 3:
			return rapid.SampledFrom([]event.Event{&event.Attached{Probes: 2}, &event.Message{Level: event.Warning, Place: "a.kt:1:2", Text: "<text>", Hint: "hint"}}).Draw(t, "status")
		case 4, 5:
			return &event.Map{
				Schema: calls, Time: times.Draw(t, "time"), Generation: small.Draw(t, "generation"), Final: rapid.Bool().Draw(t, "final"),
				Top: uint64(small.Draw(t, "top")), Div: uint64(small.Draw(t, "div")), Entries: entries.Draw(t, "entries"),
			}
		default:
			return makeRecord(schemas.Draw(t, "schema"), times.Draw(t, "time"), small.Draw(t, "pid"), rapid.StringN(0, 4, 15).Draw(t, "comm"), frames.Draw(t, "frames")...)
		}
	}), 0, 20)
}

func record(t rapid.TB, events ...event.Event) []byte {
	var file bytes.Buffer
	w, err := NewWriter(&file, Header{Tracer: "test"}, system{})
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range events {
		if err := w.Write(e); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// printed is all that a format gives for a stream.
type printed struct{ Stdout, Stderr, Error string }

func printAll(format string, names event.Names, next func() (event.Event, error)) printed {
	var stdout, stderr bytes.Buffer
	sink, err := output.New(format, &stdout, output.Options{Names: names, Stderr: &stderr, Zone: time.UTC, Stored: true})
	if err != nil {
		panic(err)
	}
	for err == nil {
		var e event.Event
		if e, err = next(); err == nil {
			err = sink.Write(e)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	err = errors.Join(err, sink.Close())
	return printed{stdout.String(), stderr.String(), fmt.Sprint(err)}
}

func printLive(format string, events ...event.Event) printed {
	return printAll(format, system{}, func() (e event.Event, err error) {
		if len(events) == 0 {
			return nil, io.EOF
		}
		e, events = events[0], events[1:]
		return e, nil
	})
}

func printRecorded(t rapid.TB, format string, file []byte) printed {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return printAll(format, r.Names(), r.Next)
}
