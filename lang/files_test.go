package lang_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/lang"
)

// code returns a script's C, less what quotes the script's text.
func code(t *testing.T, script lang.Script) string {
	t.Helper()
	result, err := lang.Translate(t.Context(), script, lang.Options{Finder: finder})
	must(t, err)
	c, _, _ := strings.Cut(result.C, "kt_manifest")
	return regexp.MustCompile(`//.*`).ReplaceAllString(c, "")
}

func TestScriptsAsPeopleSaveThem(t *testing.T) {
	const script = `#!/usr/bin/env ktrace
#define TWICE(x) \
  ((x) * 2)
#ifdef BPFTRACE_HAVE_BTF
// größe: 大きさ
interval:s:1,
interval:ms:5
/pid > 1/
< printf("größe %d\n", TWICE(pid)) >
#endif
end { /* “fin” */ print("✓") }
`
	want := code(t, lang.Script{Name: "saved", Text: script})
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(script, "\n", "\r\n"),
		"BOM":             "\ufeff" + script,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(script, "\n", "\r\n"),
		"tabs":            strings.NewReplacer("  ", "\t", "< ", "<\t", " { ", "\t{\t", "#define ", "#define\t").Replace(script),
		"no last newline": strings.TrimSuffix(script, "\n"),
		"blanks at ends":  strings.NewReplacer(",\n", ", \n", "/\n", "/\t\n", "BTF\n", "BTF \n").Replace(script),
	} {
		if diff := cmp.Diff(want, code(t, lang.Script{Name: "saved", Text: text})); diff != "" {
			t.Errorf("%s (-want +got)\n%s", name, diff)
		}
	}
}

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o700)) // whatever the umask
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func TestImports(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"lib/a.bt":      `import "b.kt"; begin { print("a") } macro four() { twice(2) }`,
		"lib/b.kt":      `import "a.bt"; let @kept = hash(2); begin { print("b") } macro twice(x) { x * 2 }`,
		"lib/notes.txt": "not a script",
		"six.h":         "#define SIX 6",
		"pair.h":        "#define FIVE 5\nstruct pair { long a, b; };",
	})
	result, err := lang.Translate(t.Context(), lang.Script{
		Name: filepath.Join(dir, "main.kt"),
		Text: `#include "six.h"
			import "lib"; import "lib/b.kt"; import "pair.h";
			end { @kept[1] = 1; static_assert(four == 4 && FIVE == 5 && SIX == 6 && sizeof(struct pair) == 16, "a wrong value") }`,
	}, lang.Options{Finder: finder})
	must(t, err)
	var order []string
	for _, block := range result.Manifest.Blocks {
		order = append(order, filepath.Base(result.Manifest.Sources.Place(block.Probes[0].Span).File))
	}
	if diff := cmp.Diff([]string{"b.kt", "a.bt", "main.kt"}, order); diff != "" {
		t.Errorf("the blocks' order (-want +got)\n%s", diff)
	}
	if !result.Manifest.Maps[0].Declared {
		t.Error("the imported declaration of @kept was lost")
	}
}

func TestBadImports(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"config.kt": "config = { max_strlen = 9 }", "wrong.kt": "\nmacro m() { 1 + }", "open/x.kt": "", "notes.txt": "",
	})
	must(t, os.Chmod(filepath.Join(dir, "open"), 0o777))
	for name, want := range map[string]string{
		"config.kt": "config.kt:1:1: error: an imported file cannot have a config block",
		"wrong.kt":  `wrong.kt:2:17: error: expected an expression, found "}"`,
		"absent.kt": "main.kt:1:8: error: cannot import",
		"open/x.kt": "main.kt:1:8: error: cannot import",
		"notes.txt": "only .kt, .bt and .h files",
		"x.bpf.c":   "not supported",
	} {
		got := messages(t, lang.Script{Name: filepath.Join(dir, "main.kt"), Text: `import "` + name + `"; begin {}`})
		if !strings.Contains(got.Error(), want) {
			t.Errorf("%s: want %q, got %q", name, want, got)
		}
	}
}

func TestHeadersThatOthersCanWrite(t *testing.T) {
	dir := writeFiles(t, map[string]string{"open/x.h": ""})
	open := filepath.Join(dir, "open")
	must(t, os.Chmod(open, 0o777))
	for text, options := range map[string]lang.Options{
		`#include "open/x.h"`: {}, "// -I": {IncludeDirs: []string{open}}, "// --include": {Includes: []string{filepath.Join(open, "x.h")}},
	} {
		_, err := lang.Translate(t.Context(), lang.Script{Name: filepath.Join(dir, "main.kt"), Text: text + "\nbegin {}"}, options)
		if err == nil || !strings.Contains(err.Error(), "other users can write") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestKernelImportOfTheUserWhoRanSudo(t *testing.T) {
	needRoot(t)
	dir := writeFiles(t, map[string]string{"lib.kt": "begin {}"})
	must(t, os.Chown(filepath.Join(dir, "lib.kt"), 1234, 1234))
	for user, accepted := range map[string]bool{"": false, "1235": false, "1234": true} {
		t.Setenv("SUDO_UID", user)
		if got := messages(t, lang.Script{Name: filepath.Join(dir, "main.kt"), Text: `import "lib.kt"`}); (len(got) == 0) != accepted {
			t.Errorf("SUDO_UID=%s: got %v", user, got)
		}
	}
}
