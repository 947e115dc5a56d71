package recording

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/btf/wire"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
)

func TestReportedOutputIsTheLiveOutput(t *testing.T) {
	generator := streams()
	rapid.Check(t, func(t *rapid.T) {
		events := generator.Draw(t, "events")
		file := record(t, events...)
		for _, format := range output.Formats() {
			if diff := cmp.Diff(printLive(format.Name, events...), printRecorded(t, format.Name, file)); diff != "" {
				t.Fatalf("%s (-live +recorded):\n%s", format.Name, diff)
			}
		}
	})
}

func TestRecordsKeepEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var writer, reader history
		for range rapid.IntRange(1, 10).Draw(t, "records") {
			schema := rapid.SampledFrom([]uint64{0, 1, lastRecords}).Draw(t, "schema")
			record := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 0, 0, 0, 0, 0, 255}), wire.HeaderSize, 200).Draw(t, "record")
			got, err := reader.applyChanges(&fields{rest: writer.appendChanges(nil, schema, record)}, schema)
			if err != nil || !bytes.Equal(got, record) {
				t.Fatalf("%x reads back as %x (%v)", record, got, err)
			}
		}
	})
}

// Every record here has new names, and the map alone fills several chunks.
func TestNamesStayBoundedAndRight(t *testing.T) {
	schema, big := recordSchema("kprobe:f"), &event.Map{Schema: stackMapSchema()}
	var events []event.Event
	for i := range uint64(20_000) {
		events = append(events, makeRecord(schema, i, 1, "app", 10+2*i, 11+2*i))
		big.Entries = append(big.Entries, event.Entry{Key: stackBlob(i, 10+i), Value: words(nil, 1+i)})
	}
	events = append(events, big)
	file := record(t, events...)
	if printLive("json", events...) != printRecorded(t, "json", file) {
		t.Error("the report differs from the live output")
	}
	r, err := NewReader(bytes.NewReader(file))
	forgot := false
	for err == nil {
		before := r.names.cost
		_, err = r.Next()
		forgot = forgot || r.names.cost < before
	}
	if !forgot {
		t.Errorf("the reader holds every name, %d bytes", r.names.cost)
	}
}

func countEvents(file []byte) (count int, err error) {
	r, err := NewReader(bytes.NewReader(file))
	for err == nil {
		if _, err = r.Next(); err == nil {
			count++
		}
	}
	return count, err
}

func TestAKilledWriterLeavesItsEventsAndNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var file bytes.Buffer
		w, err := NewWriter(&file, Header{}, system{})
		if err != nil {
			t.Fatal(err)
		}
		e := makeRecord(recordSchema("kprobe:f"), 5, 1, "app", 7)
		if err := w.Write(e); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second) // on synctest's clock
		got := printRecorded(t, "text", file.Bytes()[:w.Stats().Bytes])
		if got.Stdout != printLive("text", e).Stdout || !strings.Contains(got.Stdout, "f7_v0") || !strings.Contains(got.Error, "cut short") {
			t.Errorf("got %+v", got)
		}
	})
}

type smallDisk struct {
	bytes.Buffer
	room int
}

