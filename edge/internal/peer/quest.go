package peer

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

const (
	claimInterval = 20 * time.Millisecond
	watchInterval = time.Second
	// tellingTime is how long a pull waits for peers to hear of it from their hubs.
	tellingTime = 3 * time.Second
	// A peer from which nothing comes is passed over. One that fetches has time
	// to notice a stall of its own twice.
	idlePatience, fetcherPatience = 5 * time.Second, 90 * time.Second
)

var errYield = errors.New("a peer is ahead")

// Quest is one pull's search for one blob.
type Quest struct {
	site  *Site
	query *messages.PeerQuery
	// began is when the pull did.
	began time.Time
	// have gives how much of the blob is stored.
	have func() int64

	passedOver, senders []*peer
	// mixed means that some bytes are the node's own, or were not yet checked by their sender.
	mixed bool
	// mark is the bytes of this node and the one that it waits for, and marked when they last grew.
	mark   int64
	marked time.Time
	// missing says which peers were of no use when the node last went to the registry.
	missing string
}

// Sources are the two ways to a blob's bytes. Each stores what it gets.
type Sources struct {
	// Held says why the registry may not be used now.
	Held func() error
	// Registry returns nil once the blob is whole.
	Registry func(context.Context) error
	// Peer fails only if the bytes cannot be stored. Whatever else goes wrong, the search goes on.
	Peer func(ctx context.Context, open func(context.Context) (io.ReadCloser, error)) error
}

// Quest begins the search for a blob of the image with this digest. End must follow.
func (s *Site) Quest(image, root, blob string, began time.Time, have func() int64) *Quest {
	return &Quest{site: s, query: &messages.PeerQuery{Image: image, Root: root, Blob: blob}, began: began, have: have}
}

// End lets another node fetch the blob. Until then peers wait for this one, so it comes after the commit.
func (q *Quest) End() { q.site.setRole(q.query.GetBlob(), messages.PeerState_ROLE_NONE) }

// Missing says why the registry was used though peers were named, if it was.
func (q *Quest) Missing() string { return q.missing }

// Blame drops the peers that sent bytes of a blob that has failed its digest, and
// reports whether it did. The first time, it spares them if the fault could lie elsewhere.
func (q *Quest) Blame(again bool) bool {
	if !again && (q.mixed || len(q.senders) > 1) {
		return false
	}
	for _, p := range q.senders {
		q.site.Log.Warn("a peer sent wrong bytes, and is dropped", "peer", p.name, "digest", q.query.GetBlob(), "for", dropFor)
		q.site.drop(p)
	}
	return len(q.senders) > 0
}

