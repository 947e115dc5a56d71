package unitindex_test

import (
	"debug/dwarf"
	"debug/elf"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ktrace/ktrace/internal/binary/elffile"
	"github.com/ktrace/ktrace/internal/binary/unitindex"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build makes a program of two units, which both inline a function of a header.
func build(t *testing.T, compiler string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "lib"), 0o700))
	for name, text := range map[string]string{
		"lib/shared.h": "#include <stdio.h>\nstatic inline int shared(int n) { return printf(\"%d\", n); }\nint other(int);",
		"lib/other.c":  "#include \"shared.h\"\nstatic int up(int n) { return puts(\"\") + n; }\nint other(int n) { return shared(up(n)); }",
		"main.c":       "#include \"lib/shared.h\"\nint main(int n, char **v) { return shared(n) + other(n); }",
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	command := exec.Command("sh", "-c", compiler+" -O2 -o app main.c lib/other.c")
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "app")
}

func sourceOf(t *testing.T, path string) unitindex.Source {
	t.Helper()
	file, err := elffile.OpenPath(path)
	check(t, err)
	t.Cleanup(file.Close)
	parts, err := file.Parts()
	check(t, err)
	return parts.Source()
}

// counts gives the number of units for each name.
func counts(index unitindex.Index) map[string]int {
	all := map[string]int{}
	for line := range strings.Lines(string(index)) {
		if name, _, found := strings.Cut(line, "\t"); found {
			all[name] = len(unitindex.Index("\n" + line).Units(name))
		}
	}
	return all
}

// slowCounts is the same by debug/dwarf, for functions and for files.
func slowCounts(t *testing.T, path string) (functions, files map[string]int) {
	t.Helper()
	file, err := elf.Open(path)
	check(t, err)
	defer file.Close()
	data, err := file.DWARF()
	check(t, err)
	functions, files = map[string]int{}, map[string]int{}
	var seen map[string]bool
	count := func(counts map[string]int, name string) {
		if name != "" && !seen[name] {
			counts[name], seen[name] = counts[name]+1, true
		}
	}
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		if check(t, err); entry == nil {
			return functions, files
		}
		if name, _ := entry.Val(dwarf.AttrName).(string); entry.Tag == dwarf.TagSubprogram && entry.AttrField(dwarf.AttrDeclaration) == nil {
			count(functions, name)
		} else if entry.Tag == dwarf.TagCompileUnit {
			seen = map[string]bool{}
			folder, _ := entry.Val(dwarf.AttrCompDir).(string)
			rows, err := data.LineReader(entry)
			check(t, err)
			for row := new(dwarf.LineEntry); rows != nil && !errors.Is(rows.Next(row), io.EOF); {
				if row.IsStmt && !row.EndSequence {
					count(files, strings.TrimPrefix(filepath.Clean(row.File.Name), folder+"/"))
				}
			}
		}
	}
}

func agree(t *testing.T, path string) (functions, files unitindex.Index) {
	t.Helper()
	source := sourceOf(t, path)
	functions, err := unitindex.Functions(source)
	check(t, err)
	files, err = unitindex.Files(source)
	check(t, err)
	wantFunctions, wantFiles := slowCounts(t, path)
	if diff := cmp.Diff(wantFunctions, counts(functions)) + cmp.Diff(wantFiles, counts(files)); diff != "" {
		t.Error(diff)
	}
	return functions, files
}

func TestAgreesWithDebugDWARF(t *testing.T) {
	for _, compiler := range []string{"gcc -gdwarf-5", "gcc -gdwarf-4 -gz", "clang -gdwarf-5", "clang -gdwarf-4"} {
		t.Run(compiler, func(t *testing.T) {
			functions, files := agree(t, build(t, compiler))
			both := functions.Units("shared")
			if len(both) != 2 || !slices.Equal(files.Units("lib/other.c"), both[1:]) || !slices.Equal(functions.Units("up"), both[1:]) {
				t.Errorf("the indexes are%s\nand%s", functions, files)
			}
		})
	}
}

func TestAgreesOnVmlinux(t *testing.T) {
	path := os.Getenv("KTRACE_VMLINUX")
	if path == "" {
		t.Skip("it takes a download of 1 GB: run make compare-vmlinux")
	}
	functions, files := agree(t, path)
	t.Logf("%d functions and %d files", len(slices.Collect(functions.Names())), len(slices.Collect(files.Names())))
}

func TestUnitsThatDependOnOthers(t *testing.T) {
	for _, compiler := range []string{"gcc -g -flto", "gcc -g -gsplit-dwarf"} {
		if _, err := unitindex.Functions(sourceOf(t, build(t, compiler))); !errors.Is(err, unitindex.ErrEntangled) {
			t.Errorf("%s: got %v", compiler, err)
		}
	}
}

// Whatever byte is wrong, a scan ends, and some damage is noticed.
func TestDamage(t *testing.T) {
	source := sourceOf(t, build(t, "gcc -g"))
	info, err := io.ReadAll(source.Info)
	check(t, err)
	noticed := 0
	for name, section := range source.Sections { // they are mapped
		source.Sections[name] = slices.Clone(section)
	}
	for _, section := range [][]byte{info, source.Sections["abbrev"], source.Sections["line"]} {
		for i := range section {
			section[i] ^= 0xff
			source.Info = io.NewSectionReader(strings.NewReader(string(info)), 0, int64(len(info)))
			_, functionsErr := unitindex.Functions(source)
			if _, err := unitindex.Files(source); err != nil || functionsErr != nil {
				noticed++
			}
			section[i] ^= 0xff
		}
	}
	if noticed == 0 {
		t.Error("no damage was noticed")
	}
}
