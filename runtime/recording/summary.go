package recording

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// Summary describes a whole recording.
type Summary struct {
	Header
	Version int   `json:"version"`
	Bytes   int64 `json:"bytes"`
	// Whole is false if the file was cut short.
	Whole bool `json:"whole"`
	// Last is the time of the last record or map.
	Last time.Time `json:"last,omitzero"`
	// Records counts by probe, with each tool's findings, and Snapshots by map.
	Records   map[string]uint64 `json:"records"`
	Snapshots map[string]uint64 `json:"snapshots"`
	Losses    []*event.Loss     `json:"losses"`
	// Objects lists the files and modules that addresses were found in.
	Objects  []Object         `json:"objects"`
	Programs []*event.Program `json:"programs"`
}

// Object is a file of code.
type Object struct {
	Path    string `json:"path"`
	BuildID string `json:"build_id,omitempty"`
}

// Summarize reads the rest of the recording. Being cut short is no error here.
func (r *Reader) Summarize() (*Summary, error) {
	s := &Summary{
		Header: r.header, Version: r.items.chunks.Version, Records: map[string]uint64{}, Snapshots: map[string]uint64{},
		Losses: []*event.Loss{}, Programs: []*event.Program{},
	}
	objects := map[Object]bool{}
	r.OnProgram = func(p *event.Program) { s.Programs = append(s.Programs, p) }
	r.OnFrame = func(f *event.Frame) {
		object := Object{f.Object, f.BuildID}
		if object == (Object{Path: "vmlinux"}) {
			object.BuildID = r.header.Host.KernelBuildID
		}
		objects[object] = true
	}
	var clock event.Clock
	e, err := r.Next()
	for ; err == nil; e, err = r.Next() {
		switch e := e.(type) {
		case *event.Clock:
			clock = *e
		case *event.Record:
			s.Records[e.Schema.Probe]++
			s.Last = clock.Time(e.Time()).UTC()
		case *event.Finding:
			s.Records["tool "+e.Tool]++
			s.Last = clock.Time(e.Time).UTC()
		case *event.Map:
			s.Snapshots[e.Schema.Name]++
			s.Last = clock.Time(e.Time).UTC()
		case *event.Loss:
			s.Losses = append(s.Losses, e)
		}
	}
	if s.Whole = errors.Is(err, io.EOF); !s.Whole && !errors.Is(err, ErrCutShort) {
		return nil, err
	}
	delete(objects, Object{})
	s.Objects = slices.AppendSeq([]Object{}, maps.Keys(objects))
	slices.SortFunc(s.Objects, func(a, b Object) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), strings.Compare(a.BuildID, b.BuildID))
	})
	s.Bytes = r.Offset()
	return s, nil
}

// WriteJSON writes the summary as one line.
func (s *Summary) WriteJSON(out io.Writer) error {
	text, err := json.Marshal(s)
	if err == nil {
		_, err = out.Write(append(render.AppendInertJSON(nil, text), '\n'))
	}
	return err
}

// WriteText writes the summary for a person to read.
func (s *Summary) WriteText(out io.Writer) error {
	p := page{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	s.writeFacts(p)
	p.counts("Records", s.Records)
	p.counts("Map snapshots", s.Snapshots)
	p.heading("Losses", len(s.Losses))
	for _, loss := range s.Losses {
		p.row("", strings.TrimPrefix(loss.Place+": "+loss.Text, ": "))
	}
	p.heading("Objects and their build ids", len(s.Objects))
	for _, object := range s.Objects {
		p.row("", object.Path, cmp.Or(object.BuildID, "none"))
	}
	p.heading("BPF programs", len(s.Programs))
	for _, program := range s.Programs {
		p.row("", fmt.Sprint(program.ID), cmp.Or(program.Name, "(no name)"), program.Type, "tag "+program.Tag)
		for _, f := range program.Functions {
			p.row("", "", "  "+f.Name, fmt.Sprintf("%#x+%d", f.Address, f.Size), describeLines(f))
		}
	}
	for _, source := range s.Sources {
		p.heading("Script "+source.Name, 1)
		for line := range strings.Lines(source.Text) {
			p.row("", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
	}
	return p.Flush()
}

func (s *Summary) writeFacts(p page) {
	const layout = "2006-01-02 15:04:05.000 MST"
	state, zone := "whole", s.Zone.Location()
	if !s.Whole {
		state = "cut short"
	}
	p.row("File:", fmt.Sprintf("format version %d, %d bytes, %s", s.Version, s.Bytes, state))
	p.row("Made by:", s.Tracer)
	p.row("Command:", commandLine(s.Command))
	p.row("Started:", s.Started.In(zone).Format(layout))
	if !s.Last.IsZero() {
		p.row("Last event:", fmt.Sprintf("%s, after %s", s.Last.In(zone).Format(layout), s.Last.Sub(s.Started).Round(time.Millisecond)))
	}
	p.row("Host:", fmt.Sprintf("%s, %s, %d CPUs", s.Host.Name, s.Host.Arch, s.Host.CPUs))
	p.row("Kernel:", s.Host.Kernel+" "+s.Host.KernelVersion)
	p.row("Kernel build id:", cmp.Or(s.Host.KernelBuildID, "none"))
}

func commandLine(args []string) string {
	words := slices.Clone(args)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"'\\$*?;&|<>(){}") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func describeLines(f event.Function) string {
	if len(f.Lines) == 0 {
		return "no line info"
	}
	return fmt.Sprintf("%d line entries, from %s:%d", len(f.Lines), f.Lines[0].File, f.Lines[0].Line)
}

// page lays out columns. Its errors show when it is flushed.
type page struct{ *tabwriter.Writer }

// row escapes its cells, since a file from elsewhere must not drive the terminal.
func (p page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(render.Printable(cell), "\t", `\t`)
	}
	fmt.Fprintln(p, strings.Join(cells, "\t"))
}

func (p page) heading(title string, rows int) {
	if rows > 0 {
		p.row()
		p.row(title + ":")
	}
}

func (p page) counts(title string, counts map[string]uint64) {
	p.heading(title, len(counts))
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		p.row("", name, fmt.Sprint(counts[name]))
	}
}
