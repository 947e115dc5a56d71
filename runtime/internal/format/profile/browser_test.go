package profile

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// TestFlameInABrowser uses the page as a person would. KTRACE_SCREENSHOT names a folder for its pictures.
func TestFlameInABrowser(t *testing.T) {
	p := example()
	p.Add(Measure{"@bytes", "count"}, []Frame{{Origin: User, Name: "other"}}, 7)
	b := startBrowser(t)
	b.open(p)

	const boxes = `[...document.querySelectorAll(".box")]`
	const widths = boxes + `.map(box => box.textContent.slice(0, 9) + "=" + box.style.width).join(" ")`
	box := func(name string) string { return fmt.Sprintf(`%s.find(box => box.textContent === %q)`, boxes, name) }
	b.expect(widths, "all=100% app=100% main=100% </script>=60% load=30% helper=30% vfs_read=30%")
	b.expect(box(hostileName)+`.childElementCount + document.images.length + document.title`, "0example")
	b.expect(`document.getElementById("notes").textContent`, "3 events were lost")
	b.expect(fmt.Sprintf(`new Set([%s, %s].map(box => getComputedStyle(box).backgroundColor)).size`, box("load"), box("vfs_read")), "2")

	b.click(`document.getElementById("search")`)
	b.call("Input.insertText", `{"text": "^(load|vfs)"}`, nil)
	b.expect(`[...document.querySelectorAll(".match")].map(box => box.textContent).join()`, "load,vfs_read")
	b.expect(`document.getElementById("matched").textContent`, "Matched 30 events (30.00%)")
	b.screenshot("flame")

	b.click(box("load"))
	b.expect(widths, "all=100% app=100% main=100% load=100% helper=100% vfs_read=100%")
	b.expect(`document.getElementById("details").textContent`, "load: 30 events (30.00%) · native, /bin/app")
	b.click(`document.getElementById("reset")`)
	b.expect(box("load")+".style.width", "30%")

	view := func(name string) { b.click(fmt.Sprintf(`document.querySelector("[value=%s]")`, name)) }
	view("inverted")
	b.expect(widths, "all=100% </script>=60% vfs_read=30% main=10% main=60% helper=30% app=10% app=60% load=30% main=30% app=30%")
	b.screenshot("inverted")

	const rows = `[...document.querySelectorAll("tbody tr")].map(row => [...row.cells].slice(0, -1).map(cell => cell.textContent.slice(0, 9)).join(" ")).join("|")`
	b.call("Input.dispatchKeyEvent", `{"type": "keyDown", "key": "Escape"}`, nil)
	view("table")
	b.expect(rows, "60 60.00% 60 60.00% </script>|30 30.00% 30 30.00% vfs_read|10 10.00% 100 100.00% main|0 0.00% 30 30.00% helper|0 0.00% 30 30.00% load")
	b.click(`document.querySelectorAll("th")[2]`)
	b.expect(rows+`.split("|")[0] + document.images.length`, "10 10.00% 100 100.00% main0")
	b.screenshot("table")
	b.click(`document.querySelector("tbody td")`)
	b.expect(`document.querySelector(".match").textContent`, "main")

	b.evaluate(`const menu = document.getElementById("measure"); menu.selectedIndex = 1; menu.dispatchEvent(new Event("change"))`)
	b.expect(widths, "all=100% other=100%")

	b.open(changed(t))
	b.expect(`document.getElementById("run").textContent`, "on here, for 2s from 1970-01-01 00:00:00 UTC")
	b.expect(`[...document.querySelectorAll(".box.more")].map(box => box.textContent).join()`, "walk,walk")
	b.evaluate(`const side = document.getElementById("side"); side.selectedIndex = 1; side.dispatchEvent(new Event("change"))`)
	b.expect(box("load")+`.className + `+box("load")+`.style.width`, "box less30%")
	b.screenshot("comparison")
	view("table")
	b.expect(rows+`.split("|")[0]`, "150 75.00% 0 +75.00 150 75.00% 0 +75.00 walk")
}

