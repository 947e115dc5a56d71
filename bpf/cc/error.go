package cc

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ktrace/ktrace/internal/lazy"
)

// Error is the compiler's refusal of some C.
type Error struct {
	// Messages holds at least one error, and no warnings or notes.
	Messages []Message
}

// Message is one error. File is "" and Line is 0 where the compiler gave no place.
type Message struct {
	File         string
	Line, Column int
	Text         string
}

func (m Message) String() string {
	if m.File == "" {
		return m.Text
	}
	return fmt.Sprintf("%s:%d:%d: %s", m.File, m.Line, m.Column, m.Text)
}

func (e *Error) Error() string {
	if len(e.Messages) == 0 {
		return "clang failed"
	}
	text := "clang: " + e.Messages[0].String()
	if more := len(e.Messages) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more)", more)
	}
	return text
}

var (
	// The parser puts the place before the word "error", and the back end after it.
	parserError  = lazy.Regexp(`^(.+?):(\d+):(\d+): (?:fatal )?error: (.*)$`)
	backendError = lazy.Regexp(`^error: (.+?):(\d+):(\d+): (.*)$`)
	plainError   = lazy.Regexp(`^(?:fatal )?error: (.*)$`)
	// The back end names the function, and gives its LLVM type.
	functionPrefix = lazy.Regexp(`^in function .*?\): `)
)

// parseMessages picks the errors out of the output of a compiler that ran in dir.
func parseMessages(output, dir string) []Message {
	var messages []Message
	seen := map[Message]bool{}
	for line := range strings.Lines(output) {
		message, ok := parseMessage(strings.TrimSpace(line))
		message.File = strings.TrimPrefix(strings.TrimPrefix(message.File, dir+"/"), "./")
		if ok && !seen[message] && !strings.HasPrefix(message.Text, "too many errors") {
			seen[message] = true
			messages = append(messages, message)
		}
	}
	return messages
}

func parseMessage(line string) (Message, bool) {
	match := backendError().FindStringSubmatch(line)
	if match == nil {
		match = parserError().FindStringSubmatch(line)
	}
	if match == nil {
		if match = plainError().FindStringSubmatch(line); match == nil {
			return Message{}, false
		}
		return Message{Text: match[1]}, true
	}
	message := Message{Text: functionPrefix().ReplaceAllString(match[4], "")}
	if match[1] != "<unknown>" {
		message.File = match[1]
		message.Line, _ = strconv.Atoi(match[2]) // digits, by the pattern
		message.Column, _ = strconv.Atoi(match[3])
	}
	return message, true
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return line
}
