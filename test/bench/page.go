package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/ktrace/ktrace/btf/typetag"
	"github.com/ktrace/ktrace/internal/chromium"
	"github.com/ktrace/ktrace/runtime/event"
	"github.com/ktrace/ktrace/runtime/output"
)

const pageStacks, pageFunctions = 100_000, 20_000

func pageRow() row {
	const title = "The profile page of 100,000 stacks in Chromium: "
	return row{
		name: "page", runs: 5,
		lines: []line{
			{title: title + "opening", unit: nanoseconds, limit: 2e9},
			{title: title + "the slowest of 20 zooms", unit: nanoseconds, limit: 100e6},
			{title: title + "a search by regular expression", unit: nanoseconds},
			{title: title + "its size", unit: megabytes},
		},
		pair: []func(*bench) ([]float64, error){
			usePage,
			func(*bench) ([]float64, error) { return slices.Repeat([]float64{absent}, 4), nil },
		},
	}
}

// pageScript gives the milliseconds until each step is painted. The zooms go into the widest frame that is
// narrower than the last, five times, and out again, in the flame graph and in the inverted one.
const pageScript = `(async () => {
	const painted = () => new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
	const timed = async action => {
		await painted();
		const start = performance.now();
		action();
		return await painted() - start;
	};
	const opened = await painted(), zooms = [];
	for (const view of ["flame", "inverted"]) {
		navigate({view});
		const graph = activeGraph(), path = [];
		for (let i = 0; i < 5; i++) {
			const {rows, zoomed} = graph.shown;
			const {box} = rows.slice(zoomed.depth).flat().find(({box}) => box.weights[0] < zoomed.weights[0]);
			path.unshift(zoomed);
			zooms.push(await timed(() => graph.zoom(box)));
		}
		for (const box of path) zooms.push(await timed(() => graph.zoom(box)));
	}
	return [opened, Math.max(...zooms), await timed(() => navigate({search: "stage_1\\d+.*run"})), scene.stacks.live.length];
})()`

func usePage(b *bench) ([]float64, error) {
	path := b.file("page.html")
	if _, err := os.Stat(path); err != nil {
		if err := writePage(path); err != nil {
			return nil, err
		}
	}
	file, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	browser, err := chromium.Start(ctx)
	if err != nil {
		return nil, err
	}
	defer browser.Close()
	if err := errors.Join(browser.Resize(1600, 900), browser.Open("file://"+path)); err != nil {
		return nil, err
	}
	var figures [4]float64
	if err := browser.Evaluate(pageScript, &figures); err != nil {
		return nil, err
	}
	if figures[3] != pageStacks || len(browser.Errors) > 0 {
		return nil, fmt.Errorf("the page has %v stacks, and the errors %q", figures[3], browser.Errors)
	}
	return []float64{figures[0] * 1e6, figures[1] * 1e6, figures[2] * 1e6, float64(file.Size())}, nil
}

// writePage makes stacks of 20 to 60 frames, since the workload has too few functions to load a page.
// As in a large program, each function has a few callees, and calls one of them most.
func writePage(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sink, err := output.New("flame", file, output.Options{Names: drawnNames{}})
	if err != nil {
		return err
	}
	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	for len(seen) < pageStacks {
		var stack []byte
		function := uint32(0)
		for range 20 + random.IntN(41) {
			stack = binary.LittleEndian.AppendUint32(stack, function)
			function = (function*7919 + 1 + uint32(random.ExpFloat64()/2)*31) % pageFunctions
		}
		seen[string(stack)] = true
		sample := &event.Sample{Measure: "@samples", Unit: "samples", Weight: 1}
		thread := 1 + random.Uint32N(16)
		err := sink.Write(&event.Finding{Time: uint64(len(seen)) * 1e6, PID: 1, TID: thread, UserStack: stack, Sample: sample})
		if err != nil {
			return err
		}
	}
	return errors.Join(sink.Close(), file.Close())
}

// drawnNames names the stacks of writePage, which are functions' numbers, outermost first.
type drawnNames struct{ event.Names }

func (drawnNames) Stack(_ typetag.Kind, blob []byte) *event.Stack {
	stack := new(event.Stack)
	for ; len(blob) >= 4; blob = blob[:len(blob)-4] {
		number := binary.LittleEndian.Uint32(blob[len(blob)-4:])
		stack.Frames = append(stack.Frames, event.Frame{
			Symbol: fmt.Sprintf("compiler::stage_%d<tree_node*>::run(context const&)", number),
			Object: fmt.Sprintf("/usr/lib/libpart%d.so", number%20), File: fmt.Sprintf("part%d.cc", number%500), Line: int(number),
		})
	}
	return stack
}
