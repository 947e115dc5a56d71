package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/recording"
)

// A fleet is the recordings of many machines that ran one script at the same time.
type fleet struct {
	name, title string
	action      string
	load        load
	// folded asks for one profile of all the machines, in place of their text.
	folded bool
}

// realRuns is how many runs the machines' recordings are made from. Each has its own pids and addresses.
const realRuns = 10

func mergeRows() (rows []row) {
	// Each recording fills three chunks or more.
	for _, f := range []fleet{
		{"merge", "recordings of 40,000 records", "{ out(args.fd, args.count, args.pos) }", load{mode: "write", calls: 40_000, kinds: 40_000}, false},
		{"merge-stacks", "recordings of 10,000 records with 1,000 stacks", "{ out(ustack) }", load{mode: "nested", calls: 10_000, kinds: 1000}, true},
		{"merge-profiles", "profiles of 3,000 stacks", "{ @[ustack] = count() }", load{mode: "nested", calls: 3000, kinds: 3000}, true},
	} {
		title := "Merging 500 " + f.title
		rows = append(rows, row{
			name: "growth-" + f.name, runs: 3, grow: f.merge,
			lines: []line{{title: title + ": CPU", unit: nanoseconds}, {title: title + ": memory", unit: megabytes, limit: 150e6}},
		})
	}
	return rows
}

func (f fleet) merge(b *bench, scale int) ([]float64, error) {
	machines := 50 * scale
	report := exec.Command(b.ktrace.path, "report")
	for machine := range machines {
		path, err := f.recording(b, machine)
		if err != nil {
			return nil, err
		}
		report.Args = append(report.Args, path)
	}
	var lines lineCounter
	var profile bytes.Buffer
	if report.Stdout = &lines; f.folded {
		report.Args, report.Stdout = append(report.Args, "--merge", "-f", "folded"), &profile
	}
	u, err := execute(report, true)
	if err != nil {
		return nil, err
	}
	calls := int(lines)
	if f.folded {
		calls = namedWeight(profile.Bytes())
	}
	// The call from site_000 comes on top of the load.
	if due := machines * (f.load.calls + 1); calls != due {
		return nil, fmt.Errorf("the report accounts for %d calls of %d", calls, due)
	}
	return []float64{u.cpu, u.memory}, nil
}

// namedWeight adds up the folded stacks that have the workload's names.
func namedWeight(profile []byte) (total int) {
	for line := range bytes.Lines(profile) {
		weight, err := strconv.Atoi(string(bytes.TrimSpace(line[bytes.LastIndexByte(line, ' ')+1:])))
		if err == nil && bytes.Contains(line, []byte(";main;")) {
			total += weight
		}
	}
	return total
}

// recording returns the path of one machine's, which it makes at first.
func (f fleet) recording(b *bench, machine int) (string, error) {
	path := b.file(fmt.Sprintf("%s-%d.ktr", f.name, machine))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	run := b.file(fmt.Sprintf("%s-run-%d.ktr", f.name, machine%realRuns))
	if machine < realRuns {
		script := onWrite + f.action + "\ntracepoint:syscalls:sys_enter_getppid /pid == cpid/ { exit() }"
		if _, err := b.run(b.ktrace, job{args: []string{"record", "-o", run}, script: script, load: f.load}); err != nil {
			return "", err
		}
	}
	return path, moveRecording(run, path, machine)
}

// moveRecording gives a run to another machine, and to the time of all the others.
// Runs that follow each other could be merged one by one, which would hide the cost.
func moveRecording(from, to string, machine int) error {
	original, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	first, err := firstTime(original)
	if err != nil {
		return err
	}
	reader, err := recording.NewReader(bytes.NewReader(original))
	if err != nil {
		return err
	}
	header := reader.Header()
	header.Host.Name = fmt.Sprint("node-", machine)
	header.Started = time.Date(2026, time.January, 5, 10, 0, 0, machine, time.UTC)
	var moved bytes.Buffer
	writer, err := recording.NewWriter(&moved, header, reader.Names())
	if err != nil {
		return err
	}
	sink := clockSetter{Sink: writer, boot: header.Started.UnixNano() - int64(first)}
	if err := cmp.Or(reader.Replay(sink, recording.Filter{}), writer.Close()); err != nil {
		return err
	}
	return os.WriteFile(to, moved.Bytes(), 0o600)
}

// firstTime returns the boot time of a recording's first record or map.
func firstTime(file []byte) (uint64, error) {
	reader, err := recording.NewReader(bytes.NewReader(file))
	for err == nil {
		var e event.Event
		switch e, err = reader.Next(); e := e.(type) {
		case *event.Record:
			return e.Time(), nil
		case *event.Map:
			return e.Time, nil
		}
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("the run recorded nothing")
	}
	return 0, err
}

type clockSetter struct {
	event.Sink
	boot int64
}

func (s clockSetter) Write(e event.Event) error {
	if clock, isClock := e.(*event.Clock); isClock {
		clock.Boot = s.boot
	}
	return s.Sink.Write(e)
}
