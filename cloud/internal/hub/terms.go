package hub

import (
	"context"
	"encoding/base64"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/fleet"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// maxTermsBytes is the part of a frame that is kept for the policy and the site.
const maxTermsBytes = 512 << 10

// siteHold, times a site's nodes, is how long its news waits for more, since each node must hear it.
const siteHold = 15 * time.Millisecond

// termsOf gives a set with the node's policy and site, and no tasks.
func (h *Hub) termsOf(node fleet.Node) *messages.TaskSet {
	terms := &messages.TaskSet{Policy: node.Policy.Message()}
	nodes := h.fleet.Site(node.Site)
	// A peer's limit counts too, since it must know who else uses the link.
	limited := slices.ContainsFunc(nodes, func(n fleet.Node) bool { return n.Policy.Message().GetBytesPerSecond() > 0 })
	self := slices.IndexFunc(nodes, func(n fleet.Node) bool { return n.Name == node.Name })
	if self < 0 || len(nodes) == 1 {
		return terms
	}

	nodes = slices.Delete(nodes, self, self+1)
	var peers []jobs.Assignee
	for _, peer := range nodes {
		peers = append(peers, jobs.Assignee{Name: peer.Name, UID: peer.UID})
	}
	shares, busy := h.roster.shares(jobs.Assignee{Name: node.Name, UID: node.UID}, peers)
	if len(shares) == 0 && (!busy || !limited) {
		return terms
	}
	site := &messages.Site{}
	for _, peer := range nodes {
		key, _ := base64.StdEncoding.DecodeString(peer.PublicKey) // A key that is none matches no caller.
		site.Peers = append(site.Peers, &messages.Peer{
			Name: peer.Name, PublicKey: key, Addresses: peer.PeerAddresses, Connected: limited && busy && peer.Away != reason.NodeOffline,
		})
	}
	terms.Site = site
	room := maxTermsBytes - proto.Size(terms)
	for _, image := range slices.Sorted(maps.Keys(shares)) {
		const framingBytes = 8
		share := &messages.Share{Image: image, Peers: shares[image]}
		if room -= proto.Size(share) + framingBytes; room > 0 {
			site.Shares = append(site.Shares, share)
		}
	}
	return terms
}

func (h *Hub) nodeChanged(change fleet.Change) {
	before, after := change.Before, change.After
	if s := h.sessions.get(after.Name); s != nil && (before.UID != after.UID || before.Policy != after.Policy || before.Site != after.Site) {
		s.wake()
		h.presenceLoop.Add(client.ObjectKey{Name: after.Name})
	}
	h.wakeSite(after.Site)
	if before.Site != after.Site {
		h.wakeSite(before.Site)
	}
}

func (h *Hub) wakeSites(nodes []jobs.Assignee) {
	sites := map[string]bool{}
	for _, node := range nodes {
		sites[h.fleet.Node(node.Name).Site] = true
	}
	for site := range sites {
		h.wakeSite(site)
	}
}

func (h *Hub) wakeSite(site string) {
	if site != "" {
		h.siteLoop.AddAfter(client.ObjectKey{Name: site}, time.Duration(len(h.fleet.Site(site)))*siteHold)
	}
}

func (h *Hub) tellSite(_ context.Context, site client.ObjectKey) (time.Duration, error) {
	for _, node := range h.fleet.Site(site.Name) {
		if s := h.sessions.get(node.Name); s != nil {
			s.wake()
		}
	}
	return 0, nil
}
