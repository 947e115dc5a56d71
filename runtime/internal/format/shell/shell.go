// Package shell builds the command line of a system() call so that traced text is data.
//
// No traced text is ever part of the line. Each piece goes into an environment
// variable, and the line gets a reference to it that suits the quotes around
// that place. The shell does not parse what a variable expands to, so a mistake
// about the quotes could split a word, but could not run anything.
package shell

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
)

// Line is a command line under construction.
type Line struct {
	script []byte
	values []string
	// open holds the byte that will close each construct that the script is inside.
	open    []byte
	escaped bool
	err     error
}

const arithmetic = 'a' // in open, for each parenthesis of $(( ))

// number matches what is safe anywhere, arithmetic included.
var number = lazy.Regexp(`^-?(0x[0-9a-f]+|[0-9]+)$`)

func (l *Line) inside() byte {
	if len(l.open) == 0 {
		return 0
	}
	return l.open[len(l.open)-1]
}

// Code adds text that the script's author wrote.
func (l *Line) Code(text string) {
	for _, c := range []byte(text) {
		l.track(c)
		l.script = append(l.script, c)
	}
}

func (l *Line) track(c byte) {
	inside, last := l.inside(), len(l.open)-1
	after := func(text string) bool {
		return strings.HasSuffix(string(l.script[max(len(l.script)-2, 0):]), text)
	}
	switch {
	case l.escaped:
		l.escaped = false
	case c == inside && c != arithmetic, c == ')' && inside == arithmetic:
		l.open = l.open[:last]
	case inside == '\'':
	case c == '\\':
		l.escaped = true
	case c == '(' && inside == ')' && after("(") || c == '(' && inside == arithmetic:
		l.open = append(l.open[:last], arithmetic, arithmetic)
	case c == '(' && (inside != '"' || after("$")):
		l.open = append(l.open, ')')
	case c == '`', c == '"', c == '\'' && inside != '"':
		l.open = append(l.open, c)
	}
}

// Data adds text that came from the traced system.
func (l *Line) Data(text string) {
	if number().MatchString(text) {
		l.Code(text)
		return
	}
	// Some shells evaluate a variable inside arithmetic, commands and all.
	if strings.IndexByte(string(l.open), arithmetic) >= 0 {
		l.err = fmt.Errorf("%q is not a number, and stands inside $(( ))", text)
	}
	if strings.IndexByte(text, 0) >= 0 {
		l.err = errors.New("an argument holds a NUL byte")
	}
	if l.escaped { // a backslash before it must not take the reference's first character
		l.Code(`\`)
	}
	name := fmt.Sprintf("KTRACE_ARG%d", len(l.values)+1)
	l.values = append(l.values, name+"="+text)
	switch l.inside() {
	case '\'':
		l.script = fmt.Appendf(l.script, `'"${%s}"'`, name)
	case '"':
		l.script = fmt.Appendf(l.script, `${%s}`, name)
	default:
		l.script = fmt.Appendf(l.script, `"${%s}"`, name)
	}
}

// Command returns the shell that runs the line.
func (l *Line) Command() (*exec.Cmd, error) {
	if l.err != nil {
		return nil, l.err
	}
	command := exec.Command("/bin/sh", "-c", string(l.script))
	command.Env = append(os.Environ(), l.values...)
	return command, nil
}
