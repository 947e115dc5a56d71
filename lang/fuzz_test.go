package lang_test

import (
	"errors"
	"regexp"
	"testing"

	"github.com/ktrace/ktrace/bpf/diag"
	"github.com/ktrace/ktrace/lang"
	"github.com/ktrace/ktrace/lang/internal/builtin"
)

// readsFiles matches what would have the fuzzer open files of its own choosing.
var readsFiles = regexp.MustCompile(`(?i)import|include|\b(u|ur|uprobe|uretprobe|usdt):`)

// FuzzTranslate takes a script through the parser, the checker and the C generator.
func FuzzTranslate(f *testing.F) {
	for _, script := range append(chunks(f), runScripts(f)...) {
		f.Add(script.Text)
	}
	for _, family := range builtin.Families() {
		for _, b := range family.Builtins {
			f.Add(b.Example)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		if readsFiles.MatchString(text) {
			return
		}
		options := lang.Options{Finder: finder, Unsafe: true, Parameters: []string{"7", "seven"}, Portable: len(text)%4 == 0}
		result, err := lang.Translate(t.Context(), lang.Script{Name: "fuzz", Text: text}, options)
		if err == nil {
			if result.C == "" {
				t.Fatal("neither C nor an error")
			}
			return
		}
		list, located := errors.AsType[diag.List](err)
		if !located || len(list) == 0 || list[0].Place.Line == 0 || list.Error() == "" {
			t.Fatalf("an error without a place: %v", err)
		}
	})
}
