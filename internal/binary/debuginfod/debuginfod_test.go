package debuginfod

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const buildID = "00112233445566778899"

// test/testdata/script/stacks_debuginfod.txtar has the real server. These are the ones that misbehave.
func TestFetch(t *testing.T) {
	program := filepath.Join(t.TempDir(), "app")
	build := exec.Command("gcc", "-xc", "-", "-o", program, "-Wl,--build-id=0x"+buildID)
	build.Stdin = strings.NewReader("int main(void) {}")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	serve := func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, program) }
	hang := func(w http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	trickle := func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write(make([]byte, 64<<10))
			time.Sleep(10 * time.Millisecond)
		}
	}
	for _, c := range []struct {
		name    string
		handler http.HandlerFunc
		id      string
		limit   func(*Client)
		// asks is how often the server is asked by two runs.
		asks  int32
		found bool
		says  string
	}{
		{"found", serve, buildID, nil, 1, true, `Fetching debug info for "app": 0.0 of 0.0 MB`},
		{"missing", http.NotFound, buildID, nil, 1, false, ""},
		{"another build", serve, "ff" + buildID, nil, 2, false, "another build"},
		{"too large", serve, buildID, func(c *Client) { c.maxSize = 100 }, 2, false, "DEBUGINFOD_MAXSIZE"},
		{"silent", hang, buildID, func(c *Client) { c.silence = 300 * time.Millisecond }, 2, false, "DEBUGINFOD_TIMEOUT"},
		{"endless", trickle, buildID, func(c *Client) { c.total = 300 * time.Millisecond }, 2, false, "DEBUGINFOD_MAXTIME"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var asks atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if asks.Add(1); r.URL.Path != "/buildid/"+c.id+"/debuginfo" {
					t.Errorf("asked for %s", r.URL.Path)
				}
				c.handler(w, r)
			}))
			defer server.Close()
			dir := t.TempDir()
			t.Setenv("DEBUGINFOD_URLS", server.URL+"/")
			t.Setenv("DEBUGINFOD_CACHE_PATH", dir)
			var said string
			for range 2 {
				client := FromEnvironment(func(line string) { said += line + "\n" })
				if c.limit != nil {
					c.limit(client)
				}
				file := client.Fetch(c.id, "app").Open()
				if file != nil {
					file.Close()
				}
				if (file != nil) != c.found {
					t.Errorf("found is %v; it said %q", !c.found, said)
				}
			}
			if asks.Load() > c.asks || !strings.Contains(said, c.says) || c.says == "" && said != "" {
				t.Errorf("asked %d times, and said %q", asks.Load(), said)
			}
			if info, err := os.Stat(filepath.Join(dir, c.id, "debuginfo")); (err == nil && info.Size() > 0) != c.found {
				t.Errorf("the cache has %v, %v", info, err)
			}
		})
	}
}

func TestNoServerIsAskedUnlessOneIsNamed(t *testing.T) {
	t.Setenv("DEBUGINFOD_URLS", " ")
	if FromEnvironment(nil) != nil {
		t.Error("there is a client")
	}
}

func TestSettings(t *testing.T) {
	served, cache := t.TempDir(), t.TempDir()
	stale := cache + "/abcd/debuginfo"
	build := exec.Command("sh", "-ec", `mkdir -p "$1/buildid/$3" "$2/abcd"; echo 'int main(void) {}' | gcc -xc - -o "$1/buildid/$3/debuginfo" -Wl,--build-id=0x$3
		printf '\357\273\277Token: secret\r\n \n' >"$1/headers"; echo 0 >"$2/cache_clean_interval_s"; touch -d '8 days ago' "$2/abcd/debuginfo"`, "sh", served, cache, buildID)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	var asks atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asks.Add(1) < 3 || r.Header.Get("Token") != "secret" {
			http.Error(w, "later", http.StatusServiceUnavailable)
			return
		}
		http.ServeFile(w, r, served+r.URL.Path)
	}))
	defer server.Close()
	t.Setenv("DEBUGINFOD_HEADERS_FILE", served+"/headers")
	t.Setenv("DEBUGINFOD_TIMEOUT", "0")
	for _, c := range []struct {
		urls  string
		asks  int32
		found bool
	}{
		{"ima:enforcing " + server.URL + " ima:ignore", 0, false},
		{"ima:enforcing ima:ignore " + strings.TrimPrefix(server.URL, "http://"), 3, true},
		{"file://" + served, 0, true},
	} {
		t.Setenv("DEBUGINFOD_URLS", c.urls)
		t.Setenv("DEBUGINFOD_CACHE_PATH", cache)
		file := FromEnvironment(nil).Fetch(buildID, "app").Open()
		if file != nil {
			file.Close()
		}
		isCached := os.Remove(cache+"/"+buildID+"/debuginfo") == nil
		if n := asks.Swap(0); n != c.asks || (file != nil) != c.found || isCached != c.found {
			t.Errorf("%s: asked %d times, got %v, cached %v", c.urls, n, file, isCached)
		}
	}
	if _, err := os.Stat(stale); err == nil {
		t.Error("a file that nobody has read for 8 days is still there")
	}
}
