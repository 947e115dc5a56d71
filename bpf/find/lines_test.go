package find

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const linesSource = `volatile int sink;
static inline __attribute__((always_inline)) void store(int value)
{
	sink = value;
	sink = value + 1;
}



int main(int argc, char **argv)
{
	int twice = 2 * argc;
	store(twice);
	return sink;
}
`

func TestEveryLine(t *testing.T) {
	dir := t.TempDir()
	source, path := filepath.Join(dir, "lines.c"), filepath.Join(dir, "lines")
	if err := os.WriteFile(source, []byte(linesSource), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, "gcc", "-g", "-o", path, source)
	for function, want := range map[string]string{
		"main":  "11 {|12 int twice = 2 * argc;|14 return sink;|15 }",
		"store": "4 sink = value;|5 sink = value + 1;|6 }",
	} {
		entries, err := New(Options{}).List("uprobe:" + path + ":" + function + "@*")
		var lines []string
		for _, entry := range entries {
			lines = append(lines, strings.TrimPrefix(entry.Name, "uprobe:"+path+"@"+source+":")+" "+entry.Source)
		}
		if got := strings.Join(lines, "|"); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", function, got, err, want)
		}
	}
	for search, want := range map[string]string{
		"uprobe:P:main@*":   "P.c:14|int argc|char ** argv|int locals.twice|",
		"uprobe:P:store@*":  "P.c:4|int value|",
		"uprobe:P:absent@*": `P has no function "absent" with a line`,
	} {
		if got := listing(path, search); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", search, got, want)
		}
	}
}
