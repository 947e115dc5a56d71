package symbol

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func readAll(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

// A sparse file can claim any size for nothing.
func TestHugeTablesAreRefused(t *testing.T) {
	for section, want := range map[string]string{".symtab": "the limit is", ".debug_info": "larger than"} {
		path, symbols := build(t, "-g", "")
		data := readAll(t, path)
		file, err := elf.NewFile(bytes.NewReader(data))
		check(t, err)
		const headersAt, headerSize, sizeAt = 40, 64, 32
		header := int(binary.LittleEndian.Uint64(data[headersAt:])) + headerSize*slices.Index(file.Sections, file.Section(section))
		binary.LittleEndian.PutUint64(data[header+sizeAt:], 1<<36)
		write(t, path, string(data))
		check(t, os.Truncate(path, 1<<37))

		var said warnings
		p := newProcesses(t, Options{DebugInfo: true, Warn: said.add})
		p.name(parentPID, p.run(t, parentPID, path), loadBase+symbols["hidden"])
		said.wantOne(t, want)
	}
}

func TestASlowFileKeepsItsNames(t *testing.T) {
	path, symbols := build(t, "-g", "")
	var said warnings
	p := newProcesses(t, Options{DebugInfo: true, Warn: said.add})
	when := p.run(t, parentPID, path)
	p.byPID[parentPID].mappings[0].file.spent = maxReadingTime
	if got := p.name(parentPID, when, loadBase+symbols["in_folded"]); got != "hidden" {
		t.Errorf("got %q", got)
	}
	said.wantOne(t, "no lines")
}

func TestPerfMap(t *testing.T) {
	m := &perfMap{path: filepath.Join(t.TempDir(), "perf-1.map"), owner: os.Getuid()}
	text := ""
	for _, step := range []struct {
		added   string
		address uint64
		want    string
	}{
		{"1000 10 first one\nnonsense\n\n", 0x100f, "first one"},
		{"", 0x1010, ""},
		{"0x2000 0x10 half a", 0x2000, ""},
		{" line\n", 0x2000, "half a line"},
		{"1008 4 reused\n" + strings.Repeat("9000 1 filler\n", 1000), 0x1009, "reused or first one"},
		{"1008 4 reused\n", 0x1009, "reused or first one"},
		{"1009 1 third\n1009 1 fourth\n", 0x1009, "fourth or third or reused or others"},
		{"", 0x1001, "first one"},
	} {
		text += step.added
		write(t, m.path, text)
		m.update(&warner{})
		if got := m.find(step.address).symbol; got != step.want {
			t.Errorf("%#x is %q, want %q", step.address, got, step.want)
		}
	}
	write(t, m.path, "1000 10 anew\n")
	if m.update(&warner{}); m.find(0x1009).symbol != "anew" {
		t.Error("a file that was cut is not read anew")
	}
}

func TestHostilePerfMaps(t *testing.T) {
	for name, create := range map[string]func(path string) error{
		"a pipe":           func(path string) error { return unix.Mkfifo(path, 0o600) },
		"an endless file":  func(path string) error { return os.Symlink("/dev/zero", path) },
		"a link to itself": func(path string) error { return os.Symlink(path, path) },
		"a huge line":      func(path string) error { write(t, path, "1000 10 "); return os.Truncate(path, 1<<37) },
	} {
		m := &perfMap{path: filepath.Join(t.TempDir(), "perf-1.map"), owner: os.Getuid()}
		check(t, create(m.path))
		m.update(&warner{})
		if got := m.find(0x1000).symbol; got != "" || m.read > maxPerfMap {
			t.Errorf("%s: read %d bytes, and got %q", name, m.read, got)
		}
	}
}
