// Package debuginfod fetches debug files from the servers that DEBUGINFOD_URLS
// names, into the cache that GDB and elfutils use too.
package debuginfod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/system/proc"
	"github.com/ktrace/ktrace/internal/trust"
)

// Client fetches each file at most once. It is safe for concurrent use.
type Client struct {
	// passedOver holds the servers whose files must have an IMA signature, which ktrace cannot verify.
	servers, passedOver []string
	// silence is how long a server may send nothing, and total how long one file may take.
	silence, total   time.Duration
	maxSize, retries int64
	say              func(line string)

	pruning, warning sync.Once

	mu        sync.Mutex
	downloads map[string]*Download
	// failed holds the servers that did not answer, which are not asked again.
	failed map[string]bool
}

func (c *Client) sayf(format string, args ...any) {
	if c.say != nil {
		c.say(fmt.Sprintf(format, args...))
	}
}

// Download is one debug file, which may still be on its way.
type Download struct {
	// Done is closed when it has arrived or failed.
	Done chan struct{}
	file *os.File
}

// Open waits for the download, and returns nil if it has failed.
func (d *Download) Open() *proc.File {
	if <-d.Done; d.file == nil {
		return nil
	}
	file, _ := proc.Reopen(d.file) // nil only when descriptors run out
	return file
}

// Fetch starts to get the debug file of a build id, which is in hex. The path of its program is for the messages.
func (c *Client) Fetch(buildID, path string) *Download {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.downloads[buildID]
	if d == nil {
		d = &Download{Done: make(chan struct{})}
		c.downloads[buildID] = d
		go func() {
			defer close(d.Done)
			d.file = c.get(buildID, path)
		}()
	}
	return d
}

func (c *Client) get(buildID, path string) *os.File {
	dir, entry := cacheDir(), ""
	if dir != "" {
		entry = filepath.Join(dir, buildID, "debuginfo")
		c.pruning.Do(func() { prune(dir) })
		// An empty file says that no server had it a moment ago.
		if info, err := os.Stat(entry); err == nil && info.Size() == 0 && time.Since(info.ModTime()) < control(dir, "cache_miss_s", 10*time.Minute) {
			return nil
		}
		if file, err := os.Open(entry); err == nil && trust.File(file) == nil && check(file, buildID) == nil {
			_ = os.Chtimes(entry, time.Now(), time.Time{}) // or it is pruned sooner
			return file
		}
	}
	file, err := os.CreateTemp(dir, "ktrace-debuginfo-")
	if err != nil {
		c.sayf("Cannot fetch debug info for %q: %v", path, err)
		return nil
	}
	defer os.Remove(file.Name())
	found, certain := c.ask(file, buildID, path)
	if entry != "" && (found || certain) && os.MkdirAll(filepath.Dir(entry), 0o700) == nil {
		_ = os.Rename(file.Name(), entry) // without the cache it is fetched again
	}
	if !found {
		file.Close()
		return nil
	}
	return file
}

var (
	errNotFound = errors.New("the server does not have it")
	errLimit    = errors.New("raise DEBUGINFOD")
)

// isPassing reports whether a download may do better a second time.
func isPassing(err error) bool {
	return err != nil && !errors.Is(err, errNotFound) && !errors.Is(err, errLimit)
}

// ask tries each server. It leaves the file empty if none has it, and reports whether they all said so.
func (c *Client) ask(file *os.File, buildID, path string) (found, certain bool) {
	certain = len(c.passedOver) == 0
	if !certain {
		c.warning.Do(func() {
			c.sayf("Not asking %s for debug info: ktrace cannot verify IMA signatures. Fetch it with debuginfod-find, which can", strings.Join(c.passedOver, ", "))
		})
	}
	for _, server := range c.servers {
		c.mu.Lock()
		failed := c.failed[server]
		c.mu.Unlock()
		if failed {
			certain = false
			continue
		}
		url := strings.TrimSuffix(strings.TrimSuffix(server, "/"), "/buildid") + "/buildid/" + buildID + "/debuginfo"
		answered, err := c.download(file, url, path)
		for try := int64(0); try < c.retries && isPassing(err) && file.Truncate(0) == nil; try++ {
			answered, err = c.download(file, url, path)
		}
		if err == nil {
			err = check(file, buildID)
		}
		if err == nil {
			return true, true
		}
		if !errors.Is(err, errNotFound) {
			certain = false
			c.sayf("Cannot fetch debug info for %q: %v", path, err)
		}
		c.mu.Lock()
		c.failed[server] = c.failed[server] || !answered
		c.mu.Unlock()
		if file.Truncate(0) != nil {
			return false, false
		}
	}
	return false, certain
}

func (c *Client) download(file *os.File, url, path string) (answered bool, err error) {
	ctx, stop := context.WithTimeoutCause(context.Background(), c.total, fmt.Errorf("it takes more than %v; %w_MAXTIME", c.total, errLimit))
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.silence, func() { cancel(fmt.Errorf("the server has sent nothing for %v; %w_TIMEOUT", c.silence, errLimit)) })
	defer silence.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false, err
	}
	if request.Header, err = readHeaders(); err != nil {
		return false, fmt.Errorf("DEBUGINFOD_HEADERS_FILE: %w", err)
	}
	client := http.DefaultClient
	if request.URL.Scheme == "file" { // only here, so that no server can redirect to one
		client = &http.Client{Transport: http.NewFileTransport(http.Dir("/"))}
	}
	response, err := client.Do(request)
	if err != nil {
		return false, cmp.Or(context.Cause(ctx), err)
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotFound:
		return true, errNotFound
	case response.StatusCode != http.StatusOK:
		return true, fmt.Errorf("the server answers with status %d", response.StatusCode)
	}
	const step, reportEvery = 32 << 10, 2 * time.Second
	var reported time.Time
	for out, size := io.NewOffsetWriter(file, 0), int64(0); max(size, response.ContentLength) <= c.maxSize; size += step {
		if time.Since(reported) > reportEvery {
			reported = time.Now()
			c.sayf("Fetching debug info for %q: %s", path, progress(size, response.ContentLength))
		}
		silence.Reset(c.silence)
		if _, err := io.CopyN(out, response.Body, step); errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil {
			return true, cmp.Or(context.Cause(ctx), err)
		}
	}
	return true, fmt.Errorf("it is larger than %d bytes; %w_MAXSIZE", c.maxSize, errLimit)
}

func progress(done, total int64) string {
	if total < 0 {
		return fmt.Sprintf("%.1f MB", float64(done)/1e6)
	}
	return fmt.Sprintf("%.1f of %.1f MB", float64(done)/1e6, float64(total)/1e6)
}

func check(file *os.File, buildID string) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	parsed, err := elffile.Open(file, info.Size(), elffile.Options{})
	if err == nil && parsed.BuildID != buildID {
		err = fmt.Errorf("the server has sent the file of another build (%q)", parsed.BuildID)
	}
	return err
}
