package profile

import (
	"fmt"
	"strings"
	"time"
)

// These tests run in TestFlameInABrowser.

var cpu = Measure{"@samples", "samples"}

func native(object string, names ...string) (frames []Frame) {
	for _, name := range names {
		frames = append(frames, Frame{Origin: User, Name: name, Object: object})
	}
	return frames
}

func kernel(names ...string) (frames []Frame) {
	for _, name := range names {
		frames = append(frames, Frame{Origin: Kernel, Name: name, Object: "vmlinux"})
	}
	return frames
}

func python(name string, line int) []Frame {
	return []Frame{{Origin: User, Name: name, File: "/srv/a/rather/long/path/to/app.py", Line: line, Language: "python"}}
}

func (p *Profile) put(measure Measure, weight int64, parts ...[]Frame) {
	var stack []Frame
	for _, part := range parts {
		stack = append(stack, part...)
	}
	p.Add(measure, stack, weight)
}

const libc = "/usr/lib/libc.so.6"

// service has two functions named main, one function with two callers, and a recursive one.
func service() *Profile {
	p := &Profile{Title: "service"}
	main := native("/usr/bin/python3", "main")
	p.put(cpu, 30, main, python("handle", 20), python("score", 9))
	p.put(cpu, 10, main, python("handle", 20), python("score", 7), native(libc, "malloc"))
	p.put(cpu, 25, main, python("handle", 21), native(libc, "read"), kernel("vfs_read"))
	p.put(cpu, 20, main, python("walk", 31), python("walk", 31), python("walk", 32), python("score", 9))
	p.put(cpu, 12, main)
	p.put(cpu, 3, native("/bin/bash", "main"))
	return p
}

const (
	wholeService = "all=100 | main=97 main=3 | handle=65 walk=20 | score=40 read=25 walk=20 | malloc=10 vfs_read=25 walk=20 | score=20"
	footer       = `$$("footer p").map(line => line.textContent).join(" / ")`
	tableRows    = `$$("#rows tr").map(cellsOf).join(" | ")`
)

func testViews(t *tab) {
	p := service()
	p.Notes = []string{"3 events were lost"}
	p.put(Measure{"@bytes", "bytes"}, 7000, native("/bin/app", "other"))
	t.open(p)
	t.expect(`drawn()`, wholeService)
	t.expect(`textOf("#notes")`, "3 events were lost")
	t.expect(`["#thread", "#strip", "#side"].some(control => $(control).checkVisibility())`, "false")

	t.zoom("handle")
	const zoomed = "all=100 | main=100 | handle=100 | score=62 read=38 | malloc=15 vfs_read=38"
	t.expect(`drawn()`, zoomed)
	t.hover("read")
	t.expect(footer, "read / 25 samples (25.00%) · 38.46% of handle / native · "+libc)

	t.view("inverted")
	t.expect(`drawn().split(" | ").slice(0, 3).join(" | ")`, "all=100 | score=50 vfs_read=25 main=12 malloc=10 main=3 | handle=30 walk=20 read=25 score=10")
	t.view("table")
	t.expect(tableRows, "50 50.00% 60 60.00% score app.py:9 | 25 25.00% 25 25.00% vfs_read vmlinux | 12 12.00% 97 97.00% main python3 | "+
		"10 10.00% 10 10.00% malloc libc.so.6 | 3 3.00% 3 3.00% main bash | 0 0.00% 65 65.00% handle app.py:20 | "+
		"0 0.00% 25 25.00% read libc.so.6 | 0 0.00% 20 20.00% walk app.py:31")
	t.click("#sort-total")
	t.expect(`cellsOf($("#rows tr"))`, "12 12.00% 97 97.00% main python3")
	t.view("flame")
	t.expect(`drawn()`, zoomed)
	t.fill("#search", "read")
	t.press("Escape")
	t.expect(`[$("#search").value, drawn()]`, ","+zoomed)
	t.press("Escape")
	t.expect(`drawn()`, wholeService)

	t.pick("#measure", "@bytes, in bytes")
	t.load(t.text("location.hash"))
	t.expect(`[drawn(), textOf("#numbers")]`, "all=100 | other=100,7,000 bytes (100.00%)")
}