// browser speaks the DevTools protocol to a headless Chromium, over a pair of pipes.
type browser struct {
	t        *testing.T
	requests *os.File
	replies  *bufio.Reader
	calls    int
	session  string
}

func startBrowser(t *testing.T) *browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("this test needs chromium on PATH")
	}
	pipe := func() (read, write *os.File) {
		read, write, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { read.Close(); write.Close() })
		return read, write
	}
	theirIn, requests := pipe()
	replies, theirOut := pipe()
	profile, err := os.MkdirTemp("", "chromium") // not TempDir: its helpers can still be writing at the end
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	cmd := exec.CommandContext(ctx, chromium, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--window-size=1100,500",
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	t.Cleanup(func() {
		requests.Close() // which tells it to quit
		_ = cmd.Wait()
		cancel()
		_ = os.RemoveAll(profile)
	})
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	theirOut.Close()

	b := &browser{t: t, requests: requests, replies: bufio.NewReader(replies)}
	var reply struct{ TargetID, SessionID string }
	b.call("Target.createTarget", `{"url": "about:blank"}`, &reply)
	b.call("Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, reply.TargetID), &reply)
	b.session = reply.SessionID
	return b
}

func (b *browser) open(p *Profile) {
	var page bytes.Buffer
	path := filepath.Join(b.t.TempDir(), "flame.html")
	if err := errors.Join(p.WriteFlame(&page), os.WriteFile(path, page.Bytes(), 0o600)); err != nil {
		b.t.Fatal(err)
	}
	b.call("Page.navigate", fmt.Sprintf(`{"url": %q}`, "file://"+path), nil)
	for b.evaluate(`location.pathname + document.readyState`) != path+"complete" {
		time.Sleep(20 * time.Millisecond)
	}
}

func (b *browser) call(method, parameters string, result any) {
	b.t.Helper()
	b.calls++
	fmt.Fprintf(b.requests, `{"id": %d, "sessionId": %q, "method": %q, "params": %s}`+"\x00", b.calls, b.session, method, parameters)
	for {
		message, err := b.replies.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("%s: %v", method, err)
		}
		reply := struct {
			ID     int
			Result any
			Error  *struct{ Message string }
		}{Result: result}
		if err := json.Unmarshal(message[:len(message)-1], &reply); err != nil || reply.Error != nil {
			b.t.Fatalf("%s: %v in %s", method, err, message)
		}
		if reply.ID == b.calls {
			return
		}
	}
}

func (b *browser) evaluate(expression string) string {
	b.t.Helper()
	var reply struct {
		Result struct {
			Value       any
			Description string
		}
	}
	b.call("Runtime.evaluate", fmt.Sprintf(`{"expression": %q}`, expression), &reply)
	if reply.Result.Value == nil {
		return reply.Result.Description
	}
	return fmt.Sprint(reply.Result.Value)
}

func (b *browser) expect(expression, want string) {
	b.t.Helper()
	if got := b.evaluate(expression); got != want {
		b.t.Errorf("%s\n got: %s\nwant: %s", expression, got, want)
	}
}

func (b *browser) click(element string) {
	b.t.Helper()
	place := b.evaluate("(r => `\"x\": ${r.x + r.width / 2}, \"y\": ${r.y + r.height / 2}`)(" + element + ".getBoundingClientRect())")
	for _, action := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", fmt.Sprintf(`{"type": %q, "button": "left", "clickCount": 1, %s}`, action, place), nil)
	}
}

func (b *browser) screenshot(name string) {
	b.t.Helper()
	var reply struct{ Data []byte }
	b.call("Page.captureScreenshot", "{}", &reply)
	_, err := png.Decode(bytes.NewReader(reply.Data))
	if path := os.Getenv("KTRACE_SCREENSHOT"); path != "" && err == nil {
		err = os.WriteFile(filepath.Join(path, name+".png"), reply.Data, 0o600)
	}
	if err != nil {
		b.t.Fatal(err)
	}
}
