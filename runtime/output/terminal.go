package output

import (
	"os"

	"golang.org/x/term"
)

// FitTerminal sets Width and Color to suit the file, if it is a terminal.
func (o *Options) FitTerminal(file *os.File, getenv func(string) string) {
	const usualWidth = 80
	// File.Fd would put the file into blocking mode.
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // it fails only on a closed file, which is no terminal
		width, _, err := term.GetSize(int(fd))
		if err != nil {
			return
		}
		if width == 0 {
			width = usualWidth
		}
		o.Width, o.Color = width, getenv("NO_COLOR") == "" && getenv("TERM") != "dumb"
	})
}
