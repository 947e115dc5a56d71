package test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/ktrace/ktrace/test/internal/guest"
)

// scriptVariable names the one script that TestHost runs inside a guest.
const scriptVariable = "KTRACE_TEST_SCRIPT"

const (
	host = "host"
	// scriptTimeout only ends a script that hangs: no test depends on speed.
	scriptTimeout = 8 * time.Minute
)

// TestHost runs scripts on the kernel that it finds itself on.
func TestHost(t *testing.T) {
	params := testscript.Params{Cmds: commands(), Condition: condition, RequireUniqueNames: true}
	if inGuest() {
		params.Files = []string{os.Getenv(scriptVariable)}
		params.Deadline = time.Now().Add(scriptTimeout)
	} else if params.Files = scriptsFor(t, host); len(params.Files) == 0 {
		t.Skip("tracing needs root, so TestGuest runs the host's scripts")
	}
	root, err := filepath.Abs("..")
	must(t, err)
	bin := binDir(t)
	params.Setup = func(env *testscript.Env) error {
		env.Setenv("PATH", bin+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")
		env.Setenv("BIN", bin)
		env.Setenv("ROOT", root)
		env.Setenv("WORKLOADS", filepath.Join(root, "test/testdata/workloads"))
		env.Setenv("XDG_CACHE_HOME", filepath.Join(runDir, "cache"))
		for _, name := range []string{guest.Variable, "KTRACE_CLANG", "KTRACE_HOST_CLANG", "KTRACE_LBR_DATA", "KTRACE_RUNTIMES", "KTRACE_HOST_BIN", "CI"} {
			if value := os.Getenv(name); value != "" {
				env.Setenv(name, value)
			}
		}
		return nil
	}
	testscript.Run(t, params)
}

// scriptsFor lists the scripts that run at a place: host, or a guest's name.
func scriptsFor(t *testing.T, place string) []string {
	paths, err := filepath.Glob("testdata/script/*.txtar")
	must(t, err)
	return slices.DeleteFunc(paths, func(path string) bool {
		places, err := placesOf(path)
		if err != nil {
			t.Error(err)
		}
		return !slices.Contains(places, place)
	})
}

// anyGuest lists where a test runs that every guest could run: in the chosen ones, to keep CI short, or with KTRACE_EVERYWHERE in all.
func anyGuest(chosen ...string) []string {
	if os.Getenv("KTRACE_EVERYWHERE") != "" {
		return slices.DeleteFunc(guest.Names(), func(name string) bool { return name == "5.10" }) // which ktrace refuses
	}
	return chosen
}

var whereLine = regexp.MustCompile(`(?m)^# where: (.*)$`)

func placesOf(path string) ([]string, error) {
	archive, err := txtar.ParseFile(path)
	if err != nil {
		return nil, err
	}
	var where string
	if match := whereLine.FindSubmatch(archive.Comment); match != nil {
		where = strings.ReplaceAll(string(match[1]), ",", " ")
	}
	var places []string
	for place := range strings.FieldsSeq(cmp.Or(where, "guest")) {
		switch chosen, isChoice := strings.CutPrefix(place, "guest:"); {
		case place == "guest":
			places = append(places, anyGuest("6.12", "6.1")...)
		case place == "guest:none":
			places = append(places, anyGuest()...)
		case isChoice && slices.Contains(guest.Names(), chosen):
			places = append(places, anyGuest(chosen)...)
		case place == host && os.Geteuid() != 0:
			places = append(places, guest.Names()[0])
		case place == host || slices.Contains(guest.Names(), place):
			places = append(places, place)
		default:
			return nil, fmt.Errorf("%s: %q is not host, guest, guest:NAME or one of %v", path, place, guest.Names())
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(places))), nil
}

func condition(name string) (bool, error) {
	if series, ok := strings.CutPrefix(name, "kernel:"); ok {
		return os.Getenv(guest.Variable) == series, nil
	}
	switch name {
	case "guest":
		return inGuest(), nil
	case host:
		return !inGuest(), nil
	case "amd64", "arm64":
		return runtime.GOARCH == name, nil
	case "kprobes":
		_, err := os.Stat("/sys/bus/event_source/devices/kprobe")
		return err == nil, nil
	}
	return false, fmt.Errorf("unknown condition %q", name)
}
