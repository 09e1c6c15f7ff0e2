package peer

import (
	"crypto/sha256"
	"slices"

	"drayage.dev/drayage/pkg/messages"
)

// leadBytes is how far a peer must be ahead to stop a download. One that follows
// this node can be a batch ahead of this node's own count.
const leadBytes = 2 << 20

// move is a node's next step toward a blob.
type move int

const (
	follow move = iota
	// standBack withdraws a claim, and looks again.
	standBack
	// claim makes or keeps one, and looks again.
	claim
	fetch
)

// contest is one node's view of one blob.
type contest struct {
	self, blob string
	have       int64
	// claiming means that the node's claim was there for all to see before the survey began.
	claiming bool
	// patient means that a peer which has not been told may yet be.
	patient bool
}

// decide lets at most one of the nodes that reach each other fetch: of two that
// claim, the later sees the earlier, and the outranked one stands back. It also
// gives the peer to follow or wait for, if any.
func (c contest) decide(seen []sighting) (move, sighting) {
	var best, rival, superior, untold sighting
	for _, s := range seen {
		fetching := s.state.GetRole() == messages.PeerState_ROLE_FETCHING
		ahead := s.state.GetHave() - best.state.GetHave()
		if (fetching || s.state.GetHave() > c.have) && (best.peer == nil || ahead > 0 || (ahead == 0 && fetching)) {
			best = s
		}
		switch claims := s.state.GetRole() == messages.PeerState_ROLE_CLAIMING; {
		case claims && c.outrankedBy(s.name):
			superior = s
		case claims:
			rival = s
		case s.notTold && c.patient:
			untold = s
		}
	}
	switch {
	case best.peer != nil:
		return follow, best
	case superior.peer != nil:
		return standBack, superior
	case untold.peer != nil:
		return standBack, untold
	case rival.peer != nil || (!c.claiming && len(seen) > 0):
		return claim, rival
	}
	return fetch, best
}

// yields reports whether a node that fetches should stop, as when a split site has healed.
func (c contest) yields(seen []sighting) bool {
	return slices.ContainsFunc(seen, func(s sighting) bool {
		lead := s.state.GetHave() - c.have
		return lead > leadBytes || (s.state.GetRole() == messages.PeerState_ROLE_FETCHING && lead >= -leadBytes && c.outrankedBy(s.name))
	})
}

// outrankedBy differs from blob to blob, which spreads a site's bytes over its nodes' allowances.
func (c contest) outrankedBy(name string) bool {
	theirs, ours := sha256.Sum256([]byte(c.blob+name)), sha256.Sum256([]byte(c.blob+c.self))
	return slices.Compare(theirs[:], ours[:]) < 0
}
