package hub

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// What a node may send, counted in small frames. The burst lets it report twice on every task at once.
const (
	framesPerSecond = 100
	frameBurst      = 2*messages.MaxTasks + 500
	smallFrameBytes = 16 << 10
	// infoCost is high because each info is a write to the API server.
	infoCost = 50
)

// The causes for which a hub ends a link and tells the node.
var (
	errReplaced = farewell("a newer connection of the node replaced this one")
	errCutOff   = farewell("the hub has lost the API server")
	errRemoved  = farewell("the EdgeNode was deleted")
	errFlood    = farewell(fmt.Sprintf("the node sent more than %d messages a second", framesPerSecond))
)

type farewell string

func (f farewell) Error() string { return string(f) }

// session is one connection of one node. It always has a reader, and a writer
// only while there is news.
type session struct {
	hub     *Hub
	node    jobs.Assignee
	address string
	run     run
	conn    *messages.Conn
	// life lasts until end is called.
	life context.Context
	end  context.CancelCauseFunc

	writer
	// sequence belongs to the node's presence worker; 0 until it is recorded.
	sequence int64

	mu      sync.Mutex
	info    *messages.NodeInfo
	offered []offer          // The current set. The node may report on these alone.
	acks    map[string]int64 // Revisions to acknowledge, by task.
}

func (s *session) serve(ctx context.Context) error {
	s.life, s.end = context.WithCancelCause(ctx)
	context.AfterFunc(s.life, func() {
		if why, ok := errors.AsType[farewell](context.Cause(s.life)); ok {
			_ = s.conn.Refuse(string(why))
			return
		}
		_ = s.conn.Close()
	})
	s.end(s.read())
	return context.Cause(s.life)
}

func (s *session) read() error {
	allowance := rate.NewLimiter(framesPerSecond, frameBurst)
	spend := func(frames int) error {
		if !allowance.AllowN(time.Now(), frames) {
			return errFlood
		}
		return nil
	}
	s.conn.Police(func(bytes int) error { return spend(1 + bytes/smallFrameBytes) })
	if err := s.greet(); err != nil {
		return err
	}
	s.hub.sessions.add(s)
	s.presenceChanged()
	defer s.presenceChanged()
	defer s.hub.sessions.remove(s)
	s.wake()

	for {
		var frame messages.NodeFrame
		if err := s.conn.Receive(&frame); err != nil {
			return err
		}
		switch body := frame.GetBody().(type) {
		case *messages.NodeFrame_Info:
			if err := spend(infoCost); err != nil {
				return err
			}
			s.setInfo(body.Info)
			s.presenceChanged()
		case *messages.NodeFrame_Report:
			if o, ok := s.offerOf(body.Report.GetTaskId()); ok && len(body.Report.GetImages()) == len(o.task.GetImages()) {
				s.hub.reports.submit(o, nodeReport(s.node, body.Report), body.Report.Ended(), s.acknowledge)
			}
		}
	}
}

func (s *session) greet() error {
	// Until then the link is counted nowhere, and pings alone would keep it open.
	defer time.AfterFunc(handshakeTimeout, func() { s.end(farewell("no hello came")) }).Stop()
	var first messages.NodeFrame
	if err := s.conn.Receive(&first); err != nil {
		return err
	}
	hello := first.GetHello()
	if hello == nil {
		return farewell("the first frame was not a hello")
	}
	s.setInfo(hello.GetInfo())
	// Each may cost an API read. Past the limit, the cache alone decides.
	s.held = append(s.held, hello.GetHeld()[:min(len(hello.GetHeld()), messages.MaxTasks)]...)
	return nil
}

func (s *session) presenceChanged() { s.hub.presenceLoop.Add(client.ObjectKey{Name: s.node.Name}) }

func (s *session) setInfo(info *messages.NodeInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.info = info
}

func (s *session) latestInfo() *messages.NodeInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.info
}
