package recording

import (
	"bytes"
	_ "embed"
	"errors"
	"strings"
	"testing"

	"github.com/ktrace/ktrace/runtime/output"
)

// sample was recorded on Linux 6.1, and holds its own script. It is never made
// again: every later ktrace has to read it as it is.
//
//go:embed testdata/v1.ktr
var sample []byte

// sample2 was recorded on Linux 6.12, under the same rule.
//
//go:embed testdata/v2.ktr
var sample2 []byte

func TestVersion2StillReads(t *testing.T) {
	got := printRecorded(t, "text", sample2)
	for _, want := range []string{"[softirq/cpu", "vec=NET_RX", "length=33", "lock=@rtnl_mutex {", "retval=-17 (EEXIST)"} {
		if got.Error != "<nil>" || !strings.Contains(got.Stdout, want) {
			t.Errorf("it lacks %q, and ends with %s:\n%s", want, got.Error, got.Stdout)
		}
	}
}

func TestVersion1StillReads(t *testing.T) {
	wanted := map[string][]string{
		"text": {
			"verbose=1\nroot at 2026\n",
			`app/117 kprobe:vfs_open path="/srv/demo/settings.conf" {mnt=`, "f_flags=O_RDONLY|O_LARGEFILE",
			"        do_sys_openat2+175\n", "        open_settings+36@app.c:5\n",
			"15:12:39.654440 app/117 kretprobe:vfs_open retval=0\n", "bad=<fault 0x8>", "@flags:\n[32K, 64K)             2 |",
		},
		"json":     {`"@text":"/srv/demo/settings.conf"`, `"symbol":"open_settings","offset":36,"object":"/srv/demo/app"`, `"kind": "read_fault"`},
		"folded":   {"@opens;app;__libc_start_call_main;main;open_settings;syscall;", ";path_openat_[k];vfs_open_[k] 2\n"},
		"flame":    {`{"name":"vfs_open","origin":2`},
		"perfetto": {`"ph":"X","name":"vfs_open"`},
	}
	for _, format := range output.Formats() {
		got := printRecorded(t, format.Name, sample)
		if got.Error != "<nil>" || got.Stdout == "" {
			t.Errorf("as %s it gives %d bytes, and %s", format.Name, len(got.Stdout), got.Error)
		}
		for _, want := range wanted[format.Name] {
			if !strings.Contains(got.Stdout, want) {
				t.Errorf("as %s it lacks %q", format.Name, want)
			}
		}
	}

	r, err := NewReader(bytes.NewReader(sample))
	if err != nil {
		t.Fatal(err)
	}
	s, err := r.Summarize()
	if err != nil {
		t.Fatal(err)
	}
	if !s.Whole || s.Bytes != int64(len(sample)) || s.Records["kprobe:vfs_open"] != 2 || len(s.Programs) != 6 || s.Host.Kernel != "6.1.0-59-amd64" {
		t.Errorf("its summary is %+v", s)
	}
}

func TestEveryCutAndFlipOfTheSampleIsNoticed(t *testing.T) {
	const stride = 97
	for at := 1; at < len(sample); at += stride {
		if _, err := countEvents(sample[:at]); !errors.Is(err, ErrCutShort) {
			t.Errorf("cut at byte %d: %v", at, err)
		}
		flipped := bytes.Clone(sample)
		flipped[at] ^= 0x10
		if _, err := countEvents(flipped); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNotRecording) {
			t.Errorf("with a bit flipped in byte %d: %v", at, err)
		}
	}
}
