package hub

import (
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/pkg/messages"
)

const (
	retryInterval = 2 * time.Second
	// setGap, times the tasks and peers in a set, is the least time until the next set. A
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
	// terms are the policy and the site in the last set; nil until the first has gone.
	terms   *messages.TaskSet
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
	node := s.hub.fleet.Node(s.node.Name)
	if node.UID != s.node.UID {
		return nil // Its policy is not known yet. The fleet wakes the session when it is.
	}
	offers, err := s.offers(s.life, node)
	if err != nil || len(s.held) > 0 {
		s.wakeIn(retryInterval)
	}
	if err != nil {
		if s.life.Err() == nil && s.hub.door.refusalLog.Allow() {
			s.hub.Log.Warn("cannot work out a node's tasks yet", "node", s.node.Name, "error", err)
		}
		return nil
	}
	// The terms come second, so that they cover every task in the set.
	terms := s.hub.termsOf(node)
	if !s.replaceOffers(offers) && proto.Equal(terms, s.terms) {
		return nil
	}
	s.terms, s.nextSet = terms, time.Now().Add(time.Duration(len(offers)+len(terms.GetSite().GetPeers())-1)*setGap)
	dated := &messages.TaskSet{Policy: terms.GetPolicy(), Site: terms.GetSite()}
	if terms.GetPolicy() != nil {
		dated.Time = time.Now().Unix()
	}
	return s.conn.SendParts(taskSet(dated, offers))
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
