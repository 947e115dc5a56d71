package wakeups

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ktrace/ktrace/internal/lazy"
	"github.com/ktrace/ktrace/internal/words"
)

// A message is what a server read before it replied.
type message struct {
	// start is its first bytes, and second those of its second read.
	start, second []byte
	size          int
	// server is the reader's name. speaksHTTP is set if that has had HTTP requests, whose bodies must not be shown.
	server     string
	speaksHTTP bool
	// whole asks for the values that may be secret.
	whole bool
}

// A request is what can be said of a message.
type request struct {
	label  string
	isHTTP bool
	// isPipelined is set if more follow it. The reply is then the first one's.
	isPipelined bool
	// isMultiplexed is set if the reply may be any one's.
	isMultiplexed bool
}

const hidden = "?"

func (m *message) request() request {
	for _, parse := range []func() (request, bool){m.http2, m.http, m.tls, m.redis, m.postgres, m.mysql, m.line} {
		if r, is := parse(); is {
			return r
		}
	}
	return request{label: fmt.Sprint(m.size, " bytes")}
}

func (m *message) http2() (request, bool) {
	const header, lastType, headersFrame = 9, 9, 1
	is := bytes.HasPrefix(m.start, []byte("PRI * HTTP/2"))
	// Otherwise the frames' lengths must add up, as far as they can be seen.
	if at := 0; !is && len(m.start) >= header {
		for at+header <= len(m.start) && m.start[at] == 0 && m.start[at+3] <= lastType && m.start[at+5] < 0x80 &&
			(m.start[at+3] != headersFrame || m.start[at+8]%2 == 1) {
			at += header + int(binary.BigEndian.Uint16(m.start[at+1:]))
		}
		is = at > 0 && (at == m.size || at < m.size && at+header > len(m.start) && len(m.start) < m.size) && !bytes.HasPrefix(m.start, make([]byte, 4))
	}
	return request{label: "HTTP/2", isHTTP: true, isMultiplexed: true}, is
}

var (
	requestLine = lazy.Regexp(`^([A-Z]{3,12}) ((?:/|\*|[a-z]+://)[^ \r\n]*)( HTTP/1\.[01])?(\r?\n)?`)
	queryValue  = lazy.Regexp(`([?&;])([^=&;]*=)?[^&;]*`)
	userInfo    = lazy.Regexp(`^([a-z]+://)[^/]*@`)
	hasBody     = lazy.Regexp(`(?i)\n(content-length: *[1-9]|transfer-encoding)`)
)

func (m *message) http() (request, bool) {
	match := requestLine().FindSubmatch(m.start)
	if match == nil || match[3] == nil && len(match[0]) < len(m.start)-len(" HTTP/1.1") {
		return request{}, false
	}
	target := string(match[2])
	if !m.whole {
		path, query, hasQuery := strings.Cut(target, "?")
		if target = userInfo().ReplaceAllString(path, "$1"); hasQuery {
			target += queryValue().ReplaceAllString("?"+query, "$1$2"+hidden)
		}
	}
	head, _, isComplete := bytes.Cut(m.start, []byte("\r\n\r\n"))
	isPipelined := isComplete && len(head)+4 < m.size && !hasBody().Match(head) || bytes.Contains(m.second, []byte(" HTTP/1.")) && requestLine().Match(m.second)
	return request{label: fmt.Sprintf("%s %s%s", match[1], target, cmp.Or(string(match[3]), "…")), isHTTP: true, isPipelined: isPipelined}, true
}

func (m *message) tls() (request, bool) {
	const firstType, data = 20, 23
	switch {
	case len(m.start) < 3 || m.start[0] < firstType || m.start[0] > data || m.start[1] != 3 || m.start[2] > 4:
		return request{}, false
	case m.start[0] == data:
		return request{label: fmt.Sprint(m.size, " bytes of TLS")}, true
	}
	return request{label: "TLS handshake"}, true
}

