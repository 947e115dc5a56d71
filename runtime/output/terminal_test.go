package output

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ktrace/ktrace/bpf/object"
)

func TestTextFollowsTheTerminal(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer terminal.Close()
	record := recordOf(t, object.Out, "", str(strings.Repeat("x", 60)))
	for variable, coloured := range map[string]bool{"": true, "NO_COLOR": false, "TERM": false} {
		var options Options
		options.FitTerminal(terminal, func(name string) string { return map[string]string{variable: "dumb"}[name] })
		var out bytes.Buffer
		sink, err := New("text", &out, options)
		must(t, err)
		for columns, lines := range map[uint16]int{200: 1, 70: 2} {
			out.Reset()
			must(t, unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: columns}))
			must(t, sink.Flush())
			must(t, sink.Write(record))
			must(t, sink.Flush())
			if text := out.String(); strings.Count(text, "\n") != lines || strings.Contains(text, "\x1b") != coloured {
				t.Errorf("with %q set and %d columns: %q", variable, columns, text)
			}
		}
	}
}
