package profile

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
)

// These tests run in TestFlameInABrowser. They hold the page's numbers, which it adds up itself, to those of other formats.

// drawnProfile has the same random stacks each time, less those that keep refuses. Few names make much recursion.
func drawnProfile(keep func(Thread, time.Duration) bool) *Profile {
	random, start := rand.New(rand.NewPCG(1, 2)), time.Unix(1000, 0)
	p := new(Profile)
	p.BreakDown(start)
	for range 3000 {
		tid := 1 + random.Uint32N(4)
		thread := Thread{PID: 10 + tid%2, TID: tid, Name: fmt.Sprint("t", tid)}
		stack := native("/bin/app", "main")
		for range random.IntN(7) {
			object := []string{"app", "app", "libc"}[random.IntN(3)]
			name := fmt.Sprint(object, "_", random.IntN(3))
			stack = append(stack, Frame{Origin: User, Name: name, Object: "/lib/" + object, File: "a.c", Line: 1 + random.IntN(3)})
		}
		for range random.IntN(3) {
			stack = append(stack, kernel(fmt.Sprint("kernel_", random.IntN(2)))...)
		}
		at, weight := time.Duration(random.Int64N(int64(8*time.Second))), 1+random.Int64N(1000)
		if keep(thread, at) {
			p.AddFrom(thread, start.Add(at), cpu, stack, weight)
		}
	}
	return p
}

func everything(Thread, time.Duration) bool { return true }

// foldedTree returns the weight of each start of the paths that some folded stacks give. A nil path is left out.
func foldedTree(t *tab, p *Profile, pathOf func(names []string) []string) map[string]int64 {
	var folded strings.Builder
	t.must(p.WriteFolded(&folded))
	tree := map[string]int64{}
	for line := range strings.Lines(strings.ReplaceAll(folded.String(), "_[k]", "")) {
		stack, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		weight, err := strconv.ParseInt(number, 10, 64)
		t.must(err)
		if path := pathOf(strings.Split(stack, ";")); path != nil {
			for i := range len(path) + 1 {
				tree[strings.Join(append([]string{""}, path[:i]...), ";")] += weight
			}
		}
	}
	return tree
}

func testAgreesWithFolded(t *tab) {
	const chosen = "app_1"
	reversed := func(names []string) []string { slices.Reverse(names); return names }
	beyond := func(names []string) []string {
		if i := slices.Index(names, chosen); i >= 0 {
			return names[i+1:]
		}
		return nil
	}
	check := func(p *Profile, isHidden func(string) bool) {
		for _, graph := range []struct {
			view, shape string
			pathOf      func([]string) []string
		}{
			{"flame", "flame", slices.Clone[[]string]}, {"inverted", "inverted", reversed}, {"function", "callees", beyond},
			{"function", "callers", func(names []string) []string { return beyond(reversed(names)) }},
		} {
			t.view(graph.view)
			var got map[string]int64
			t.must(t.browser.Evaluate(`treeWeights("`+graph.shape+`")`, &got))
			want := foldedTree(t, p, func(names []string) []string { return graph.pathOf(slices.DeleteFunc(names, isHidden)) })
			if diff := cmp.Diff(want, got); diff != "" || len(want) < 20 {
				t.Errorf("%s, of %d boxes:\n%s", graph.shape, len(want), diff)
			}
		}
	}
	t.open(drawnProfile(everything))
	t.view("table")
	t.clickElement(`rowNamed("` + chosen + `")`)
	check(drawnProfile(everything), func(string) bool { return false })

	t.run(`$("#thread").value = [...$("#thread").options].find(option => option.text.includes("process 11")).value`)
	t.run(`$("#thread").dispatchEvent(new Event("change"))`)
	t.fill("#since", "1.25")
	t.fill("#until", "6.5")
	t.hide("libc")
	check(drawnProfile(func(thread Thread, at time.Duration) bool {
		return thread.PID == 11 && at >= 1250*time.Millisecond && at < 6500*time.Millisecond
	}), func(name string) bool { return strings.HasPrefix(name, "libc_") })
}

func testAgreesWithPprof(t *tab) {
	p := drawnProfile(everything)
	var written bytes.Buffer
	file := filepath.Join(t.TempDir(), "cpu.pb.gz")
	t.must(errors.Join(p.WritePprof(&written), os.WriteFile(file, written.Bytes(), 0o600)))
	// top returns "flat cum" by the last words of each row.
	top := func(flags ...string) map[string]string {
		out, err := exec.Command("go", slices.Concat([]string{"tool", "pprof", "-top", "-nodefraction=0", "-symbolize=none"}, flags, []string{file})...).Output()
		t.must(err)
		_, table, _ := strings.Cut(string(out), "cum%\n")
		rows := map[string]string{}
		for line := range strings.Lines(table) {
			words := strings.Fields(line)
			rows[strings.Join(words[5:], " ")] = words[0] + " " + words[3]
		}
		return rows
	}
	check := func(want map[string]string, functions int) {
		var got map[string]string
		t.must(t.browser.Evaluate(`Object.fromEntries($$("#rows tr").map(({cells}) =>
			[cells[4].textContent, (cells[0].textContent + " " + cells[2].textContent).replaceAll(",", "")]))`, &got))
		if diff := cmp.Diff(want, got); diff != "" || len(want) != functions {
			t.Errorf("of %d functions:\n%s", len(want), diff)
		}
	}
	t.open(p)
	t.view("table")
	check(top(), 9)
	t.hide("kernel frames")
	t.hide("libc")
	check(top("-hide=^(kernel|libc)_"), 4)

	t.clickElement(`rowNamed("app_2")`)
	lines := top("-lines")
	for line := 1; line <= 3; line++ {
		_, total, _ := strings.Cut(lines[fmt.Sprint("app_2 a.c:", line)], " ")
		t.expect(fmt.Sprintf(`$$("#lines li").map(item => item.textContent.split(" ")).find(([name]) => name === "a.c:%d")[1].replaceAll(",", "")`, line), total)
	}
}