func testHostileNames(t *tab) {
	p := &Profile{Title: hostileName, Notes: []string{hostileName}}
	p.BreakDown(time.Time{})
	frame := Frame{Origin: User, Name: hostileName, Object: hostileName, File: hostileName, Line: 1}
	p.AddFrom(Thread{Name: hostileName}, time.Time{}, Measure{hostileName, hostileName}, []Frame{frame, {Name: "__proto__"}}, 2)
	p.AddFrom(Thread{Name: "other"}, time.Time{}, Measure{hostileName, hostileName}, []Frame{{Name: "a&view=table#"}}, 1)
	t.open(p)
	t.pick("#thread", "</script>")
	t.zoom(hostileName)
	t.click("#open")
	t.fill("#search", hostileName)
	t.load(t.text("location.hash"))
	for _, place := range []string{`document.title`, `textOf("#notes")`, `textOf("#function-name")`, `textOf("#name")`, `$("#search").value`} {
		t.expect(place, hostileName)
	}
	t.view("table")
	t.expect(`$("#rows .text").textContent`, hostileName)
	t.expect(`[document.images.length, document.scripts.length, /[<>" ]/.test(location.hash)]`, "0,2,false")
}

func testAddress(t *tab) {
	t.open(service())
	t.view("inverted")
	t.zoom("score")
	first := t.text(`drawn()`)
	t.zoom("walk")
	second := t.text(`drawn()`)
	t.press("/ m a i n")
	t.expect(`lit()`, "main")
	address := t.text("location.hash")

	t.back()
	t.expect(`[$("#search").value, lit(), drawn()]`, ",,"+second)
	t.back()
	t.expect(`drawn()`, first)
	t.back()
	t.back()
	t.expect(`drawn()`, wholeService)

	const sent = `[textOf("[aria-pressed=true]"), $("#search").value, lit(), drawn(), textOf("#problems")]`
	const want = "Inverted,main,main,all=100 | score=100 | walk=100 | walk=100 | walk=100 | main=100,"
	t.load(address)
	t.expect(sent, want)
	// Another run numbers its functions differently.
	again := service()
	again.put(cpu, 500, native("/bin/app", "aardvark"))
	t.open(again)
	t.load(address)
	t.expect(sent, want)
}

func testDamagedAddress(t *tab) {
	t.open(service())
	t.load("#measure=x&view=constructor&thread=x&time=1_x&hide=x&function=x&sort=x&side=base&flame=x.y_9-3&other=%")
	t.expect(`drawn()`, wholeService)
	t.expect(`$$("#problems li").map(item => /have the (.*) that|(zoomed)/.exec(item.textContent).slice(1).join(""))`,
		"measure,thread,range of time,frames to hide,function,view,zoomed")
	t.load("#flame=_7-9")
	t.expect(`[drawn(), $$("#problems li").length]`, wholeService+",1")
}

func testLines(t *tab) {
	t.open(service())
	const place = " · python · /srv/a/rather/long/path/to/app.py"
	t.hover("score")
	t.expect(footer, "score / 40 samples (40.00%) / app.py:9 (75.00%), app.py:7 (25.00%)"+place)
	t.view("table")
	t.mouse(`pointAt(rowNamed("score"))`, "mouseMoved")
	t.expect(footer, "score / 60 samples (60.00%) / app.py:9 (83.33%), app.py:7 (16.67%)"+place)
	t.expect(`$$("#rows .place").some(cell => cell.scrollWidth > cell.clientWidth)`, "false")
	t.clickElement(`rowNamed("walk")`)
	t.expect(`$$("#lines li").map(item => item.textContent)`, "app.py:31 20 (100.00%),app.py:32 20 (100.00%)")
}

