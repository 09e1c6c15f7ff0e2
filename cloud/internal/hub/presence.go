package hub

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/cloud/internal/presence"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// recordPresence makes an EdgeNode and this hub's connection to it agree. It
// never clears a connection that another hub has recorded.
func (h *Hub) recordPresence(ctx context.Context, key client.ObjectKey) (again time.Duration, _ error) {
	s := h.sessions.get(key.Name)
	node := &api.EdgeNode{}
	if err := h.Cluster.Cache.Get(ctx, key, node); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	before := node.Status.DeepCopy()
	mine := before.Connection.Hub == h.lease.Holder

	switch {
	case s == nil && mine && presence.Connected(node):
		presence.SetDisconnected(&node.Status)
	case s == nil:
	case node.UID != s.node.UID:
		gone, err := h.Cluster.Gone(ctx, key, s.node.UID, node)
		if gone {
			s.end(errRemoved)
		}
		return 0, err
	case s.sequence != 0 && !mine && before.Connection.Sequence > s.sequence:
		s.end(errReplaced)
	default:
		connection := api.Connection{Hub: h.lease.Holder, Sequence: s.sequence, Address: s.address, Run: s.run.name}
		if s.sequence == 0 {
			connection.Sequence = before.Connection.Sequence + 1
			if s.run.displaced(node) {
				presence.NoteTakeover(&node.Status, s.address, time.Now())
			}
		}
		presence.SetConnected(&node.Status, connection, s.latestInfo())
		presence.SetPolicy(&node.Status, h.fleet.Node(key.Name).Policy, s.latestInfo())
		again = kube.Until(presence.ExpireTakeovers(&node.Status, time.Now()))
	}

	if equality.Semantic.DeepEqual(before, &node.Status) {
		return again, nil
	}
	if err := h.Cluster.Live.Status().Update(ctx, node); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	if s != nil {
		s.sequence = node.Status.Connection.Sequence
	}
	return again, nil
}

// leave marks this hub's nodes offline for as long as a shutdown may take.
// The leader, now or later, sees to the rest, since the Lease is gone.
func (h *Hub) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()
	var nodes api.EdgeNodeList
	err := errors.Join(h.lease.Release(ctx), h.Cluster.Cache.List(ctx, &nodes))
	var writes errgroup.Group
	writes.SetLimit(presenceWriters)
	for i := range nodes.Items {
		if node := &nodes.Items[i]; node.Status.Connection.Hub == h.lease.Holder && presence.Connected(node) {
			presence.SetDisconnected(&node.Status)
			writes.Go(func() error { return h.Cluster.Live.Status().Update(ctx, node) })
		}
	}
	if err := errors.Join(err, writes.Wait()); err != nil {
		h.Log.Info("some nodes are left for the leader to mark offline", "cause", err)
	}
}
