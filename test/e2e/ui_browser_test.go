package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"drayage.dev/drayage/test/internal/harness"
)

// browser is a tab of headless Chromium, driven over its DevTools protocol. An
// exception or a breach of the page's content policy fails the test.
type browser struct {
	t     *testing.T
	tools *websocket.Conn
	calls int
	tab   string
}

func newBrowser(t *testing.T) *browser {
	dir := harness.TempDir(t)
	args := []string{
		"--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=" + dir, "--remote-debugging-port=0",
		"--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
		"--disable-features=NetworkTimeServiceQuerying,AutofillServerCommunication", "--allow-browser-signin=false",
		// Whatever still asks for a name gets no answer, and sends no packet.
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"about:blank",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it.
	}
	chromium := harness.NewProcess(t, filepath.Join(dir, "chromium.log"), "chromium", args...)
	chromium.Env = []string{"HOME=" + dir, "TMPDIR=" + dir}
	chromium.Start()
	// Its children would go on writing to the profile.
	t.Cleanup(func() { _ = syscall.Kill(-chromium.PID(), syscall.SIGKILL) })
	var address []string
	chromium.AwaitUp(func() error {
		text, _ := os.ReadFile(filepath.Join(dir, "DevToolsActivePort"))
		address = strings.Fields(string(text))
		return harness.Unless(len(address) == 2, "it names no port")
	})
	tools, response, err := websocket.DefaultDialer.DialContext(t.Context(), "ws://127.0.0.1:"+address[0]+address[1], nil)
	harness.Must(t, err)
	harness.Must(t, response.Body.Close())
	t.Cleanup(func() { _ = tools.Close() })

	b := &browser{t: t, tools: tools}
	b.tab = b.call("Target.attachToTarget", `{"flatten":true,"targetId":%q}`, b.call("Target.createTarget", `{"url":"about:blank"}`).TargetID).SessionID
	b.call("Runtime.enable", "{}")
	b.call("Log.enable", "{}")
	b.call("Emulation.setDeviceMetricsOverride", `{"width":1440,"height":900,"deviceScaleFactor":1,"mobile":false}`)
	return b
}

// toolsResult has the fields of every answer that the tests read.
type toolsResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
	ExceptionDetails    json.RawMessage
}

func (b *browser) call(method, params string, args ...any) toolsResult {
	b.t.Helper()
	b.calls++
	harness.Must(b.t, b.tools.WriteMessage(websocket.TextMessage,
		fmt.Appendf(nil, `{"id":%d,"sessionId":%q,"method":%q,"params":%s}`, b.calls, b.tab, method, fmt.Sprintf(params, args...))))
	harness.Must(b.t, b.tools.SetReadDeadline(time.Now().Add(harness.Patience)))
	for {
		var message struct {
			ID            int
			Method        string
			Params, Error json.RawMessage
			Result        toolsResult
		}
		harness.Must(b.t, b.tools.ReadJSON(&message))
		switch {
		case message.Method == "Runtime.exceptionThrown", message.Method == "Log.entryAdded" && strings.Contains(string(message.Params), `"source":"security"`):
			b.t.Fatalf("the page reports %s", message.Params)
		case message.Error != nil, message.Result.ExceptionDetails != nil:
			b.t.Fatalf("%s: %s%s", method, message.Error, message.Result.ExceptionDetails)
		case message.ID == b.calls:
			return message.Result
		}
	}
}

func (b *browser) open(url string) { b.call("Page.navigate", `{"url":%q}`, url) }

// eval gives the value of an expression as a string.
func (b *browser) eval(format string, args ...any) string {
	b.t.Helper()
	return b.call("Runtime.evaluate", `{"expression":%q,"awaitPromise":true}`, "(async () => String(await ("+fmt.Sprintf(format, args...)+")))()").Result.Value
}

// awaitText waits until an element shows each of the phrases.
func (b *browser) awaitText(selector string, want ...string) {
	b.t.Helper()
	harness.Await(b.t, selector, func() error {
		have := strings.Join(strings.Fields(b.eval("document.querySelector(%q)?.innerText", selector)), " ")
		for _, phrase := range want {
			if !strings.Contains(have, phrase) {
				return fmt.Errorf("want %q in %q", phrase, have)
			}
		}
		return nil
	})
}

// click presses the mouse this far from an element's top left corner.
func (b *browser) click(selector string, right, down int) {
	b.t.Helper()
	at := b.eval(`(e => { e.scrollIntoView({block: 'nearest'}); const r = e.getBoundingClientRect(); return '"x":' + (r.x + %d) + ',"y":' + (r.y + %d) })(document.querySelector(%q))`,
		right, down, selector)
	for _, event := range []string{"mouseMoved", "mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", `{"type":%q,%s,"button":"left","clickCount":1}`, event, at)
	}
}

func (b *browser) press(key string) {
	b.call("Input.dispatchKeyEvent", `{"type":"keyDown","key":%q}`, key)
}

// filter replaces the text in the page's filter.
func (b *browser) filter(text string) {
	b.eval("(e => { e.focus(); e.select() })(document.querySelector('#filter'))")
	b.call("Input.insertText", `{"text":%q}`, text)
}