// Run returns nil once size bytes are stored.
func (q *Quest) Run(ctx context.Context, size int64, from Sources) (err error) {
	q.mixed = q.have() > 0
	for claiming := false; err == nil && q.have() < size; {
		// The hold comes first, so that a claim which the survey misses still wakes the task.
		hold := from.Held()
		seen := q.survey(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		next, lead := q.contest(claiming).decide(seen)
		switch {
		case hold == nil || next == follow:
		case lead.peer == nil:
			return hold
		default:
			next = standBack
		}
		if claiming = next == claim; next == follow || next == standBack {
			q.End()
		}
		switch next {
		case follow:
			q.mixed = q.mixed || lead.state.GetHave() < size
			err = q.follow(ctx, lead, from)
		case fetch:
			q.mixed = true
			q.noteMissing(seen)
			err = q.fetch(ctx, from)
		case claim:
			q.site.setRole(q.query.GetBlob(), messages.PeerState_ROLE_CLAIMING)
			fallthrough
		case standBack:
			if lead.peer != nil {
				q.waitedFor(lead, fetcherPatience)
				wake.Sleep(ctx, claimInterval)
			}
		}
	}
	return err
}

func (q *Quest) contest(claiming bool) contest {
	return contest{self: q.site.Name, blob: q.query.GetBlob(), have: q.have(), claiming: claiming, patient: time.Since(q.began) < tellingTime}
}

func (q *Quest) survey(ctx context.Context) []sighting {
	peers, _ := q.site.sharing(q.query.GetImage())
	return q.site.survey(ctx, slices.DeleteFunc(peers, func(p *peer) bool { return slices.Contains(q.passedOver, p) }), q.query)
}

// waitedFor passes over a peer with which nothing has moved for too long.
func (q *Quest) waitedFor(s sighting, patience time.Duration) {
	if mark := q.have() + s.state.GetHave(); q.marked.IsZero() || mark > q.mark {
		q.mark, q.marked = mark, time.Now()
	}
	if time.Since(q.marked) > patience {
		q.passedOver, q.mark, q.marked = append(q.passedOver, s.peer), 0, time.Time{}
	}
}

func (q *Quest) follow(ctx context.Context, lead sighting, from Sources) error {
	before, fetching := q.have(), lead.state.GetRole() == messages.PeerState_ROLE_FETCHING
	err := from.Peer(ctx, func(ctx context.Context) (io.ReadCloser, error) {
		ctx, stop := context.WithCancel(ctx)
		stream := &stream{stop: stop, silence: time.AfterFunc(answerTimeout, stop), heard: func() {}}
		if fetching && lead.state.GetLimited() {
			stream.heard = q.site.Budget.Following
		}
		query := &messages.PeerQuery{Image: q.query.GetImage(), Root: q.query.GetRoot(), Blob: q.query.GetBlob(), Offset: before}
		var err error
		if stream.body, err = q.site.post(ctx, lead.peer, messages.PeerBlobPath, query); err != nil {
			stop()
			return nil, err
		}
		return stream, nil
	})
	switch {
	case q.have() > before:
		if q.marked = (time.Time{}); !slices.Contains(q.senders, lead.peer) {
			q.senders = append(q.senders, lead.peer)
		}
		return err
	case fetching:
		q.waitedFor(lead, fetcherPatience)
	default:
		q.waitedFor(lead, idlePatience)
	}
	wake.Sleep(ctx, 10*claimInterval)
	return err
}

// stream ends when a peer has gone silent. The time that the reader takes between reads does not count.
type stream struct {
	body    io.ReadCloser
	silence *time.Timer
	stop    context.CancelFunc
	heard   func()
}

func (s *stream) Read(p []byte) (int, error) {
	s.silence.Reset(answerTimeout)
	defer s.silence.Stop()
	defer s.heard()
	return s.body.Read(p)
}

func (s *stream) Close() error {
	defer s.stop()
	s.silence.Stop()
	return s.body.Close()
}

// fetch keeps asking the peers meanwhile, in case one that was out of reach is fetching too.
func (q *Quest) fetch(ctx context.Context, from Sources) error {
	q.site.setRole(q.query.GetBlob(), messages.PeerState_ROLE_FETCHING)
	ctx, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop(nil)
	watching.Go(func() {
		for wake.Sleep(ctx, watchInterval) {
			if seen := q.survey(ctx); q.contest(true).yields(seen) {
				stop(errYield)
			}
		}
	})
	err := q.site.Download(ctx, func() error { return from.Registry(ctx) })
	if err != nil && errors.Is(context.Cause(ctx), errYield) {
		q.End()
		return nil
	}
	return err
}

func (q *Quest) noteMissing(seen []sighting) {
	var away, why []string
	for _, s := range seen {
		if s.state == nil && !s.notTold {
			away = append(away, s.name)
		}
	}
	for _, p := range q.passedOver {
		away = append(away, p.name)
	}
	if slices.Sort(away); len(away) > 0 {
		why = append(why, "these peers could not be reached: "+strings.Join(away, ", "))
	}
	if _, dropped := q.site.sharing(q.query.GetImage()); len(dropped) > 0 {
		why = append(why, "these peers have sent wrong bytes: "+strings.Join(dropped, ", "))
	}
	if q.missing = ""; len(why) > 0 {
		q.missing = "fetched from the registry, and " + strings.Join(why, "; ")
	}
}
