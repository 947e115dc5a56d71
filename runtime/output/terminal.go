package output

import (
	"cmp"
	"os"

	"golang.org/x/term"
)

// FitTerminal sets Width and Color to suit the file, if it is a terminal. The width then follows its window.
func (o *Options) FitTerminal(file *os.File, getenv func(string) string) {
	if width := terminalWidth(file); width > 0 {
		o.Width, o.terminal, o.Color = width, file, getenv("NO_COLOR") == "" && getenv("TERM") != "dumb"
	}
}

// terminalWidth returns 0 for a file that is no terminal.
func terminalWidth(file *os.File) (width int) {
	const usualWidth = 80
	// File.Fd would put the file into blocking mode.
	raw, err := file.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) { // it fails only on a closed file, which is no terminal
		if columns, _, err := term.GetSize(int(fd)); err == nil {
			width = cmp.Or(columns, usualWidth)
		}
	})
	return width
}