func (d *smallDisk) Write(data []byte) (int, error) {
	n, _ := d.Buffer.Write(data[:min(len(data), d.room-d.Len())])
	if n < len(data) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestAFullDisk(t *testing.T) {
	disk, schema := &smallDisk{room: 100_000}, recordSchema("kprobe:f")
	w, err := NewWriter(disk, Header{}, system{})
	for i := uint64(0); err == nil; i++ {
		e := makeRecord(schema, i, 1, "app", 1+i%5)
		before := bytes.Clone(e.Data)
		if err = w.Write(e); !bytes.Equal(before, e.Data) {
			t.Fatal("writing changed the event")
		}
	}
	disk.room *= 2 // room that turns up later must not leave a hole in the file
	if !errors.Is(err, syscall.ENOSPC) || !errors.Is(w.Close(), syscall.ENOSPC) {
		t.Fatalf("the error is %v", err)
	}
	if count, err := countEvents(disk.Bytes()); count == 0 || !errors.Is(err, ErrCutShort) {
		t.Errorf("read %d events, then %v", count, err)
	}
}

func TestHeaderProgramsAndProgress(t *testing.T) {
	header := NewHeader()
	header.Sources = []Source{{"a.kt", "begin { exit() }"}}
	program := &event.Program{ID: 7, Name: "p", Tag: "00", Functions: []event.Function{{Name: "f", Address: 1 << 63, Size: 9, Lines: []event.Line{{Offset: 2, File: "p.c", Line: 3}}}}}
	var file bytes.Buffer
	w, err := NewWriter(&file, header, system{})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(w.WriteProgram(program), w.WriteProgress(Progress{Lost: 4}), w.Close()); err != nil {
		t.Fatal(err)
	}
	r, err := NewReader(&file)
	if err != nil {
		t.Fatal(err)
	}
	var got *event.Program
	r.OnProgram = func(p *event.Program) { got = p }
	if _, err := r.Next(); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	if diff := cmp.Diff(header, r.Header()) + cmp.Diff(program, got) + cmp.Diff(Progress{Lost: 4}, r.Progress()); diff != "" {
		t.Error(diff)
	}
}

func TestZoneTellsTimeAsTheHostDid(t *testing.T) {
	start := time.Date(2026, 3, 28, 12, 0, 0, 0, time.UTC)
	for _, name := range []string{"UTC", "Europe/Berlin", "Asia/Kolkata", "Australia/Lord_Howe"} {
		host, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		recorded := ZoneAround(start.In(host)).Location()
		for at := start.AddDate(0, -11, 0); at.Before(start.AddDate(0, 11, 0)); at = at.Add(7 * time.Hour) {
			if got, want := at.In(recorded).String(), at.In(host).String(); got != want {
				t.Fatalf("%s: %s, want %s", name, got, want)
			}
		}
	}
}

func TestFilter(t *testing.T) {
	read, open := recordSchema("kprobe:vfs_read"), recordSchema("tracepoint:syscalls:sys_enter_open")
	events := []event.Event{
		&event.Clock{Boot: 1000},
		makeRecord(read, 10, 1, "cat", 1),
		makeRecord(open, 20, 2, "c.t", 1),
		&event.Output{},
		&event.Map{Time: 30},
		makeRecord(read, 40, 2, "scat", 1),
		&event.Loss{},
	}
	for _, test := range []struct {
		filter Filter
		want   []int
	}{
		{Filter{}, []int{0, 1, 2, 3, 4, 5, 6}},
		{Filter{Probes: []string{"vfs_*"}}, []int{0, 1, 3, 4, 5, 6}},
		{Filter{Probes: []string{"read", "tracepoint:*"}}, []int{0, 2, 3, 4, 6}},
		{Filter{Comms: []string{"c.t"}}, []int{0, 2, 3, 4, 6}},
		{Filter{Comms: []string{"c?t", "\xff(\\"}}, []int{0, 1, 2, 3, 4, 6}},
		{Filter{PIDs: []uint32{2}, Probes: []string{"kprobe:vfs_read"}}, []int{0, 3, 4, 5, 6}},
		{Filter{Since: time.Unix(0, 1020), Until: time.Unix(0, 1040)}, []int{0, 2, 3, 4, 6}},
		{Filter{Since: time.Unix(0, 1031)}, []int{0, 5, 6}},
	} {
		var got []int
		passes := test.filter.Selector()
		for i, e := range events {
			if passes(e) {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%+v passes %v, want %v", test.filter, got, test.want)
		}
	}
}

func TestFileReplacesOnlyWhenKept(t *testing.T) {
	path, link := filepath.Join(t.TempDir(), "a.ktr"), filepath.Join(t.TempDir(), "link.ktr")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	t.Run("by name", func(t *testing.T) { checkReplacing(t, path, path) })
	t.Run("through a link", func(t *testing.T) { checkReplacing(t, link, path) })
}

func checkReplacing(t *testing.T, name, path string) {
	dir := filepath.Dir(path)
	if err := os.WriteFile(path, []byte("old"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"old", "new"} {
		f, err := Create(name)
		if err != nil {
			t.Fatal(err)
		}
		if _, err = f.Write([]byte("new")); err == nil && want == "new" {
			err = f.Keep()
		}
		if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(path)
		if left, _ := os.ReadDir(dir); string(got) != want || len(left) != 1 {
			t.Errorf("the file holds %q, want %q, and its folder %v", got, want, left)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestParseTime(t *testing.T) {
	header := Header{Started: time.Date(2026, 1, 5, 22, 59, 0, 0, time.UTC), Zone: Zone{{Name: "CET", Offset: 3600}}}
	for text, want := range map[string]time.Duration{
		"1.5s": 1500 * time.Millisecond, "2": 2 * time.Second, "0": 0,
		"23:59:07.25": 7250 * time.Millisecond, "23:58": -time.Minute, "00:01:00": 2 * time.Minute,
		"2026-01-05T23:00:00Z": time.Minute, "2026-01-06 00:00:00.5": 60500 * time.Millisecond,
	} {
		if at, err := header.ParseTime(text); err != nil || at.Sub(header.Started) != want {
			t.Errorf("%s is %v after the start (%v), want %v", text, at.Sub(header.Started), err, want)
		}
	}
	for _, text := range []string{"soon", "-1s", "25:00", "NaN"} {
		if _, err := header.ParseTime(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestSummaryEscapesWhatTheFileSays(t *testing.T) {
	r, err := NewReader(bytes.NewReader(record(t, makeRecord(recordSchema("kprobe:\x1b[2J\n\u009b"), 1, 1, "app", 1))))
	if err != nil {
		t.Fatal(err)
	}
	summary, err := r.Summarize()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := errors.Join(summary.WriteText(&text), summary.WriteJSON(&text)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`kprobe:\x1b[2J\n\xc2\x9b  1`, `"kprobe:\u001b[2J\n\u009b":1`, "/bin/app  ab12", ", whole"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %q in\n%s", want, &text)
		}
	}
}
