package messages

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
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
	admit func(bytes int) error
}

// NewConn takes over ws. It refuses frames over maxFrameBytes, and calls heard
// from within Receive at every sign of life.
func NewConn(ws *websocket.Conn, maxFrameBytes int64, heard func()) *Conn {
	c := &Conn{ws: ws, heard: heard, admit: func(int) error { return nil }}
	ws.SetReadLimit(maxFrameBytes)
	pong := ws.PingHandler()
	ws.SetPingHandler(func(data string) error {
		if err := errors.Join(c.admit(len(data)), c.alive()); err != nil {
			return err
		}
		return pong(data)
	})
	ws.SetPongHandler(func(data string) error { return errors.Join(c.admit(len(data)), c.alive()) })
	return c
}

// Police has admit pass each frame, ping and pong that arrives. Its error ends
// Receive. Call it before the first Receive.
func (c *Conn) Police(admit func(bytes int) error) { c.admit = admit }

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
	if err == nil {
		err = c.admit(len(data))
	}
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
	return c.SendParts(slices.Values([]proto.Message{frame}))
}

// SendParts writes the one frame that the parts make when merged, which in
// protobuf is their bytes end to end. A reader that is slow holds up only one
// part in the sender's memory.
func (c *Conn) SendParts(parts iter.Seq[proto.Message]) error {
	w, err := c.ws.NextWriter(websocket.BinaryMessage)
	if err != nil {
		return err
	}
	for part := range parts {
		data, err := proto.Marshal(part)
		if err != nil {
			return err
		}
		for piece := range slices.Chunk(data, pieceBytes) {
			c.allowTime()
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
	}
	c.allowTime()
	return w.Close()
}

func (c *Conn) allowTime() {
	_ = c.ws.SetWriteDeadline(time.Now().Add(SilenceLimit)) // It only notes the time.
}

// Refuse tells the other end why the connection ends, in at most 123 bytes, and ends it.
func (c *Conn) Refuse(why string) error {
	farewell := websocket.FormatCloseMessage(websocket.ClosePolicyViolation, why)
	return errors.Join(c.ws.WriteControl(websocket.CloseMessage, farewell, time.Now().Add(time.Second)), c.Close())
}

// Ping asks the other end for a sign of life.
func (c *Conn) Ping() error {
	return c.ws.WriteControl(websocket.PingMessage, nil, time.Now().Add(SilenceLimit))
}

// Close ends the connection and unblocks Receive and Send.
func (c *Conn) Close() error { return c.ws.Close() }
