package lang_test

import (
	"strings"
	"testing"

	"github.com/ktrace/ktrace/lang"
)

// A record that prints the time reads the clock once, so that it is ordered by what it shows.
func TestPrintedTimeIsTheRecordsOwn(t *testing.T) {
	for _, statement := range []string{`printf("%lu", nsecs)`, `printf("%d", elapsed / 1ms)`, `print((1, nsecs))`} {
		_, script, _ := strings.Cut(translate(t, "begin { "+statement+" }"), "---- The script ----")
		if strings.Count(script, "kt_stamp()") != 1 || strings.Contains(script, "bpf_ktime_get_boot_ns()") {
			t.Errorf("%s reads the clock twice", statement)
		}
	}
}

func translate(t *testing.T, text string) string {
	t.Helper()
	result, err := lang.Translate(t.Context(), lang.Script{Name: "stamp", Text: text}, lang.Options{Finder: finder})
	must(t, err)
	return result.C
}
