package test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// TestAgreesWithStrace has both trace one run, and compares each thread's calls: their names, results and strings.
func TestAgreesWithStrace(t *testing.T) {
	if os.Geteuid() != 0 || inGuest() {
		t.Skip("tracing needs root, and a build is too slow in a guest")
	}
	for name, work := range map[string]string{
		"build": `printf 'app: a.o\n\tcc -o $@ $<\n\ttar czf all.tgz *.[co]; find /usr/include/linux -name "z*"' >Makefile; echo 'int main(void) {}' >a.c; make`,
		"server": `redis-server --port 0 --unixsocket s --appendonly yes & until redis-cli -s s ping; do sleep 0.2; done
			redis-benchmark -s s -n 300 -c 4 -t set,get,lpush; redis-cli -s s bgsave; sleep 0.3; redis-cli -s s shutdown; wait`,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkshop(t, "debuggers")
			w.write("work.sh", work)
			ours := syscallsByThread(t, w.run(`ktrace tool strace -f json -o out.json strace -qq -ff -xx -s 200 -e signal=none -o log sh work.sh >/dev/null; cat out.json`))
			logs, _ := filepath.Glob(w.dir + "/log.*")
			var calls, texts, lacking int
			for _, log := range logs {
				tid := filepath.Ext(log)[1:]
				theirs := regexp.MustCompile(`(?m)^(\w+)\((.*)\) += (\S+) ?(\w*)`).FindAllStringSubmatch(w.run("cat "+log), -1)
				// ktrace also sees what strace does in the first process before it starts to trace.
				own := ours[tid][max(len(ours[tid])-len(theirs), 0):]
				if len(own) != len(theirs) {
					t.Fatalf("thread %s has %d calls, and not %d", tid, len(own), len(theirs))
				}
				for i, call := range theirs {
					found, missing := own[i].compare(t, call)
					calls, texts, lacking = calls+1, texts+found, lacking+missing
				}
			}
			if t.Logf("%d calls of %d threads agree; %d strings agree, and %d only strace has", calls, len(logs), texts, lacking); calls < 1000 || 19*lacking > texts {
				t.Error("too few were compared")
			}
		})
	}
}

type tracedCall struct {
	name, result string
	texts        []string
}

func syscallsByThread(t *testing.T, records string) map[string][]*tracedCall {
	threads := map[string][]*tracedCall{}
	for line := range strings.Lines(records) {
		var record struct {
			TID         int
			Type, Probe string
			Data        json.RawMessage
		}
		if must(t, json.Unmarshal([]byte(line), &record)); record.Type == "lost_events" {
			t.Fatal(line)
		}
		tid := strconv.Itoa(record.TID)
		if _, name, isEntry := strings.Cut(record.Probe, "sys_enter_"); isEntry || strings.HasSuffix(record.Probe, ":sys_enter") {
			threads[tid] = append(threads[tid], &tracedCall{name: name})
		} else if !strings.Contains(record.Probe, "sys_exit") || len(threads[tid]) == 0 {
			continue
		}
		call := threads[tid][len(threads[tid])-1]
		decoder := json.NewDecoder(strings.NewReader(string(record.Data)))
		decoder.UseNumber()
		var previous json.Token
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			if text, isText := token.(string); isText {
				call.texts = append(call.texts, regexp.MustCompile(`\\x..`).ReplaceAllStringFunc(strings.TrimSuffix(text, ".."), unescape))
			} else if previous == "ret" {
				call.result = fmt.Sprint(token)
			}
			previous = token
		}
	}
	return threads
}

func unescape(text string) string {
	data, _ := hex.DecodeString(strings.ReplaceAll(text, `\x`, ""))
	return string(data)
}

// compare takes strace's line, name, arguments, result and errno.
func (c *tracedCall) compare(t *testing.T, theirs []string) (found, missing int) {
	// The tracepoints of a few calls have older names.
	name := strings.NewReplacer("new", "", "64", "", "umount2", "umount").Replace
	result, _ := strconv.ParseInt(c.result, 10, 64)
	number, err := strconv.ParseInt(theirs[3], 0, 64)
	switch {
	case c.name != "" && name(c.name) != name(theirs[1]):
		t.Fatalf("%s in place of %s", c.name, theirs[0])
	case number == -1 && unix.ErrnoName(unix.Errno(-result)) != strings.Replace(theirs[4], "EOPNOTSUPP", "ENOTSUP", 1),
		err == nil && number != -1 && number != result && c.name != "rt_sigreturn":
		t.Errorf("the result is %s in %s", c.result, theirs[0])
	}
	for _, quoted := range regexp.MustCompile(`"([^"]+)"`).FindAllStringSubmatch(theirs[2], -1) {
		text := unescape(quoted[1])
		if slices.ContainsFunc(c.texts, func(own string) bool { return strings.Contains(own, text) }) {
			found++
		} else if missing++; testing.Verbose() && missing == 1 && os.Getenv("KTRACE_TEST_LOG") != "" {
			t.Logf("%s lacks %.40q", c.name, text)
		}
	}
	return found, missing
}
