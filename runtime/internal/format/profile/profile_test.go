package profile

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	pprof "github.com/google/pprof/profile"
	"pgregory.net/rapid"
)

var calls = Measure{"@calls", "events"}

const hostileName = `</script><img src=x onerror="document.title='run'">;{{script}}`

func example() *Profile {
	app := func(name string, address uint64) Frame {
		return Frame{Origin: User, Name: name, Address: address, Object: "/bin/app", BuildID: "abcd", File: "app.c", Line: int(address)}
	}
	inlined := app("helper", 20)
	inlined.Inlined = true
	comm, read := Frame{Name: "app"}, Frame{Origin: Kernel, Name: "vfs_read", Address: 0xffffffff81000000}

	p := &Profile{Title: "example", Notes: []string{"3 events were lost"}}
	p.Add(calls, []Frame{comm, app("main", 10), app("load", 20), inlined, read}, 20)
	p.Add(calls, []Frame{comm, app("main", 11), app("load", 20), inlined, read}, 5)
	p.Add(calls, []Frame{comm, app("main", 10), app("load", 20), inlined, read}, 5)
	p.Add(calls, []Frame{comm, app("main", 12)}, 10)
	p.Add(calls, []Frame{comm, app("main", 13), app(hostileName, 30)}, 60)
	return p
}

