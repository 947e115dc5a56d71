package find

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ktrace/ktrace/bpf/probe"
	"github.com/ktrace/ktrace/btf/ktypes"
)

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
		t.Skipf("%s is not installed", program)
	} else if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func buildShapes(t *testing.T, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "shapes")
	run(t, "g++", append(flags, "-o", path, "testdata/shapes.cc")...)
	return path
}

// listing gives what ktrace -lv would print, or the error, with the program's path as P.
func listing(path, search string) string { return listingWith(Options{}, path, search) }

func listingWith(options Options, path, search string) string {
	entries, err := New(options).List(strings.ReplaceAll(search, ":P", ":"+path))
	var lines []string
	for _, entry := range entries {
		lines = append(append(lines, entry.Name), entry.Details()...)
	}
	if missing := (*MissingError)(nil); errors.As(err, &missing) {
		lines = append(lines, err.Error(), missing.Hint())
	} else if err != nil {
		lines = append(lines, err.Error())
	}
	return strings.ReplaceAll(strings.Join(lines, "|"), path, "P")
}

const walkListing = "uretprobe:P:walk|struct node * list|struct point at|int depth|" +
	"// no weight: it is passed in a floating-point register, which a probe cannot read|long int retval"

func TestUserFunctions(t *testing.T) {
	for _, flags := range [][]string{{"-g", "-O2"}, {"-gdwarf-2", "-no-pie"}} {
		path := buildShapes(t, flags...)
		for search, want := range map[string]string{
			"uretprobe:P:walk": walkListing,
			"uprobe:P:shapes::area": `uprobe:P:"shapes::area(int)"|int side|` +
				`uprobe:P:"shapes::area(point const&)"|const struct point * corner`,
			`uprobe:P:cpp:"shapes::area(int)"`: `uprobe:P:cpp:"shapes::area(int)"|int side`,
			"uretprobe:P:_ZN6shapes4copy*":     "uretprobe:P:_ZN6shapes4copyE5owneri|struct owner * from|int shift|struct owner retval",
			"usdt:P":                           "usdt:P:shapes:step|uint64 arg0|int32 arg1",
			"uprobe:P:wlak":                    `P has no function "wlak"|did you mean "walk"?`,
			"uprobe:P@shapes.cc:2":             "no statement of P starts at that place in shapes.cc|",
		} {
			if got := listing(path, search); got != want {
				t.Errorf("%s with %s:\ngot  %s\nwant %s", search, flags, got, want)
			}
		}
		for search, want := range map[string]string{
			"uprobe:P:walk+9999": "bytes long", "uretprobe:P:_start": "no return address", "uprobe:P:0x1": "no code at",
		} {
			if got := listing(path, search); !strings.Contains(got, want) {
				t.Errorf("%s: got %s, want %s in it", search, got, want)
			}
		}
		node, err := New(Options{}).Programs().UserType(&probe.Site{Target: path}, "struct", "node")
		if err != nil {
			t.Fatal(err)
		}
		want := "struct node { struct node *next; const char *name; unsigned int kind: 3; unsigned int flag: 1; enum color tint; short int grid[2][3]; };"
		if diff := cmp.Diff(want, strings.Join(strings.Fields(ktypes.Define(node)), " ")); diff != "" {
			t.Error(diff)
		}
	}
}

func TestStrippedProgram(t *testing.T) {
	path := buildShapes(t, "-g")
	sites, err := New(Options{}).Sites(probe.Pattern{Kind: probe.Uprobe, Target: path, Name: "walk"})
	if err != nil {
		t.Fatal(err)
	}
	run(t, "objcopy", "--only-keep-debug", path, path+".debug")
	run(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+path+".debug", path)
	if got := listing(path, "uretprobe:P:walk"); got != walkListing {
		t.Errorf("with its debug file: %s", got)
	}

	// The debug file of another build must not be believed.
	run(t, "objcopy", "--only-keep-debug", buildShapes(t, "-g", "-O2"), path+".debug")
	if got := listing(path, "uprobe:P:walk"); !strings.Contains(got, "has no function") {
		t.Errorf("with a stale debug file: %s", got)
	}
	byAddress, err := New(Options{}).Sites(probe.Pattern{Kind: probe.Uprobe, Target: path, Address: sites[0].Address})
	if err != nil || byAddress[0].Offset != sites[0].Offset || byAddress[0].Inside || byAddress[0].Unsafe != "" {
		t.Errorf("by address: %+v, %v", byAddress, err)
	}
	// On x86 the second instruction of an unoptimized function is longer than a byte.
	if got := listing(path, fmt.Sprintf("uprobe:P:%#x", sites[0].Address+2)); !strings.Contains(got, "middle of an instruction") {
		t.Errorf("inside an instruction: %s", got)
	}
}