func testLanguages(t *tab) {
	p := new(Profile)
	p.put(cpu, 1, native("/bin/app", "native"))
	p.put(cpu, 1, kernel("kernel"))
	languages := []string{"java", "javascript", "php", "python", "ruby"}
	for i, language := range languages {
		p.put(cpu, 1, []Frame{{Origin: User, Name: language, File: "/src/in." + language, Line: i + 1, Language: language}})
	}
	t.open(p)
	t.expect(`$$("#legend span").map(entry => entry.textContent)`, "java,javascript,kernel,native,php,python,ruby")
	// Each frame is nearest in colour to its own entry of the legend.
	t.expect(`activeGraph().shown.rows[1].map(placed => {
		const distance = entry => Math.hypot(...rgbOf(entry.firstChild.style.background).map((part, i) => part - pixelOf(placed)[i]));
		return $$("#legend span").sort((a, b) => distance(a) - distance(b))[0].textContent;
	})`, "java,javascript,kernel,native,php,python,ruby")
	for i, language := range languages {
		t.hover(language)
		t.expect(`textOf("#where")`, fmt.Sprintf("in.%[1]s:%[2]d (100.00%%) · %[1]s · /src/in.%[1]s", language, i+1))
	}
	for name, want := range map[string]string{
		"std::vector<int, std::allocator<int> >::push_back(int const&)": "vector::push_back",
		"github.com/some/project/server.(*Server).Serve":                "(*Server).Serve",
		"java.util.concurrent.ConcurrentHashMap.putVal":                 "putVal",
		`App\\Http\\Controllers\\Cart::add`:                             "Cart::add",
		"ActiveRecord::Relation#exec_queries":                           "exec_queries",
		"tokenize.<locals>.<listcomp>":                                  "<listcomp>",
		"do_something_long.isra.0":                                      "do_something_long…",
		"libcrypto.so.3+0x29c240":                                       "libcrypto.so.3+0x…",
	} {
		t.expect(`fitted("`+name+`", 18)`, want)
	}
}

func testSearch(t *tab) {
	p := service()
	p.put(cpu, 50, native("/bin/app", strings.Repeat("long_", 20)+"name::operator()"))
	p.put(cpu, 50, []Frame{{Origin: User, Name: "copy", Object: "/bin/app", File: "/src/tree.c", Line: 4}})
	t.open(p)
	for _, test := range []struct{ query, status, lit string }{
		{"SCORE", "Matched 60 samples (30.00%)", "score,score"},
		{"^(walk|vfs)", "Matched 45 samples (22.50%)", "walk,walk,vfs_read,walk"},
		{"app.py", "Matched 85 samples (42.50%)", "handle,walk,score,walk,walk,score"},
		{"tree.c", "Matched 50 samples (25.00%)", "copy"},
		{"bash", "Matched 3 samples (1.50%)", "main"},
		{"srv", "No match", ""},
		{"(score", "Not a regular expression: missing closing )", ""},
		{"operator(", "Matched 50 samples (25.00%)", strings.Repeat("long_", 20) + "name::operator()"},
		// A backtracking search would never be done with the long name.
		{`^(\w+_?)+$`, "Matched 150 samples (75.00%)", "main,copy,main,handle,walk,score,read,walk,malloc,vfs_read,walk,score"},
	} {
		t.fill("#search", test.query)
		t.expect(`textOf("#matched") + " / " + lit()`, test.status+" / "+test.lit)
	}
	t.fill("#search", "libc.so")
	t.view("table")
	t.expect(`$$("#rows td:nth-child(5)").map(cell => cell.textContent)`, "malloc,read")
}

func testNarrowFrames(t *tab) {
	const leaves = 1500
	p := new(Profile)
	p.put(cpu, 3000, native("/bin/cc", "main", "parse"))
	for i := range leaves {
		p.put(cpu, 1, native("/bin/cc", "main", "optimize", fmt.Sprintf("pass_%04d", i)))
	}
	p.put(cpu, 1, native("/bin/cc", "main", "optimize", "pass_0000", "copy_node"))
	p.put(cpu, 1, native("/bin/cc", "main", "parse", "copy_node"))
	t.open(p)
	t.fill("#search", "copy_node")
	t.expect(`[lit(), markedAsHolders().replace(/\d+/, "N")]`, ",all,main,parse,optimize,N more")
	const chosen = `lineage(activeGraph().shown.cursor).map(box => box.func.name).join(";") + " " + (placedNamed("copy_node").width >= 40) + " " + lit()`
	t.press("Enter")
	t.expect(chosen, "all;main;parse;copy_node true copy_node")
	t.press("Enter")
	t.expect(chosen, "all;main;optimize;pass_0000;copy_node true copy_node")
	t.press("Enter")
	t.expect(chosen, "all;main;parse;copy_node true copy_node")

	t.load("#view=inverted")
	t.expect(`Math.round(activeGraph().shown.rows[1].reduce((sum, {width}) => sum + width, 0)) - $("#inverted").clientWidth`, "0")
	t.zoom(t.text(`activeGraph().shown.rows[1].at(-1).box.func.name`))
	inGroup := t.text(`drawn()`)
	t.load(t.text("location.hash"))
	t.expect(`[drawn(), drawn().includes("pass_1499")]`, inGroup+",true")
	t.click("#reset")
	t.expect(`new Set(reachableLeaves()).size`, fmt.Sprint(leaves+2))

	t.view("table")
	for t.text(`$("#more").hidden`) == "false" {
		t.click("#more")
	}
	t.expect(`$$("#rows tr").length`, fmt.Sprint(leaves+4))
}

