package hub

import (
	"context"
	"errors"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const (
	retryInterval = 2 * time.Second
	forever       = 365 * 24 * time.Hour
)

// session is one connection of one node: a reader and a writer. Nothing queues
// for the writer; it wakes and sends the latest state, so a slow node costs
// the hub no memory and delays no other.
type session struct {
	hub     *Hub
	node    jobs.Assignee
	address string
	conn    *messages.Conn
	wake    wake.Signal
	end     context.CancelCauseFunc

	// held belongs to the writer: tasks that the node has and the cache may not know yet.
	held []*messages.HeldTask
	// sequence belongs to the node's presence worker; 0 until it is recorded.
	sequence int64

	mu      sync.Mutex
	info    *messages.NodeInfo
	offered []offer          // The set last sent. The node may report on these alone.
	acks    map[string]int64 // Revisions to acknowledge, by task.
}

func newSession(h *Hub, node jobs.Assignee, address string, conn *messages.Conn) *session {
	return &session{hub: h, node: node, address: address, conn: conn, wake: wake.New()}
}

func (s *session) run(ctx context.Context) error {
	ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	context.AfterFunc(ctx, func() { _ = s.conn.Close() })

	var first messages.NodeFrame
	if err := s.conn.Receive(&first); err != nil {
		return err
	}
	if first.GetHello() == nil {
		return errors.New("the first frame was not a hello")
	}
	s.info, s.held = first.GetHello().GetInfo(), first.GetHello().GetHeld()

	s.hub.sessions.add(s)
	s.presenceChanged()
	defer s.presenceChanged()
	defer s.hub.sessions.remove(s)

	var writer sync.WaitGroup
	writer.Go(func() { s.end(s.write(ctx)) })
	s.end(s.read())
	writer.Wait()
	return context.Cause(ctx)
}

func (s *session) presenceChanged() { s.hub.presenceLoop.Add(client.ObjectKey{Name: s.node.Name}) }

func (s *session) read() error {
	for {
		var frame messages.NodeFrame
		if err := s.conn.Receive(&frame); err != nil {
			return err
		}
		switch body := frame.GetBody().(type) {
		case *messages.NodeFrame_Info:
			s.mu.Lock()
			s.info = body.Info
			s.mu.Unlock()
			s.presenceChanged()
		case *messages.NodeFrame_Report:
			if o, ok := s.offerOf(body.Report.GetTaskId()); ok && len(body.Report.GetImages()) == len(o.task.GetImages()) {
				s.hub.reports.submit(o.slice, nodeReport(s.node, body.Report), holdFor(body.Report, o.members), s.acknowledge)
			}
		}
	}
}

func (s *session) write(ctx context.Context) error {
	for sent := false; ; {
		if err := s.sendAcks(); err != nil {
			return err
		}
		offers, err := s.offers(ctx)
		switch {
		case err != nil && ctx.Err() == nil:
			s.hub.Log.Warn("cannot work out a node's tasks yet", "node", s.node.Name, "error", err)
		case err == nil && (s.replaceOffers(offers) || !sent):
			if err := s.conn.Send(taskSet(offers)); err != nil {
				return err
			}
			sent = true
		}
		wait := forever
		if err != nil || len(s.held) > 0 {
			wait = retryInterval
		}
		if !s.wake.Wait(ctx, wait) {
			return ctx.Err()
		}
	}
}

func (s *session) acknowledge(task string, revision int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.acks == nil {
		s.acks = map[string]int64{}
	}
	s.acks[task] = max(s.acks[task], revision)
	s.wake.Notify()
}

func (s *session) sendAcks() error {
	s.mu.Lock()
	acks := s.acks
	s.acks = nil
	s.mu.Unlock()
	for task, revision := range acks {
		ack := &messages.Ack{TaskId: task, Revision: revision}
		if err := s.conn.Send(&messages.HubFrame{Body: &messages.HubFrame_Ack{Ack: ack}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) latestInfo() *messages.NodeInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.info
}