func TestDebugFileInAnotherFolderAndSharedByDwz(t *testing.T) {
	path := buildShapes(t, "-g", "-O1")
	folder := filepath.Join(filepath.Dir(path), "symbols")
	run(t, "mkdir", folder)
	for _, name := range []string{"shapes.debug", "twin.debug"} {
		run(t, "objcopy", "--only-keep-debug", path, filepath.Join(folder, name))
	}
	run(t, "objcopy", "--strip-all", path)
	run(t, "dwz", "--relative", "--multifile", folder+"/shared", folder+"/shapes.debug", folder+"/twin.debug")
	options := Options{DebugDirs: []string{"symbols"}}
	if got := listingWith(options, path, "uretprobe:P:walk"); got != walkListing {
		t.Errorf("got %s", got)
	}
	site := &probe.Site{Target: path}
	if node, err := New(options).Programs().UserType(site, "struct", "node"); err != nil || !strings.Contains(ktypes.Define(node), "enum color tint;") {
		t.Errorf("struct node is %v, %v", node, err)
	}
	run(t, "rm", folder+"/shared")
	if _, err := New(options).Programs().UserType(site, "struct", "node"); err == nil || !strings.Contains(err.Error(), `"shared", which is missing`) {
		t.Errorf("without the shared file: %v", err)
	}
}

func TestCodeOutsideELFNeedsUnsafe(t *testing.T) {
	sites, err := New(Options{}).Sites(probe.Pattern{Kind: probe.Uprobe, Target: "testdata/shapes.cc", Address: 16})
	if err != nil || sites[0].Offset != 16 || sites[0].Unsafe == "" {
		t.Errorf("got %+v, %v", sites, err)
	}
}

func TestProcessThatIsNotThere(t *testing.T) {
	const beyondAll = 1<<22 + 1
	if got := listingWith(Options{PID: beyondAll}, "unused", "uprobe:*"); got != "there is no process 4194305" {
		t.Error(got)
	}
}

func TestLibraryByName(t *testing.T) {
	if got := listing("unused", "uprobe:libc:getppid"); !strings.Contains(got, "/libc.so.6:getppid") {
		t.Error(got)
	}
	if got := listing("unused", "uprobe:libpthread:pthread_create"); !strings.Contains(got, ".so.6:pthread_create") && !strings.Contains(got, ".so.0:pthread_create") {
		t.Error(got)
	}
	if got := listing("unused", "uprobe:libc:memchr"); !strings.HasSuffix(strings.TrimSpace(got), "/libc.so.6:memchr") {
		t.Error(got)
	}
}

func TestGoProgram(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	if got := listing(self, "uretprobe:P:testing.tRunner"); !strings.HasPrefix(got, "uretprobe:P:testing.tRunner") {
		t.Error(got)
	}
	if got := listing(self, "uprobe:P:testing.tRunner"); !strings.HasPrefix(got, "uprobe:P:testing.tRunner") {
		t.Error(got)
	}
}

func TestDamagedProgramIsAnError(t *testing.T) {
	path := buildShapes(t, "-g", "-O1")
	whole, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	regions := [][2]int{{0, 1024}, {len(whole) - 2048, 2048}} // the headers
	for _, name := range []string{".debug_info", ".debug_abbrev", ".debug_line", ".note.stapsdt", ".symtab"} {
		regions = append(regions, [2]int{int(file.Section(name).Offset), int(file.Section(name).Size)})
	}
	rapid.Check(t, func(t *rapid.T) {
		data, region := slices.Clone(whole), rapid.SampledFrom(regions).Draw(t, "region")
		for range 8 {
			data[region[0]+rapid.IntRange(0, region[1]-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		for _, search := range []string{"uprobe:P:*", "usdt:P:*", "uprobe:P@shapes.cc:25", "uprobe:P:walk+4"} {
			if listing(path, search) == "" {
				t.Fatalf("%s gives neither probes nor an error", search)
			}
		}
	})
}
