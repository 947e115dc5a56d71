package wakeups

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func postgresMessage(kind byte, body string) string {
	return string(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(body)+4))) + body
}

func mysqlQuery(text string) string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(len(text)+1))) + "\x03" + text
}

func redisCommand(words ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		text += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	return text
}

func requestOf(text string, kept int) request {
	return (&message{start: []byte(text[:min(len(text), kept)]), size: len(text)}).request()
}

func TestLabels(t *testing.T) {
	for text, want := range map[string]request{
		"GET /a/b?x=1&y=2;z HTTP/1.1\r\nHost: h\r\n\r\n":                    {label: "GET /a/b?x=?&y=?;? HTTP/1.1", isHTTP: true},
		"GET http://me:pw@host/ HTTP/1.0\r\n\r\n":                           {label: "GET http://host/ HTTP/1.0", isHTTP: true},
		"POST /a HTTP/1.1\r\nContent-Length: 2\r\n\r\nab":                   {label: "POST /a HTTP/1.1", isHTTP: true},
		"GET /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\n":                    {label: "GET /a HTTP/1.1", isHTTP: true, isPipelined: true},
		"\x00\x00\x02\x01\x05\x00\x00\x00\x03ab":                            {label: "HTTP/2", isHTTP: true, isMultiplexed: true},
		"\x16\x03\x01\x02\x00":                                              {label: "TLS handshake"},
		redisCommand("set", "k", "v"):                                       {label: "SET"},
		redisCommand("get", "k") + redisCommand("get", "l"):                 {label: "GET", isPipelined: true},
		postgresMessage('Q', "select t1.a from t1\n where b = 'it''s'\x00"): {label: "select t1.a from t1 where b = ?"},
		postgresMessage('P', "\x00update t set a = $1, b = 2.5e3\x00\x00"):  {label: "update t set a = $1, b = ?"},
		postgresMessage('B', "\x00plan\x00\x00\x00"):                        {label: "EXECUTE plan"},
		postgresMessage('p', "hunter2\x00"):                                 {label: "PostgreSQL message p"},
		mysqlQuery(`select "a\"b", 7 from t`):                               {label: "select ?, ? from t"},
		"stats items\r\nmore":                                               {label: "stats items"},
		"auth hunter2\r\n":                                                  {label: "auth"},
		"\xff\xfe\x01":                                                      {label: "3 bytes"},
	} {
		if got := requestOf(text, 256); got != want {
			t.Errorf("%q gives %+v, want %+v", text, got, want)
		}
	}
	whole := message{start: []byte(redisCommand("get", "k")), whole: true}
	body := message{start: []byte("password=hunter2"), size: 16, speaksHTTP: true}
	if got := whole.request().label + ", " + body.request().label; got != "GET k, 16 bytes" {
		t.Errorf("got %q", got)
	}
}

// The probe may cut a message anywhere.
func TestLabelsKeepNoSecret(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := "ZZ" + rapid.StringMatching(`[Z0-9 =&#*/-]{0,8}`).Draw(t, "secret") + "ZZ"
		value := strings.NewReplacer(" ", "+", "&", "%26").Replace(secret)
		text := rapid.SampledFrom([]string{
			"GET /a?token=" + value + "&b=" + value + " HTTP/1.1\r\nCookie: " + secret + "\r\n\r\n",
			redisCommand("AUTH", secret),
			postgresMessage('Q', "select 'a''"+secret+"', E'\\'"+secret+"', '\\', '"+secret+"', $x$"+secret+"$x$\x00"),
			postgresMessage('Q', "select 1 -- "+secret+"\n\x00"),
			mysqlQuery(`select '\'` + secret + `', "` + secret + `"`),
		}).Draw(t, "message")
		if label := requestOf(text, rapid.IntRange(0, len(text)).Draw(t, "kept")).label; strings.Contains(label, "Z") {
			t.Fatalf("the label is %q", label)
		}
	})
}

func TestLabelsOfAnyBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.SampledFrom([]string{"", "*2\r\n$", "*1\r\n$9\r\n", "Q\x00", "B\x00\x00\x00\x00", "\x00\x00", "GET /", "\x01\x00\x00\x00\x03"}).Draw(t, "start")
		text := start + string(rapid.SliceOf(rapid.Byte()).Draw(t, "rest"))
		if label := requestOf(text, 256).label; len(label) > 4*len(text)+32 {
			t.Fatalf("%q has the label %q", text, label)
		}
	})
}