func testFunction(t *tab) {
	t.open(service())
	const both = `drawn(graphNamed("callers")) + " / " + drawn(graphNamed("callees"))`
	t.view("table")
	t.clickElement(`rowNamed("main", "bash")`)
	t.expect(`$$("aside p").map(line => line.textContent)`, "/bin/bash,Total: 3 samples (3.00%),Self: 3 samples (3.00%)")
	t.view("flame")
	t.expect(`[lit(), textOf("#matched")]`, "main,3 samples (3.00%) in main")
	t.click("#unchoose")
	t.expect(`lit()`, "")

	t.zoom("score")
	t.click("#open")
	t.expect(both, "score=100 | handle=67 walk=33 | main=67 walk=33 | walk=33 | main=33 / score=100 | malloc=17")
	t.mouse(`pointOn("walk", graphNamed("callers"))`, "mousePressed", "mouseReleased")
	t.expect(`textOf("#name")`, "walk")
	t.click("#open")
	t.expect(both, "walk=100 | walk=100 | walk=100 | main=100 / walk=100 | walk=100 | walk=100 | score=100")
	t.expect(`textOf("#function-total")`, "Total: 20 samples (20.00%)")
}

func testKeys(t *tab) {
	t.open(service())
	tabTo := func(selector string) {
		for range 20 {
			if t.press("Tab"); t.text(`document.activeElement.matches("`+selector+`")`) == "true" {
				return
			}
		}
		t.Fatalf("Tab does not reach %s", selector)
	}
	tabTo("#flame")
	t.press("ArrowUp ArrowUp ArrowRight")
	t.expect(`textOf("#name")`, "walk")
	t.press("ArrowLeft ArrowUp ArrowRight ArrowDown Enter")
	t.expect(`drawn().split(" | ")[2]`, "handle=100")
	t.press("Escape / s c o r e Enter")
	t.expect(`textOf("#numbers")`, "40 samples (40.00%)")
	tabTo("#flame")
	t.press("n")
	t.expect(`textOf("#numbers")`, "20 samples (20.00%)")
	t.press("N c")
	t.expect(`[textOf("#function-name"), document.activeElement.id]`, "score,callees")
	t.press("ArrowDown")
	t.expect(`textOf("#name")`, "malloc")

	t.load("#view=table")
	tabTo("#sort-function")
	t.press("Enter")
	t.expect(`$("#rows .text").textContent`, "handle")
	t.press("Enter")
	t.expect(`$("#rows .text").textContent`, "walk")
	tabTo("#rows tr")
	t.press("ArrowDown ArrowDown ArrowUp Enter")
	t.expect(`textOf("#function-name")`, "vfs_read")
}

// The graph stays where it is when the footer changes, and the zoomed frame is in sight.
func testSteady(t *tab) {
	long := strings.Repeat("std::_Rb_tree<std::pair<int const, std::string> >::", 30) + "find()"
	p := new(Profile)
	var deep []string
	for i := range 80 {
		deep = append(deep, fmt.Sprint("level", i))
	}
	p.put(cpu, 5, native("/bin/app", deep...))
	p.put(cpu, 5, native("/bin/app", long))
	t.open(p)
	const place = `JSON.stringify($("#flame canvas").getBoundingClientRect())`
	before := t.text(place)
	t.hover(long)
	t.run("settled()")
	t.expect(place, before)
	t.expect(`textOf("#name")`, long)

	t.run(`$("#flame").scrollTop = 0; settled()`)
	t.zoom("level75")
	t.hover("level79")
	t.expect(`textOf("#name")`, "level79")
	t.click("#reset")
	t.run("settled()")
	t.hover("all")
	t.hover(long)
	t.expect(`textOf("#name")`, long)
}

