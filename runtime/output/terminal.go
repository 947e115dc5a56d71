package output

import (
	"cmp"
	"os"

	"golang.org/x/term"
)

// FitTerminal sets Width and Color to suit the file, if it is a terminal. The width then follows its window.
func (o *Options) FitTerminal(file *os.File, getenv func(string) string) {
	if width, _ := terminalSize(file); width > 0 {
		o.Width, o.terminal, o.Color = width, file, getenv("NO_COLOR") == "" && getenv("TERM") != "dumb"
	}
}

// terminalSize returns zeros for a file that is no terminal.
func terminalSize(file *os.File) (width, height int) {
	const usualWidth, usualHeight = 80, 24
	// File.Fd would put the file into blocking mode.
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, 0
	}
	_ = raw.Control(func(fd uintptr) { // it fails only on a closed file, which is no terminal
		if columns, rows, err := term.GetSize(int(fd)); err == nil {
			width, height = cmp.Or(columns, usualWidth), cmp.Or(rows, usualHeight)
		}
	})
	return width, height
}
