package messages

import (
	"fmt"
	"io"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/protobuf/proto"
)

// A frame moves in pieces of this size, each with a new deadline, so that a
// large frame on a slow link is not taken for silence.
const pieceBytes = 4 << 10

// Conn carries frames over a websocket. One goroutine may Receive and one may
// Send; any may Ping and Close.
type Conn struct {
	ws    *websocket.Conn
	heard func()
}

// NewConn takes over ws. It refuses frames over maxFrameBytes, and calls heard
// from within Receive at every sign of life.
func NewConn(ws *websocket.Conn, maxFrameBytes int64, heard func()) *Conn {
	c := &Conn{ws: ws, heard: heard}
	ws.SetReadLimit(maxFrameBytes)
	pong := ws.PingHandler()
	ws.SetPingHandler(func(data string) error {
		if err := c.alive(); err != nil {
			return err
		}
		return pong(data)
	})
	ws.SetPongHandler(func(string) error { return c.alive() })
	return c
}

func (c *Conn) alive() error {
	c.heard()
	return c.ws.SetReadDeadline(time.Now().Add(SilenceLimit))
}

// Receive reads the next frame.
func (c *Conn) Receive(frame proto.Message) error {
	if err := c.ws.SetReadDeadline(time.Now().Add(SilenceLimit)); err != nil {
		return err
	}
	_, r, err := c.ws.NextReader()
	if err != nil {
		return err
	}
	data, err := io.ReadAll(liveReader{r, c})
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(data, frame); err != nil {
		return fmt.Errorf("malformed frame: %w", err)
	}
	return nil
}

type liveReader struct {
	io.Reader
	conn *Conn
}

func (r liveReader) Read(p []byte) (int, error) {
	if err := r.conn.alive(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

// Send writes one frame.
func (c *Conn) Send(frame proto.Message) error {
	data, err := proto.Marshal(frame)
	if err != nil {
		return err
	}
	w, err := c.ws.NextWriter(websocket.BinaryMessage)
	if err != nil {
		return err
	}
	for {
		if err := c.ws.SetWriteDeadline(time.Now().Add(SilenceLimit)); err != nil {
			return err
		}
		if len(data) == 0 {
			return w.Close()
		}
		n, err := w.Write(data[:min(len(data), pieceBytes)])
		if err != nil {
			return err
		}
		data = data[n:]
	}
}

// Ping asks the other end for a sign of life.
func (c *Conn) Ping() error {
	return c.ws.WriteControl(websocket.PingMessage, nil, time.Now().Add(SilenceLimit))
}

// Close ends the connection and unblocks Receive and Send.
func (c *Conn) Close() error { return c.ws.Close() }
