// Package chromium drives a headless Chromium, for the tests and the benchmark of the
// profile page. It speaks the DevTools protocol over a pair of pipes, and opens no port.
package chromium

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Browser is a Chromium with one tab.
type Browser struct {
	// Errors has the uncaught exceptions and the refusals of the pages' policies so far.
	Errors []string

	cmd               *exec.Cmd
	profile           string
	requests, replies *os.File
	reader            *bufio.Reader
	calls, loads      int
	session           string
}

// Start returns an error that wraps exec.ErrNotFound if there is no chromium on PATH.
func Start(ctx context.Context) (_ *Browser, err error) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		return nil, err
	}
	b := new(Browser)
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	if err := b.launch(ctx, path); err != nil {
		return nil, err
	}
	var reply struct{ TargetID, SessionID string }
	if err := b.Call("Target.createTarget", `{"url": "about:blank"}`, &reply); err != nil {
		return nil, err
	}
	if err := b.Call("Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, reply.TargetID), &reply); err != nil {
		return nil, err
	}
	b.session = reply.SessionID
	return b, errors.Join(
		b.Call("Page.enable", "{}", nil), b.Call("Runtime.enable", "{}", nil), b.Call("Log.enable", "{}", nil),
		b.Call("Emulation.setFocusEmulationEnabled", `{"enabled": true}`, nil),
	)
}

func (b *Browser) launch(ctx context.Context, path string) (err error) {
	if b.profile, err = os.MkdirTemp("", "chromium"); err != nil {
		return err
	}
	var theirIn, theirOut *os.File
	if theirIn, b.requests, err = os.Pipe(); err != nil {
		return err
	}
	defer theirIn.Close()
	if b.replies, theirOut, err = os.Pipe(); err != nil {
		return err
	}
	defer theirOut.Close()
	b.reader = bufio.NewReader(b.replies)
	b.cmd = exec.CommandContext(ctx, path, "--headless", "--remote-debugging-pipe", "--user-data-dir="+b.profile,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND")
	if os.Geteuid() == 0 {
		b.cmd.Args = append(b.cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	b.cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	return b.cmd.Start()
}

// Close ends the browser.
func (b *Browser) Close() {
	b.requests.Close() // which tells it to quit
	if b.cmd != nil {
		_ = b.cmd.Wait()
	}
	b.replies.Close()
	_ = os.RemoveAll(b.profile) // its helpers can still be writing
}

type message struct {
	ID     int
	Result json.RawMessage
	Error  *struct{ Message string }
	Method string
	Params json.RawMessage
}

func (b *Browser) receive() (m message, err error) {
	text, err := b.reader.ReadBytes(0)
	if err != nil {
		return m, fmt.Errorf("chromium has ended: %w", err)
	}
	err = json.Unmarshal(text[:len(text)-1], &m)
	switch {
	case m.Method == "Page.loadEventFired":
		b.loads++
	case m.Method == "Runtime.exceptionThrown", m.Method == "Log.entryAdded" && strings.Contains(string(m.Params), `"level":"error"`):
		b.Errors = append(b.Errors, string(m.Params))
	}
	return m, err
}

// Call takes its parameters as JSON, and decodes the result unless that is nil.
func (b *Browser) Call(method, parameters string, result any) error {
	b.calls++
	const request = `{"id": %d, "sessionId": %q, "method": %q, "params": %s}` + "\x00"
	if _, err := fmt.Fprintf(b.requests, request, b.calls, b.session, method, parameters); err != nil {
		return err
	}
	for {
		m, err := b.receive()
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", method, err)
		case m.Error != nil:
			return fmt.Errorf("%s: %s", method, m.Error.Message)
		case m.ID != b.calls:
		case result == nil:
			return nil
		default:
			return json.Unmarshal(m.Result, result)
		}
	}
}

// Open loads an address anew, even if only its fragment differs from the one on show.
func (b *Browser) Open(address string) error {
	for _, address := range []string{"about:blank", address} {
		before := b.loads
		err := b.Call("Page.navigate", `{"url": `+Quote(address)+`}`, nil)
		for err == nil && b.loads == before {
			_, err = b.receive()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Resize sets the size of the page, in CSS pixels.
func (b *Browser) Resize(width, height int) error {
	const metrics = `{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}`
	return b.Call("Emulation.setDeviceMetricsOverride", fmt.Sprintf(metrics, width, height), nil)
}

// Evaluate decodes the value of an expression, or of the promise that it gives, unless result is nil.
func (b *Browser) Evaluate(expression string, result any) error {
	var reply struct {
		Result struct {
			Value       json.RawMessage
			Description string
		}
		ExceptionDetails *struct{}
	}
	err := b.Call("Runtime.evaluate", `{"returnByValue": true, "awaitPromise": true, "expression": `+Quote(expression)+`}`, &reply)
	switch {
	case err != nil:
		return err
	case reply.ExceptionDetails != nil:
		return errors.New(reply.Result.Description)
	case result == nil:
		return nil
	}
	return json.Unmarshal(reply.Result.Value, result)
}

// Quote returns a string as JSON and JavaScript write it.
func Quote(text string) string {
	quoted, _ := json.Marshal(text) // no string fails
	return string(quoted)
}