func testComparison(t *tab) {
	base, p := new(Profile), new(Profile)
	main := native("/bin/app", "main")
	base.put(cpu, 20, main, kernel("vfs_read"))
	base.put(cpu, 60, main, native("/bin/app", "parse"))
	base.put(cpu, 20, main, native("/bin/app", "gone"))
	p.put(cpu, 110, main, kernel("vfs_read"))
	p.put(cpu, 88, main, native("/bin/app", "parse"))
	p.put(cpu, 2, main, native("/bin/app", "new"))
	t.must(p.CompareWith(base))
	t.open(p)
	t.run(`var [grown, shrunk, fresh] = ["vfs_read", "parse", "new"].map(name => redness(pixelOf(placedNamed(name))))`)
	t.expect(`[grown > -shrunk, -shrunk > fresh, fresh > 0]`, "true,true,true")
	t.hover("vfs_read")
	t.expect(`textOf("#numbers")`, "110 samples (55.00%), and 20 (20.00%) in the base: +35.00 points")
	t.pick("#side", "The base's")
	t.expect(`drawn()`, "all=100 | main=100 | parse=60 gone=20 vfs_read=20")
	t.back()

	t.view("table")
	t.expect(`$$("#rows tr").map(row => row.cells[3].textContent + " " + row.cells[8].textContent)`, "+35.00 vfs_read,-20.00 gone,-16.00 parse,+1.00 new,0.00 main")
	t.expect(`redness(rgbOf($("#rows .swatch").style.background)) > 0`, "true")
	t.clickElement(`rowNamed("gone")`)
	t.expect(`[drawn(graphNamed("callers")), $("#side").value]`, "gone=100 | main=100,base")
}

func testWaits(t *tab) {
	t.open(waits())
	t.view("table")
	t.expect(`$$("#rows tr").slice(0, 4).map(row => row.cells[0].textContent + " " + row.cells[4].textContent)`, "900 serve,500 flush,80 worker_thread,1 odd")
	t.expect(`$("#waits").checkVisibility()`, "true")
}

// timed has a second of each of three threads, in two processes.
func timed() *Profile {
	p, start := new(Profile), time.Unix(1000, 0)
	p.BreakDown(start)
	for i, thread := range []Thread{{PID: 7, TID: 7, Name: "server"}, {PID: 7, TID: 8, Name: "worker"}, {PID: 9, TID: 9, Name: "cron"}} {
		for step := range 100 {
			at := start.Add(time.Duration(i)*time.Second + time.Duration(step)*10*time.Millisecond)
			p.AddFrom(thread, at, cpu, native("/bin/app", "in_"+thread.Name), int64(3-i))
		}
	}
	return p
}

func testThreads(t *tab) {
	t.open(timed())
	t.expect(`[...$("#thread").options].map(option => option.text.trim()).join(" | ")`,
		"All threads | server, process 7 (83.33%) | server, thread 7 (50.00%) | worker, thread 8 (33.33%) | cron, thread 9 (16.67%)")
	t.pick("#thread", "server, process 7")
	t.expect(`drawn()`, "all=100 | in_server=60 in_worker=40")
	t.pick("#thread", "worker")
	t.load(t.text("location.hash"))
	t.expect(`[drawn(), textOf("#numbers")]`, "all=100 | in_worker=100,200 samples (100.00%)")

	// Another run has other numbers for its threads.
	p, base := timed(), new(Profile)
	base.BreakDown(time.Time{})
	base.AddFrom(Thread{PID: 50, TID: 51, Name: "worker"}, time.Unix(5, 0), cpu, native("/bin/app", "in_worker"), 40)
	base.AddFrom(Thread{PID: 50, TID: 50, Name: "server"}, time.Unix(6, 0), cpu, native("/bin/app", "in_server"), 9)
	t.must(p.CompareWith(base))
	t.open(p)
	t.pick("#thread", "worker")
	t.fill("#since", "1.5")
	t.press("Enter")
	t.expect(`textOf("#numbers")`, "100 samples (100.00%), and 40 (100.00%) in the base: 0.00 points")
}

