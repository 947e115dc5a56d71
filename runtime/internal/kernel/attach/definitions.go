package attach

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/find/tracefs"
)

// definitions is a run's events in tracefs. Only such a uprobe can be inherited, and only such a kprobe comes back with its module.
//
// A definition by itself puts no breakpoint anywhere, but it outlives a ktrace that is killed,
// and a uprobe's keeps its file's mount busy. So each run removes those that are old and not in use.
type definitions struct {
	tf    *tracefs.FS
	path  string
	group string
	count atomic.Int64
}

// A group's name has the time of its making, in seconds, and a random number.
const groupFormat = "ktrace_%d_%x"

// A definedProbe is one line of a definition.
type definedProbe struct {
	// place is in the syntax of its kind.
	place    string
	isReturn bool
}

// openDefinitions takes the kind, which is kprobe or uprobe.
func openDefinitions(tf *tracefs.FS, kind string) (*definitions, error) {
	dir, err := tf.Dir()
	if err != nil {
		return nil, err
	}
	d := &definitions{tf: tf, path: filepath.Join(dir, kind+"_events"), group: fmt.Sprintf(groupFormat, time.Now().Unix(), rand.Uint32())}
	if err := d.write(""); err != nil {
		return nil, err
	}
	d.removeStale()
	return d, nil
}

func (d *definitions) write(lines string) error {
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_APPEND, 0) // truncating it would remove everyone's
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(lines)
	return err
}

func (d *definitions) removeStale() {
	const longestStart = 10 * time.Minute
	text, _ := os.ReadFile(d.path) // then there is nothing to remove
	for line := range strings.Lines(string(text)) {
		_, rest, _ := strings.Cut(line, ":")
		name, _, _ := strings.Cut(rest, " ")
		var made int64
		var random uint32
		if _, err := fmt.Sscanf(name, groupFormat, &made, &random); err == nil && time.Since(time.Unix(made, 0)) > longestStart {
			_ = d.write("-:" + name + "\n") // the kernel refuses if it is in use
		}
	}
}

// add defines one event that has several probes, and returns its name and the number that perf knows it by.
func (d *definitions) add(probes ...definedProbe) (name string, id uint64, err error) {
	event := tracefs.Event{Category: d.group, Name: fmt.Sprint("u", d.count.Add(1))}
	name = event.Category + "/" + event.Name
	var lines strings.Builder
	for _, p := range probes {
		fmt.Fprintf(&lines, "%s:%s %s\n", map[bool]string{false: "p", true: "r"}[p.isReturn], name, p.place)
	}
	if err = d.write(lines.String()); err == nil {
		id, err = d.tf.EventID(event)
	}
	if err != nil {
		_ = d.remove(name) // some of its lines may have been taken
	}
	return name, id, err
}

// remove waits for the threads that are exiting just then, and still hold the event.
func (d *definitions) remove(name string) (err error) {
	for giveUp := time.Now().Add(time.Second); ; time.Sleep(time.Millisecond) {
		if err = d.write("-:" + name + "\n"); !errors.Is(err, unix.EBUSY) || time.Now().After(giveUp) {
			return err
		}
	}
}
