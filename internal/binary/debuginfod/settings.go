package debuginfod

import (
	"math"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

// The variables mean what debuginfod-client-config(7) says.

// FromEnvironment returns nil unless DEBUGINFOD_URLS is set. say, which may be nil, is given progress and failures.
func FromEnvironment(say func(line string)) *Client {
	const never = math.MaxInt64 / time.Second
	c := &Client{
		say: say, downloads: map[string]*Download{}, failed: map[string]bool{},
		maxSize: limit("MAXSIZE", 4<<30, math.MaxInt64-1<<20), retries: limit("RETRY_LIMIT", 2, 0),
		silence: time.Duration(limit("TIMEOUT", 10, int64(never))) * time.Second, total: time.Duration(limit("MAXTIME", 120, int64(never))) * time.Second,
	}
	needsSignature := false
	for word := range strings.FieldsSeq(os.Getenv("DEBUGINFOD_URLS")) {
		switch policy, isTag := strings.CutPrefix(word, "ima:"); {
		case isTag:
			needsSignature = policy != "ignore"
		case needsSignature:
			c.passedOver = append(c.passedOver, word)
		case strings.Contains(word, "://"):
			c.servers = append(c.servers, word)
		default:
			c.servers = append(c.servers, "http://"+word)
		}
	}
	if len(c.servers)+len(c.passedOver) == 0 {
		return nil
	}
	return c
}

// limit reads a variable, in which 0 or less stands for none.
func limit(name string, usual, none int64) int64 {
	switch n, err := strconv.ParseInt(os.Getenv("DEBUGINFOD_"+name), 10, 64); {
	case err != nil:
		return usual
	case n <= 0, none > 0 && n > none:
		return none
	default:
		return n
	}
}

func readHeaders() (http.Header, error) {
	headers, path := http.Header{}, os.Getenv("DEBUGINFOD_HEADERS_FILE")
	if path == "" {
		return headers, nil
	}
	text, err := os.ReadFile(path)
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if name, value, isHeader := strings.Cut(line, ":"); isHeader {
			headers.Add(strings.TrimSpace(name), strings.TrimSpace(value))
		}
	}
	return headers, err
}
