package presence

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/wake"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

const (
	sweepInterval = 3 * time.Second
	sweepWriters  = 8
)

// Sweeper marks offline the nodes of hubs that are gone. The leader runs it.
type Sweeper struct {
	Cluster *kube.Cluster
	Log     *slog.Logger
}

// sightings holds when each version of a Lease was first seen. Replicas'
// clocks may disagree, so a Lease lapses by not changing, whatever date it bears.
type sightings map[string]time.Time

// Run sweeps until ctx is done.
func (s *Sweeper) Run(ctx context.Context) error {
	if err := kube.Watch(ctx, s.Cluster, &api.EdgeNode{}, func(_, _ *api.EdgeNode) {}); err != nil {
		return err
	}
	var seen sightings
	for ok := true; ok; ok = wake.Sleep(ctx, sweepInterval) {
		var err error
		if seen, err = s.sweep(ctx, seen); err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot check which hubs are alive", "error", err)
		}
	}
	return nil
}

// sweep forgets its sightings when it cannot reach the API server, because
// the hubs could not renew then either.
func (s *Sweeper) sweep(ctx context.Context, before sightings) (sightings, error) {
	// Nodes first: a hub has its Lease before it takes a node.
	var nodes api.EdgeNodeList
	if err := s.Cluster.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	var leases coordinationv1.LeaseList
	if err := s.Cluster.Live.List(ctx, &leases, client.InNamespace(s.Cluster.Namespace), client.HasLabels{cluster.HubLeaseLabel}); err != nil {
		return nil, err
	}

	now, seen, alive := time.Now(), sightings{}, map[string]bool{}
	var writes errgroup.Group
	writes.SetLimit(sweepWriters)
	for _, lease := range leases.Items {
		since, ok := before[lease.ResourceVersion]
		if !ok {
			since = now
		}
		seen[lease.ResourceVersion] = since
		if now.Sub(since) < leaseDuration && lease.Spec.HolderIdentity != nil {
			alive[*lease.Spec.HolderIdentity] = true
			continue
		}
		writes.Go(func() error {
			return unlessOvertaken(s.Cluster.Live.Delete(ctx, &lease, client.Preconditions{ResourceVersion: &lease.ResourceVersion}))
		})
	}
	for i := range nodes.Items {
		if node := &nodes.Items[i]; Connected(node) && !alive[node.Status.Connection.Hub] {
			writes.Go(func() error {
				node := node.DeepCopy()
				setOffline(&node.Status, "HubLost", "the hub that had the link is gone; the node dials again by itself")
				return unlessOvertaken(s.Cluster.Live.Status().Update(ctx, node))
			})
		}
	}
	return seen, writes.Wait()
}

func unlessOvertaken(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