func TestFolded(t *testing.T) {
	var out strings.Builder
	if err := example().WriteFolded(&out); err != nil {
		t.Fatal(err)
	}
	want := "app;main 10\n" +
		`app;main;</script><img src=x onerror="document.title='run'">\x3b{{script}} 60` + "\n" +
		"app;main;load;helper;vfs_read_[k] 30\n"
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestFoldedLineHasOneWeight(t *testing.T) {
	var p Profile
	p.Add(calls, []Frame{{Name: "Worker 12"}}, 5)
	var out strings.Builder
	if err := p.WriteFolded(&out); err != nil || out.String() != `Worker\x2012 5`+"\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

// changed is the example with a recursive function of Python, and without the hostile one.
func changed(t *testing.T) *Profile {
	main, walk := Frame{Origin: User, Name: "main", Object: "/bin/app"}, Frame{Origin: User, Name: "walk", File: "/src/tree.py", Language: "python"}
	p := &Profile{Title: "changed", Host: "here", Start: time.Unix(0, 0), Duration: 2 * time.Second}
	p.Add(Measure{"@other", "events"}, []Frame{{Name: "app"}, main, walk, walk}, 150)
	p.Add(Measure{"@other", "events"}, []Frame{{Name: "app"}, main}, 50)
	if err := p.CompareWith(example()); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTop(t *testing.T) {
	var out strings.Builder
	if err := changed(t).WriteTop(&out, 4, 70); err != nil {
		t.Fatal(err)
	}
	want := `changed, on here, for 2s from 1970-01-01 00:00:00 UTC
base: example, for 0s from 0001-01-01 00:00:00 UTC

@other: 200 events, and 100 in the base; a change is in points of the share
 SELF   SHARE  CHANGE  TOTAL   SHARE  CHANGE  FUNCTION
  150  75.00%  +75.00    150  75.00%  +75.00  walk (tree.py)
    0   0.00%  -60.00      0   0.00%  -60.00  </script><img src=x one…
    0   0.00%  -30.00      0   0.00%  -30.00  vfs_read [kernel]
   50  25.00%  +15.00    200 100.00%   +0.00  main (app)
and 2 more, which a pipe or -o gets
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
	var bytes Profile
	bytes.Add(Measure{"@calls", "bytes"}, []Frame{{Name: "app"}}, 1)
	if err := bytes.CompareWith(example()); err == nil {
		t.Error("bytes were compared with events")
	}
}

// waits has stacks that do not end in the scheduler, as those of threads that were blocked before the run.
func waits() *Profile {
	p, usecs := new(Profile), Measure{"@usecs", "microseconds"}
	sleep := kernel("do_nanosleep", "schedule", "__schedule")
	p.put(usecs, 900, native("/usr/bin/python3", "main"), python("serve", 3), native("/usr/bin/python3", "time_sleep"), native(libc, "nanosleep"), sleep)
	p.put(usecs, 500, native("/bin/app", "main", "flush"), native(libc, "fsync"), kernel("folio_wait_bit"))
	p.put(usecs, 80, []Frame{{Name: "kworker"}}, kernel("kthread", "worker_thread"))
	p.put(usecs, 1, native("/bin/app", "odd"))
	return p
}

func TestTopChargesWaitsToTheProgram(t *testing.T) {
	var out strings.Builder
	if err := waits().WriteTop(&out, 4, 0); err != nil {
		t.Fatal(err)
	}
	want := `These are waits: SELF goes to the program's function that waited.
 SELF   SHARE  TOTAL   SHARE  FUNCTION
  900  60.77%    900  60.77%  serve (app.py)
  500  33.76%    500  33.76%  flush (app)
   80   5.40%     80   5.40%  worker_thread [kernel]
    1   0.07%      1   0.07%  odd (app)
`
	if !strings.Contains(out.String(), want) {
		t.Errorf("got:\n%s", &out)
	}
}

func TestWhatCountsAsWaits(t *testing.T) {
	app, scheduled := native("/bin/app", "main"), kernel("schedule", "__schedule")
	for _, test := range []struct {
		unit         string
		user, kernel []Frame
		want         bool
	}{
		{"events", app, scheduled, true},
		{"microseconds", nil, scheduled, true},
		{"microseconds", app, kernel("futex_wait"), true},
		{"microseconds", nil, kernel("net_rx_action"), false},
		{"microseconds", app, nil, false},
		{"events", app, kernel("vfs_read"), false},
		{"samples", app, scheduled, false},
	} {
		var p Profile
		p.put(Measure{"@", test.unit}, 1, test.user, test.kernel)
		if got := p.flameData().Graphs[0].Waits; got != test.want {
			t.Errorf("%+v gives %v", test, got)
		}
	}
}

func TestFlameSaysWhenItRounds(t *testing.T) {
	var p Profile
	p.put(cpu, 1<<53, kernel("f"))
	if notes := p.flameData().Notes; len(notes) != 0 {
		t.Errorf("2^53 is exact, and has the notes %q", notes)
	}
	p.put(cpu, 1, kernel("g"))
	if notes := p.flameData().Notes; len(notes) != 1 {
		t.Errorf("2^53 + 1 has the notes %q", notes)
	}
}

func TestPprof(t *testing.T) {
	p := example()
	p.Add(Measure{"@bytes", "count"}, []Frame{{Name: "app"}}, 7)
	var out bytes.Buffer
	if err := p.WritePprof(&out); err != nil {
		t.Fatal(err)
	}
	parsed, err := pprof.Parse(&out)
	if err != nil {
		t.Fatal(err)
	}
	var first []string
	for _, location := range parsed.Sample[0].Location {
		var names []string
		for _, line := range location.Line {
			names = append(names, fmt.Sprintf("%s:%d", line.Function.Name, line.Line))
		}
		first = append(first, strings.Join(names, " in "))
	}
	if diff := cmp.Diff([]string{"vfs_read:0", "helper:20 in load:20", "main:10", "app:0"}, first); diff != "" {
		t.Error(diff)
	}
	totals := map[string]int64{}
	for _, s := range parsed.Sample {
		for i, value := range s.Value {
			totals[parsed.SampleType[i].Type] += value
		}
	}
	if diff := cmp.Diff(map[string]int64{"@calls": 100, "@bytes": 7}, totals); diff != "" {
		t.Error(diff)
	}
	if id := parsed.Sample[0].Location[1].Mapping.BuildID; id != "abcd" {
		t.Errorf("the build id is %q", id)
	}
}

// The stacks of a page, read back, give the weight of every start of every stack.
func TestFlameStacksAddUp(t *testing.T) {
	stacks := rapid.SliceOfN(rapid.StringMatching("[abc]{1,4}"), 1, 20)
	rapid.Check(t, func(t *rapid.T) {
		var p Profile
		want := map[string]int64{}
		for _, stack := range stacks.Draw(t, "stacks") {
			weight := rapid.Int64Range(1, 9).Draw(t, "weight")
			var frames []Frame
			for i, name := range stack {
				frames = append(frames, Frame{Name: string(name), Address: rapid.Uint64Max(1).Draw(t, "address")})
				want[stack[:i+1]] += weight
			}
			p.Add(calls, frames, weight)
		}
		data, got, path := p.flameData(), map[string]int64{}, ""
		var paths []string
		for packed := data.Graphs[0].Stacks; len(packed) > 0; packed = packed[2+packed[1]:] {
			path = path[:packed[0]]
			for _, location := range packed[2:][:packed[1]] {
				path += data.Functions[data.Locations[3*location]].Name
			}
			paths = append(paths, path)
		}
		for cells := data.Graphs[0].Cells; len(cells) > 0; cells = cells[5:] {
			path = paths[cells[0]]
			for i := range path {
				got[path[:i+1]] += cells[4]
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestFlameNamesCannotEndTheirElement(t *testing.T) {
	var page strings.Builder
	if err := example().WriteFlame(&page); err != nil {
		t.Fatal(err)
	}
	if strings.Count(page.String(), "</script>") != 2 || strings.Contains(page.String(), "<img") || strings.Count(page.String(), "function render(") != 1 {
		t.Error("a name became part of the page")
	}
}
