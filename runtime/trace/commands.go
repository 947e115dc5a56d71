package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/internal/format/render"
)

// cat passes on the start of a file. A file that cannot be read is told of, and ends nothing.
func (d *delivery) cat(record *event.Record) error {
	path, limit := render.Path(record, d.names, d.clock), d.config.MaxCatBytes
	text, err := readStart(path, limit+1)
	if err != nil {
		return d.say(event.Error, record, fmt.Sprintf("cat cannot read %q: %v", path, err), "")
	}
	if err := d.sink.Write(&event.Output{Action: object.Cat, Text: text[:min(len(text), limit)]}); err != nil || len(text) <= limit {
		return err
	}
	if d.cutTold[record.Schema.Record] {
		return nil
	}
	d.cutTold[record.Schema.Record] = true
	return d.say(event.Warning, record, fmt.Sprintf("cat shows only the first %d bytes of %q", limit, path), "raise max_cat_bytes")
}

// readStart reads what is at hand. It never waits, since a traced process may have put a FIFO at the path.
func readStart(path string, limit int) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var text []byte
	for chunk := make([]byte, min(limit, 64<<10)); len(text) < limit; {
		n, err := unix.Read(fd, chunk[:min(len(chunk), limit-len(text))])
		switch {
		case errors.Is(err, unix.EINTR):
		case n == 0, errors.Is(err, unix.EAGAIN):
			return text, nil
		case err != nil:
			return nil, err
		default:
			text = append(text, chunk[:n]...)
		}
	}
	return text, nil
}

// system runs a command to its end, and passes on its standard output.
func (d *delivery) system(record *event.Record) error {
	if d.hasOutstayed(record) {
		d.losses.commandsDropped.Add(1)
		return nil
	}
	command, err := render.Command(record, d.names, d.clock).Command()
	if err != nil {
		return d.say(event.Error, record, "system did not run its command: "+err.Error(), "")
	}
	if err := d.sink.Flush(); err != nil {
		return err
	}
	output := &commandOutput{sink: d.sink}
	command.Stderr = os.Stderr
	stdout, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return d.say(event.Error, record, "system cannot start a shell: "+err.Error(), "")
	}
	if _, err = io.Copy(output, stdout); err == nil {
		err = output.send(len(output.text))
	}
	_ = stdout.Close() // so that a command that nobody listens to ends
	if _, failed := errors.AsType[*exec.ExitError](command.Wait()); failed {
		d.logf("%s: the command ended with %v", placeOf(record), command.ProcessState)
	}
	return err
}

// hasOutstayed reports whether a probe's command still waits a second after the run was told to stop.
func (d *delivery) hasOutstayed(record *event.Record) bool {
	asked := d.stop.asked.Load()
	return asked != 0 && proc.Now() > asked+uint64(time.Second) && record.Schema.Kind != probe.End
}

// commandOutput makes one event of a command's output or, to bound the memory, one of each megabyte of lines.
type commandOutput struct {
	sink event.Sink
	text []byte
}

func (o *commandOutput) Write(text []byte) (int, error) {
	const most = 1 << 20
	if o.text = append(o.text, text...); len(o.text) < most {
		return len(text), nil
	}
	if end := bytes.LastIndexByte(o.text, '\n'); end >= 0 {
		return len(text), o.send(end + 1)
	}
	return len(text), o.send(len(o.text))
}

func (o *commandOutput) send(length int) error {
	err := o.sink.Write(&event.Output{Action: object.System, Text: o.text[:length]})
	o.text = append(o.text[:0], o.text[length:]...)
	return err
}

func (d *delivery) say(level event.Level, record *event.Record, text, hint string) error {
	return d.sink.Write(&event.Message{Level: level, Place: placeOf(record), Text: text, Hint: hint})
}

func placeOf(record *event.Record) string {
	place := record.Schema.Place
	return fmt.Sprintf("%s:%d:%d", place.File, place.Line, place.Column)
}
