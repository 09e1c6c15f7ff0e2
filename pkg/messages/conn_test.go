package messages

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/protobuf/proto"
)

type hijackable struct {
	http.ResponseWriter
	conn net.Conn
}

func (h hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(bufio.NewReader(h.conn), bufio.NewWriter(h.conn)), nil
}

// pipe gives the two ends of a websocket in memory.
func pipe(t *testing.T) (node, hub *Conn) {
	near, far := net.Pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	upgraded := make(chan *websocket.Conn, 1)
	go func() {
		request, _ := http.ReadRequest(bufio.NewReader(far))
		ws, _ := new(websocket.Upgrader).Upgrade(hijackable{httptest.NewRecorder(), far}, request, nil)
		upgraded <- ws
	}()
	dialer := websocket.Dialer{NetDial: func(_, _ string) (net.Conn, error) { return near, nil }}
	ws, _, err := dialer.DialContext(t.Context(), "ws://"+ServerName, nil) //nolint:bodyclose // The library has closed it.
	if err != nil {
		t.Fatal(err)
	}
	return NewConn(ws, MaxHubFrameBytes, func() {}), NewConn(<-upgraded, MaxNodeFrameBytes, func() {})
}

func TestPingsKeepALinkAndSilenceEndsItWithin75Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, hub := pipe(t)
		ended := make(chan time.Time, 2)
		for _, end := range []*Conn{node, hub} {
			go func() {
				_ = end.Receive(&NodeFrame{})
				ended <- time.Now()
			}()
		}
		for range 10 {
			<-time.After(PingInterval)
			if err := node.Ping(); err != nil {
				t.Fatal(err)
			}
		}
		last := time.Now()
		for range 2 {
			if after := (<-ended).Sub(last); after <= 2*PingInterval || after > 75*time.Second {
				t.Errorf("an end gave up %s after the last ping", after)
			}
		}
	})
}

func TestPartsArriveAsOneFrame(t *testing.T) {
	set := func(tasks ...*Task) proto.Message {
		return &HubFrame{Body: &HubFrame_Tasks{Tasks: &TaskSet{Tasks: tasks}}}
	}
	a, b := &Task{Id: "a"}, &Task{Id: string(make([]byte, 3*pieceBytes))}
	node, hub := pipe(t)
	sent := make(chan error)
	go func() { sent <- hub.SendParts(slices.Values([]proto.Message{set(), set(a), set(b)})) }()
	var frame HubFrame
	if err := errors.Join(node.Receive(&frame), <-sent); err != nil || !proto.Equal(&frame, set(a, b)) {
		t.Errorf("have %.200v: %v", &frame, err)
	}
}

// FuzzReceive sends a hub any bytes as the socket's content.
func FuzzReceive(f *testing.F) {
	for _, path := range releasedFrames(f) {
		body, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		// A final binary frame with a 16-bit length, masked with zeros.
		f.Add(append([]byte{0x82, 0xfe, byte(len(body) >> 8), byte(len(body)), 0, 0, 0, 0}, body...))
	}
	f.Add([]byte{0x82, 0xff, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0})
	f.Add([]byte{0x02, 0x81, 0, 0, 0, 0, 0x0a, 0x89, 0x80, 0, 0, 0, 0, 0x80, 0x81, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, socket []byte) {
		node, hub := pipe(t)
		raw := node.ws.NetConn()
		go func() { _, _ = bufio.NewReader(raw).Discard(1 << 30) }()
		go func() {
			_, _ = raw.Write(socket)
			_ = raw.Close()
		}()
		admitted := 0
		hub.Police(func(bytes int) error { admitted += bytes; return nil })
		for frame := (&NodeFrame{}); hub.Receive(frame) == nil; {
			if proto.Size(frame) > 0 && admitted == 0 {
				t.Fatalf("%v got past the limits", frame)
			}
		}
		if admitted > len(socket) {
			t.Fatalf("%d bytes gave %d", len(socket), admitted)
		}
	})
}
