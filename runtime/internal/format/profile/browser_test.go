package profile

import (
	"bytes"
	"context"
	_ "embed" // for the helpers
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ktrace/ktrace/internal/chromium"
)

//go:embed testdata/helpers.js
var helpers string

// TestFlameInABrowser uses the page as a person would. KTRACE_SCREENSHOT names a folder for a picture of each test's end.
func TestFlameInABrowser(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	defer cancel()
	b, err := chromium.Start(ctx)
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip("this test needs chromium on PATH")
	} else if err != nil {
		t.Fatal(err)
	}
	defer b.Close()

	for _, test := range []struct {
		name string
		run  func(*tab)
	}{
		{"views", testViews}, {"hostile names", testHostileNames}, {"address", testAddress}, {"damaged address", testDamagedAddress},
		{"lines", testLines}, {"languages", testLanguages}, {"search", testSearch}, {"narrow frames", testNarrowFrames},
		{"function", testFunction}, {"keys", testKeys}, {"steady", testSteady}, {"comparison", testComparison}, {"waits", testWaits},
		{"threads", testThreads}, {"hiding", testHiding}, {"time", testTime}, {"phone", testPhone}, {"contrast", testContrast},
		{"agrees with folded", testAgreesWithFolded}, {"agrees with pprof", testAgreesWithPprof},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := &tab{T: t, browser: b}
			b.Errors = nil
			p.must(b.Resize(1100, 600))
			p.scheme("light")
			test.run(p)
			p.screenshot(test.name)
			for _, text := range b.Errors {
				t.Errorf("the page had an error: %s", text)
			}
		})
	}
}

// tab is the browser as one test has it. Its expressions may use testdata/helpers.js.
type tab struct {
	*testing.T
	browser *chromium.Browser
	file    string
}

func (t *tab) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t *tab) call(method, format string, args ...any) {
	t.Helper()
	t.must(t.browser.Call(method, fmt.Sprintf(format, args...), nil))
}

func (t *tab) open(p *Profile) {
	t.Helper()
	var page bytes.Buffer
	t.file = filepath.Join(t.TempDir(), "flame.html")
	t.must(errors.Join(p.WriteFlame(&page), os.WriteFile(t.file, page.Bytes(), 0o600)))
	t.load("")
}

// load opens the page anew, as someone would who was sent its address.
func (t *tab) load(fragment string) {
	t.Helper()
	t.must(t.browser.Open("file://" + t.file + fragment))
	t.run(helpers + "settled()")
}

func (t *tab) run(script string) {
	t.Helper()
	t.must(t.browser.Evaluate(script, nil))
}

func (t *tab) text(expression string) (text string) {
	t.Helper()
	t.must(t.browser.Evaluate("String("+expression+")", &text))
	return text
}

func (t *tab) expect(expression, want string) {
	t.Helper()
	if got := t.text(expression); got != want {
		t.Errorf("%s\n got: %s\nwant: %s", expression, got, want)
	}
}

// mouse takes an expression for a point.
func (t *tab) mouse(point string, actions ...string) {
	t.Helper()
	var at [2]float64
	t.must(t.browser.Evaluate(point, &at))
	for _, action := range actions {
		t.call("Input.dispatchMouseEvent", `{"type": %q, "button": "left", "clickCount": 1, "x": %f, "y": %f}`, action, at[0], at[1])
	}
}

func (t *tab) clickElement(expression string) {
	t.Helper()
	t.mouse("pointAt("+expression+")", "mousePressed", "mouseReleased")
}

func (t *tab) click(selector string) {
	t.Helper()
	t.clickElement("$(" + chromium.Quote(selector) + ")")
}

func (t *tab) view(name string) {
	t.Helper()
	t.click("#views [value=" + name + "]")
}

func (t *tab) zoom(name string) {
	t.Helper()
	t.mouse("pointOn("+chromium.Quote(name)+")", "mousePressed", "mouseReleased")
}

func (t *tab) hover(name string) {
	t.Helper()
	t.mouse("pointOn("+chromium.Quote(name)+")", "mouseMoved")
}

// fill replaces the text of an input.
func (t *tab) fill(selector, text string) {
	t.Helper()
	t.click(selector)
	t.run("document.activeElement.select()")
	t.call("Input.insertText", `{"text": %s}`, chromium.Quote(text))
}

// pick chooses the option that starts with a text. A menu's own list cannot be clicked through this protocol.
func (t *tab) pick(selector, start string) {
	t.Helper()
	t.run(fmt.Sprintf(`{
		const menu = $(%q);
		pointAt(menu);
		menu.value = [...menu.options].find(option => option.text.trim().startsWith(%q)).value;
		menu.dispatchEvent(new Event("change"));
	}`, selector, start))
}

func (t *tab) hide(name string) {
	t.Helper()
	t.click("#hide summary")
	t.clickElement(fmt.Sprintf(`$$("#hideables label").find(label => label.textContent === %q)`, name))
	t.press("Escape")
}

func (t *tab) press(keys string) {
	t.Helper()
	codes := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
	for key := range strings.FieldsSeq(keys) {
		text := map[string]string{"Enter": "\r"}[key]
		if len(key) == 1 {
			text = key
		}
		t.call("Input.dispatchKeyEvent", `{"type": "keyDown", "key": %q, "windowsVirtualKeyCode": %d, "text": %q}`, key, codes[key], text)
		t.call("Input.dispatchKeyEvent", `{"type": "keyUp", "key": %q, "windowsVirtualKeyCode": %d}`, key, codes[key])
	}
}

func (t *tab) back() {
	t.Helper()
	t.run(`new Promise(done => { addEventListener("popstate", () => done(), {once: true}); history.back() })`)
}

func (t *tab) scheme(name string) {
	t.Helper()
	t.call("Emulation.setEmulatedMedia", `{"features": [{"name": "prefers-color-scheme", "value": %q}]}`, name)
}

func (t *tab) screenshot(name string) {
	if folder := os.Getenv("KTRACE_SCREENSHOT"); folder != "" {
		var reply struct{ Data []byte }
		t.must(t.browser.Call("Page.captureScreenshot", "{}", &reply))
		t.must(os.WriteFile(filepath.Join(folder, name+".png"), reply.Data, 0o600))
	}
}