// redis reads an array of strings, each after its length.
func (m *message) redis() (request, bool) {
	at := 0
	length := func(mark byte) (n int, ok bool) {
		line, _, isWhole := bytes.Cut(m.start[min(at, len(m.start)):], []byte("\r\n"))
		if !isWhole || len(line) < 2 || line[0] != mark {
			return 0, false
		}
		n, err := strconv.Atoi(string(line[1:]))
		at += len(line) + 2
		return n, err == nil && n >= 0 && n < 1<<30
	}
	count, is := length('*')
	var arguments []string
	for is && len(arguments) < count {
		n, ok := length('$')
		if !ok {
			break
		}
		arguments, at = append(arguments, string(m.start[at:min(at+n, len(m.start))])), at+n+2
	}
	if len(arguments) == 0 {
		return request{}, false
	}
	r := request{label: strings.ToUpper(arguments[0]), isPipelined: len(arguments) == count && at < m.size}
	if m.whole {
		r.label = strings.Join(append([]string{r.label}, arguments[1:]...), " ")
	}
	return r, true
}

// postgres reads messages of a letter and a length. The length's first byte is 0, which no text has.
func (m *message) postgres() (request, bool) {
	const header, version3 = 5, 3
	if len(m.start) >= 8 && int(binary.BigEndian.Uint32(m.start)) == m.size && binary.BigEndian.Uint16(m.start[4:]) == version3 {
		return request{label: "PostgreSQL start"}, true
	}
	if len(m.start) < header || !strings.Contains("QPBEDCSXpdcHF", string(m.start[:1])) || m.start[1] != 0 {
		return request{}, false
	}
	texts := bytes.SplitN(m.start[header:], []byte{0}, 3)
	switch end := 1 + int(binary.BigEndian.Uint32(m.start[1:])); {
	case m.start[0] == 'Q':
		return request{label: m.statement(texts[0], postgresLiteral().ReplaceAllString), isPipelined: end < m.size}, true
	case m.start[0] == 'P' && len(texts) > 1:
		return request{label: m.statement(texts[1], postgresLiteral().ReplaceAllString)}, true
	case m.start[0] == 'B' && len(texts) > 1:
		return request{label: "EXECUTE " + cmp.Or(string(texts[1]), "(unnamed)")}, true
	}
	return request{label: fmt.Sprintf("PostgreSQL message %c", m.start[0])}, true
}

func (m *message) mysql() (request, bool) {
	const header, query, prepare = 4, 3, 22
	if len(m.start) <= header || int(binary.LittleEndian.Uint32(m.start))+header != m.size || m.start[header] != query && m.start[header] != prepare {
		return request{}, false
	}
	// From version 8 on, a count of attributes comes first.
	text := bytes.TrimPrefix(m.start[header+1:], []byte{0, 1})
	if len(text) > 0 && text[0] < '\t' {
		return request{label: "MySQL query with attributes"}, true
	}
	return request{label: m.statement(text, mysqlLiteral().ReplaceAllString)}, true
}

// A literal or a comment may have been cut. All that follows a dollar quote is taken for part of it.
const anyLiteral = `/\*.*?(?:\*/|$)|--[^\n]*|\b\d[\w.]*`

var (
	postgresLiteral = lazy.Regexp(`(?s)(\$\d+)|\b[eE]'(?:[^'\\]|\\.?|'')*'?|'(?:[^']|'')*'?|\$\w*\$.*|` + anyLiteral)
	mysqlLiteral    = lazy.Regexp(`(?s)()(?:'(?:[^'\\]|\\.?|'')*'?|"(?:[^"\\]|\\.?|"")*"?|#[^\n]*|` + anyLiteral + `)`)
	placeholder     = lazy.Regexp(`(\$\d+)\?`)
)

func (m *message) statement(text []byte, replace func(text, with string) string) string {
	statement := string(text)
	if !m.whole {
		statement = placeholder().ReplaceAllString(replace(statement, "${1}"+hidden), "$1")
	}
	return strings.Join(strings.Fields(statement), " ")
}

// line is for any other protocol of text.
func (m *message) line() (request, bool) {
	line, _, _ := bytes.Cut(bytes.TrimLeft(m.start, "\r\n"), []byte("\n"))
	text := strings.TrimSpace(string(line))
	fields := strings.Fields(text)
	if m.speaksHTTP || len(fields) == 0 || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\t' }) {
		return request{}, false
	}
	isRedis := slices.ContainsFunc([]string{"redis", "valkey", "io_thd"}, func(name string) bool { return strings.HasPrefix(m.server, name) })
	if !m.whole && (isRedis || words.Has("AUTH PASS LOGIN", strings.ToUpper(fields[0]))) {
		text = fields[0]
	}
	return request{label: text}, true
}
