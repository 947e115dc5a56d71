package lang_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/ktrace/ktrace/lang"
)

func TestFormat(t *testing.T) {
	archive, err := txtar.ParseFile("testdata/format.txtar")
	must(t, err)
	for pair := range slices.Chunk(archive.Files, 2) {
		for _, saved := range []string{string(pair[0].Data), "\ufeff" + strings.ReplaceAll(string(pair[0].Data), "\n", "\r\n"), string(pair[1].Data)} {
			got, err := lang.Format(lang.Script{Name: pair[0].Name, Text: saved})
			must(t, err)
			if diff := cmp.Diff(string(pair[1].Data), got); diff != "" {
				t.Errorf("%s: (-want +got)\n%s", pair[0].Name, diff)
			}
		}
	}
	if _, err := lang.Format(lang.Script{Name: "bad", Text: "begin {\n1 +\n}"}); err == nil || !strings.Contains(err.Error(), "bad:3:1") {
		t.Errorf("a mistake gives %v", err)
	}
}

// projectScripts returns every script of the project, and those that the globs in KTRACE_SCRIPTS match.
func projectScripts(t *testing.T) (scripts []lang.Script) {
	globs := append(filepath.SplitList(os.Getenv("KTRACE_SCRIPTS")),
		"../examples/*.kt", "../examples/*/*.kt", "../examples/*/*/*.kt", "testdata/run/*.kt", "internal/builtin/*.kt", "../test/testdata/script/*.txtar", "../*/*/testdata/*.kt")
	for _, glob := range globs {
		paths, err := filepath.Glob(glob)
		must(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			must(t, err)
			if filepath.Ext(path) != ".txtar" {
				scripts = append(scripts, lang.Script{Name: path, Text: string(text)})
				continue
			}
			for _, file := range txtar.Parse(text).Files {
				if filepath.Ext(file.Name) == ".kt" {
					scripts = append(scripts, lang.Script{Name: path + ":" + file.Name, Text: string(file.Data)})
				}
			}
		}
	}
	return scripts
}

var (
	// The C quotes the script in its comments and, in the manifest, whole.
	quotedInC = regexp.MustCompile(`(?m)^\s*//.*\n|(?s:const char kt_manifest.*)`)
	comment   = regexp.MustCompile(`"(?:\\.|[^"\\\n])*"|(//.*\S|/\*(?s:.*?)\*/)`)
)

func commentsOf(text string) (comments []string) {
	for _, match := range comment.FindAllStringSubmatch(text, -1) {
		if match[1] != "" {
			comments = append(comments, match[1])
		}
	}
	return comments
}

// checkFormat reports whether the script compiles here, so that its C could be compared.
func checkFormat(t *testing.T, script lang.Script) bool {
	options := lang.Options{Finder: finder, Unsafe: true}
	before, refused := lang.Translate(t.Context(), script, options)
	once, err := lang.Format(script)
	if err != nil {
		if refused == nil {
			t.Errorf("%s compiles, and yet: %v", script.Name, err)
		}
		return false
	}
	formatted := lang.Script{Name: script.Name, Text: once}
	if twice, err := lang.Format(formatted); twice != once {
		t.Errorf("%s changes the second time: %v\n%s", script.Name, err, cmp.Diff(once, twice))
	}
	if diff := cmp.Diff(commentsOf(script.Text), commentsOf(once)); diff != "" {
		t.Errorf("%s has other comments:\n%s", script.Name, diff)
	}
	if refused != nil {
		return false
	}
	after, err := lang.Translate(t.Context(), formatted, options)
	must(t, err)
	if diff := cmp.Diff(quotedInC.ReplaceAllString(before.C, ""), quotedInC.ReplaceAllString(after.C, "")); diff != "" {
		t.Errorf("%s has other C:\n%s", script.Name, diff)
	}
	for i, record := range before.Manifest.Records {
		if now := after.Manifest.Records[i]; !reflect.DeepEqual(record.Fields, now.Fields) {
			t.Errorf("%s: the fields %v are now %v", script.Name, record.Fields, now.Fields)
		}
	}
	return true
}

func TestFormatKeepsEveryScript(t *testing.T) {
	scripts, compared := projectScripts(t), 0
	for _, script := range scripts {
		if checkFormat(t, script) {
			compared++
		}
	}
	if t.Logf("%d scripts, of which %d compile here", len(scripts), compared); compared < 50 {
		t.Errorf("only %d scripts were compared", compared)
	}
}

func TestFormatTakesCommentsAnywhere(t *testing.T) {
	const tokens = `begin /pid > - 1 / < $x = ( uint8 ) pid ; if ( $x ) { @a [ 1 , $x ] ++ } else { $x = - - $x } out ( $x + 1 ) ; > end { for ( $i : 0 .. 2 ) { } print ( { 1 } + 2 ) }`
	random := rand.New(rand.NewPCG(*seed, 0))
	for range 200 {
		var text strings.Builder
		for token := range strings.FieldsSeq(tokens) {
			text.WriteString(token + []string{" ", " ", " ", "\t ", "\n", "\n\n\n", " /* a */ ", " // b\n", "\n/* c\n d */\n"}[random.IntN(9)])
		}
		if !checkFormat(t, lang.Script{Name: "drawn", Text: text.String()}) || t.Failed() {
			t.Fatalf("with this script:\n%s", &text)
		}
	}
}
