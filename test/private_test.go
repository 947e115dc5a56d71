package test

import (
	"os"
	"regexp"
	"testing"

	"github.com/ktrace/ktrace/bpf/find"
	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/test/internal/private"
)

// A probe that names no file of the script's own must land in a copy.
func TestHostScriptsProbeOnlyCopies(t *testing.T) {
	if inGuest() || os.Geteuid() != 0 {
		t.Skip("the host's scripts run in a guest here")
	}
	systemFile := regexp.MustCompile(`(?i)\b(?:uprobe|uretprobe|usdt):([\w/][\w/.+-]*):`)
	finder, checked := find.New(find.Options{}), 0
	for _, path := range append(scriptsFor(t, host), "../docs/tutorial.md") {
		text, err := os.ReadFile(path)
		must(t, err)
		for _, match := range systemFile.FindAllStringSubmatch(string(text), -1) {
			sites, _ := finder.Sites(probe.Pattern{Kind: probe.Uprobe, Target: match[1], Name: "*"})
			if len(sites) == 0 {
				continue
			}
			if checked++; !private.IsCopy(sites[0].Target) {
				t.Errorf("%s probes %s, which other processes of this machine may run", path, sites[0].Target)
			}
		}
	}
	if checked == 0 {
		t.Error("no script probes the C library, so this test sees nothing")
	}
}
