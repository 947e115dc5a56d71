package unitindex_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/internal/binary/unitindex"
)

func TestVariablesAreThoseThatUnitsDefine(t *testing.T) {
	for _, compiler := range []string{"gcc -gdwarf-5", "gcc -gdwarf-4", "clang -gdwarf-5"} {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "a.c"), []byte("extern int declared; int declared = 1; static int twice; int *get(void) { return &twice; }"), 0o600))
		check(t, os.WriteFile(filepath.Join(dir, "b.c"), []byte("extern int declared; static int twice; long plain; int main(void) { return declared + twice++; }"), 0o600))
		command := exec.Command("sh", "-c", compiler+" -o app a.c b.c")
		command.Dir = dir
		check(t, command.Run())
		index, err := unitindex.Variables(sourceOf(t, filepath.Join(dir, "app")))
		check(t, err)
		if diff := cmp.Diff(map[string]int{"declared": 1, "twice": 2, "plain": 1}, counts(index)); diff != "" {
			t.Errorf("%s: %s", compiler, diff)
		}
	}
}
