package peer

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"drayage.dev/drayage/pkg/messages"
)

// fakeNode surveys one peer at a time, so that others may move in between.
type fakeNode struct {
	contest
	role messages.PeerState_Role
	seen []sighting
}

func (n *fakeNode) step(all []*fakeNode) {
	if n.role == messages.PeerState_ROLE_FETCHING {
		return
	}
	for _, other := range all[len(n.seen):] {
		if other == n {
			n.seen = append(n.seen, sighting{peer: &peer{}})
			continue
		}
		n.seen = append(n.seen, sighting{peer: &peer{name: other.self}, state: &messages.PeerState{Role: other.role}})
		return
	}
	next, _ := n.decide(n.seen)
	n.seen, n.claiming = nil, next == claim
	n.role = map[move]messages.PeerState_Role{claim: messages.PeerState_ROLE_CLAIMING, fetch: messages.PeerState_ROLE_FETCHING}[next]
}

func TestExactlyOneNodeFetchesWhateverTheOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []*fakeNode
		blob := rapid.String().Draw(t, "blob")
		for i := range rapid.IntRange(2, 5).Draw(t, "nodes") {
			all = append(all, &fakeNode{contest: contest{self: fmt.Sprint(i), blob: blob}})
		}
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(all)-1), 20, 200).Draw(t, "order") {
			all[i].step(all)
		}
		for i := range 200 {
			all[i%len(all)].step(all)
		}
		fetching := 0
		for _, n := range all {
			if n.role == messages.PeerState_ROLE_FETCHING {
				fetching++
			}
		}
		if fetching != 1 {
			t.Fatalf("%d nodes fetch", fetching)
		}
	})
}

func TestOfTwoThatFetchAfterASplitExactlyOneYields(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bytes := rapid.Int64Range(0, 3*leadBytes)
		a, b := contest{self: "a", have: bytes.Draw(t, "a")}, contest{self: "b", have: bytes.Draw(t, "b")}
		view := func(c contest) []sighting {
			return []sighting{{peer: &peer{name: c.self}, state: &messages.PeerState{Role: messages.PeerState_ROLE_FETCHING, Have: c.have}}}
		}
		if a.yields(view(b)) == b.yields(view(a)) {
			t.Fatalf("both yield: %t", a.yields(view(b)))
		}
	})
}

func TestSharesOfASplitSiteAddUpToNoMoreThanTheRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts, nodes, sum := rapid.SliceOfN(rapid.IntRange(1, 6), 1, 4).Draw(t, "parts"), 0, 0.0
		for _, size := range parts {
			nodes += size
		}
		for _, size := range parts {
			downloading := rapid.IntRange(1, size).Draw(t, "downloading")
			sum += float64(downloading) * shareOf(downloading-1, nodes-size)
		}
		if sum > 1.000001 || (len(parts) == 1 && sum < 0.999999) {
			t.Fatalf("the shares add up to %f", sum)
		}
	})
}
