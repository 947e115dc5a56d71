package test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A fileUse is a key of tool files, less the process's name.
type fileUse struct{ op, path string }

type fileTotals struct{ calls, bytes, errors int }

// TestFilesAgreeWithStrace has both trace one run of a build, and compares each path's calls, bytes and errors.
func TestFilesAgreeWithStrace(t *testing.T) {
	if os.Geteuid() != 0 || inGuest() {
		t.Skip("tracing needs root, and a build is too slow in a guest")
	}
	w := newWorkshop(t, "workloads")
	w.write("Makefile", `
all: ends mover waits
	ar rcs all.a *.o; cp all.a copy.a; cat *.c | gzip >c.gz; tar czf all.tgz *.[coa]; sync -d all.tgz; sync ends; ! cat .
%: %.o
	cc -pthread -o $@ $<
%.o: %.c
	cc -w -g -pipe -c $<
.SECONDARY:
`)
	w.run(`cp "$SOURCES"/{ends,mover,waits}.c .`)
	w.run(`ktrace tool files --inodes -f json --interval 1h -o out.json --follow -c 'strace -qq -ff -y -xx -s 0 -e signal=none -o log make -j3'; test -e all.tgz`)
	ours, theirs := filesByKtrace(t, w.run("cat out.json")), map[fileUse]fileTotals{}
	logs, _ := filepath.Glob(w.dir + "/log.*")
	for _, log := range logs {
		text, err := os.ReadFile(log)
		must(t, err)
		addFilesByStrace(theirs, string(text))
	}
	var all fileTotals
	for use, totals := range theirs {
		if all.calls, all.bytes = all.calls+totals.calls, all.bytes+totals.bytes; ours[use] != totals {
			t.Errorf("%v has %+v, and not %+v", use, ours[use], totals)
		}
		delete(ours, use)
	}
	if len(ours) > 0 {
		t.Errorf("strace lacks %v", slices.Collect(maps.Keys(ours)))
	}
	if t.Logf("%d calls and %d bytes of %d processes, in %d rows", all.calls, all.bytes, len(logs), len(theirs)); all.calls < 1000 {
		t.Error("too few were compared")
	}
}

// filesByKtrace leaves out what strace itself does.
func filesByKtrace(t *testing.T, output string) map[fileUse]fileTotals {
	uses := map[fileUse]fileTotals{}
	for line := range strings.Lines(output) {
		var event struct {
			Type string
			Data json.RawMessage
			Keys map[string][]string
		}
		if must(t, json.Unmarshal([]byte(line), &event)); event.Type == "lost_events" {
			t.Fatal(line)
		} else if event.Type != "map" {
			continue
		}
		var counts map[string]map[string]int
		must(t, json.Unmarshal(event.Data, &counts))
		for joined, key := range event.Keys {
			use := fileUse{key[1], key[2]}
			totals := uses[use]
			totals.calls += counts["@calls"][joined]
			totals.bytes += counts["@bytes"][joined]
			totals.errors += counts["@errors"][joined]
			if key[0] != "strace" && totals != (fileTotals{}) {
				uses[use] = totals
			}
		}
	}
	return uses
}

var (
	straceCall       = regexp.MustCompile(`(?m)^(\w+)\((.*)\) += (-?\d+|\? ERESTART)`)
	straceDescriptor = regexp.MustCompile(`\b\d+<((?:\\x..)+)>(\(deleted\))?`)
	// fileOps has what a call does to each of its descriptors.
	fileOps = []struct {
		calls *regexp.Regexp
		ops   []string
	}{
		{regexp.MustCompile(`^(p?read(64|v|v2)?|recv(from|msg))$`), []string{"read"}},
		{regexp.MustCompile(`^(p?write(64|v|v2)?|send(to|msg))$`), []string{"write"}},
		{regexp.MustCompile(`^(f(data)?sync|syncfs|sync_file_range)$`), []string{"sync"}},
		{regexp.MustCompile(`^(copy_file_range|splice|tee)$`), []string{"read", "write"}},
		{regexp.MustCompile(`^sendfile$`), []string{"write", "read"}},
	}
)

func addFilesByStrace(uses map[fileUse]fileTotals, log string) {
	for _, call := range straceCall.FindAllStringSubmatch(log, -1) {
		for _, kind := range fileOps {
			if !kind.calls.MatchString(call[1]) {
				continue
			}
			descriptors := straceDescriptor.FindAllStringSubmatch(call[2], -1)
			result, _ := strconv.Atoi(call[3])
			for i, op := range kind.ops {
				use := fileUse{op, "[bad descriptor]"}
				if i < len(descriptors) {
					use.path = strings.TrimSpace(unescape(descriptors[i][1]) + " " + descriptors[i][2])
				}
				totals := uses[use]
				if totals.calls, totals.bytes = totals.calls+1, totals.bytes+max(result, 0); result < 0 {
					totals.errors++
				}
				uses[use] = totals
			}
		}
	}
}