func testHiding(t *tab) {
	t.open(service())
	t.zoom("vfs_read")
	t.hide("libc.so.6")
	t.expect(`[drawn(), textOf("#problems")]`, "all=100 | main=100 | handle=100 | vfs_read=100,")
	t.click("#hide-one")
	t.expect(`textOf("#hide-title")`, "Hidden: kernel frames, libc.so.6")
	t.hide("native frames")
	t.click("#reset")
	t.load(t.text("location.hash"))
	t.expect(`drawn()`, "all=100 | handle=65 walk=20 [hidden fram=15 | score=40 walk=20 | walk=20 | score=20")
	t.view("table")
	t.expect(`cellsOf(rowNamed("handle"))`, "25 25.00% 65 65.00% handle app.py:20")
	t.view("flame")
	for _, name := range []string{"native frames", "kernel frames", "libc.so.6"} {
		t.hide(name)
	}
	t.expect(`drawn()`, wholeService)
}

func testTime(t *tab) {
	t.open(timed())
	const shown = `[$("#since").value, $("#until").value, textOf("#numbers"), drawn()].join(" / ")`
	// The bars' heights in each second.
	const bars = `[1, 3, 5].map(sixths => {
		const canvas = $("#activity"), column = canvas.getContext("2d").getImageData(canvas.width * sixths / 6, 0, 1, canvas.height).data;
		return column.filter((part, i) => i % 4 === 3 && part > 0).length / canvas.height * 3;
	})`
	t.expect(bars, "3,2,1")
	t.mouse(`pointAt($("#activity"), 2.505 / 3)`, "mousePressed")
	t.mouse(`pointAt($("#activity"), 1.505 / 3)`, "mouseMoved", "mouseReleased")
	t.load(t.text("location.hash"))
	t.expect(shown, "1.500 / 2.510 / 151 samples (100.00%) / all=100 | in_worker=66 in_cron=34")
	t.fill("#since", "soon")
	t.press("Enter")
	t.expect(`[$("#since").validity.valid, textOf("#numbers")]`, "false,151 samples (100.00%)")
	t.fill("#since", "2.004")
	t.press("Enter")
	t.expect(shown, "2.000 / 2.510 / 51 samples (100.00%) / all=100 | in_cron=100")
	t.pick("#thread", "worker")
	t.expect(`textOf("#problems").split(".")[0]`, "No stack is left to show")
	t.click("#all-time")
	t.expect(shown, "0.000 / 3.000 / 200 samples (100.00%) / all=100 | in_worker=100")
	t.expect(bars, "0,3,0")
}

func testPhone(t *tab) {
	t.must(t.browser.Resize(390, 800))
	const name = "std::unordered_map<std::string, int>::insert(int)"
	p := timed()
	p.Title = strings.Repeat("a long command ", 20)
	p.AddFrom(Thread{Name: "other"}, time.Unix(1001, 0), cpu, native("/bin/app", name), 900)
	t.must(p.CompareWith(timed()))
	t.open(p)
	const fits = `$$("header *, main *, footer *").filter(element => element.checkVisibility() && element.getBoundingClientRect().right > 390).length`
	t.expect(fits, "0")
	t.expect(`$("#flame").clientHeight > 400`, "true")
	t.view("table")
	t.expect(fits, "0")
	t.expect(`(cell => [cell.textContent, cell.clientWidth > 200, cell.scrollWidth <= cell.clientWidth && cell.scrollHeight <= cell.clientHeight])($("#rows .text div"))`, name+",true,true")
	t.click("#rows tr")
	t.expect(fits, "0")
	t.expect(`drawn().split("=")[0]`, name[:12])
}

func testContrast(t *tab) {
	p := service()
	p.Notes = []string{"3 events were lost"}
	t.open(p)
	var pages []string
	for _, scheme := range []string{"light", "dark"} {
		t.scheme(scheme)
		t.load("#view=table")
		t.expect(`lowestContrast() >= 4.5 || lowestContrast()`, "true")
		t.click("#rows tr")
		t.fill("#search", "(")
		t.expect(`lowestContrast() >= 4.5 || lowestContrast()`, "true")
		pages = append(pages, t.text(`getComputedStyle(document.body).backgroundColor`))
	}
	if pages[0] == pages[1] {
		t.Errorf("both schemes have the background %s", pages[0])
	}
}
