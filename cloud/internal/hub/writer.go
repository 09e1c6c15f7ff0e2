package hub

import (
	"sync/atomic"
	"time"

	"drayage.dev/drayage/pkg/messages"
)

const (
	retryInterval = 2 * time.Second
	// setGap, times the tasks in a set, is the least time until the next set. A
	// node with many tasks would otherwise be sent them all again as each ends.
	setGap = 20 * time.Millisecond
)

// writer is the state of a session's writing. Nothing queues for it: it wakes
// and sends the latest state, so a slow node costs the hub no memory and delays
// no other.
type writer struct {
	// wakes counts the wake-ups that no pass has begun to see to. The one that finds none starts the goroutine.
	wakes atomic.Int64

	// held lists tasks that the node has and the cache may not know yet.
	held []*messages.HeldTask
	// nextSet is zero until the first set has gone.
	nextSet time.Time
	toldCA  string
	alarm   *time.Timer
}

func (s *session) wake() {
	if s.wakes.Add(1) > 1 {
		return
	}
	go func() {
		for seen := s.wakes.Load(); seen > 0 && s.life.Err() == nil; seen = s.wakes.Add(-seen) {
			if err := s.write(); err != nil {
				s.end(err)
			}
		}
	}()
}

func (s *session) wakeIn(d time.Duration) {
	if s.alarm == nil {
		s.alarm = time.AfterFunc(d, s.wake)
		return
	}
	s.alarm.Reset(d)
}

func (s *session) write() error {
	if err := s.sendAcks(); err != nil {
		return err
	}
	if next := s.hub.authority.successorOf(s.latestInfo().GetCaSha256()); next != "" && next != s.toldCA {
		s.toldCA = next
		if err := s.conn.Send(&messages.HubFrame{Body: &messages.HubFrame_Trust{Trust: &messages.Trust{CaSha256: next}}}); err != nil {
			return err
		}
	}
	if early := time.Until(s.nextSet); early > 0 {
		s.wakeIn(early)
		return nil
	}
	return s.sendTasks()
}

func (s *session) sendTasks() error {
	offers, err := s.offers(s.life)
	if err != nil || len(s.held) > 0 {
		s.wakeIn(retryInterval)
	}
	if err != nil {
		if s.life.Err() == nil && s.hub.door.refusalLog.Allow() {
			s.hub.Log.Warn("cannot work out a node's tasks yet", "node", s.node.Name, "error", err)
		}
		return nil
	}
	if !s.replaceOffers(offers) && !s.nextSet.IsZero() {
		return nil
	}
	s.nextSet = time.Now().Add(time.Duration(len(offers)-1) * setGap)
	return s.conn.SendParts(taskSet(offers))
}

func (s *session) acknowledge(task string, revision int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.acks == nil {
		s.acks = map[string]int64{}
	}
	s.acks[task] = max(s.acks[task], revision)
	s.wake()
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
