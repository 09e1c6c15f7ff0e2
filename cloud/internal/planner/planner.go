// Package planner turns each ImageDelivery into slices, admits its nodes and
// writes its status. The rules are in pkg/jobs; this is their I/O.
package planner

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/fleet"
	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/cloud/internal/metrics"
	"drayage.dev/drayage/cloud/internal/pullsecret"
	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

const (
	workers = 4
	// cacheWait is how soon to look again at a cache that is behind.
	cacheWait = 200 * time.Millisecond
)

// Planner plans deliveries. The leader runs it.
type Planner struct {
	Cluster *kube.Cluster
	Fleet   *fleet.Fleet
	// Resolve is nil if the depot is off.
	Resolve Resolver
	// OfflineTimeout and SlotGrace are as in jobs.Input.
	OfflineTimeout, SlotGrace time.Duration
	Metrics                   *metrics.Metrics
	Log                       *slog.Logger
}

// planning is what a Planner learns while it leads.
type planning struct {
	config *Planner
	since  time.Time
	slices *sliceWriter
	queue  *deliveryQueue
}

// Run plans until ctx is done.
func (p *Planner) Run(ctx context.Context) error {
	t := &planning{config: p, since: time.Now(), slices: newSliceWriter(p.Cluster, p.Metrics), queue: newDeliveryQueue()}
	policies := kube.NewLoop()
	defer policies.Stop()
	defer t.queue.loop.Stop()
	err := errors.Join(
		kube.Retry(ctx, p.Log, func() error { return t.slices.inherit(ctx) }),
		p.Fleet.Subscribe(ctx, func(change fleet.Change) {
			t.queue.fleetChanged(change.Size, jobs.AffectsFinished(change.Before.Node, change.After.Node))
			policies.AddAfter(client.ObjectKey{}, time.Second+time.Duration(change.Size)*fleetDelay)
		}),
		kube.Watch(ctx, p.Cluster, &api.NodePolicy{}, func(_, _ *api.NodePolicy) { policies.Add(client.ObjectKey{}) }),
		kube.Watch(ctx, p.Cluster, &api.ImageDelivery{}, func(before, after *api.ImageDelivery) {
			t.queue.deliveryChanged(client.ObjectKeyFromObject(cmp.Or(after, before)), after)
			if before != nil && before.Spec.Series != "" && (after == nil || after.Generation != before.Generation || after.Status.Succeeded != before.Status.Succeeded) {
				t.queue.seriesChanged(before.Namespace, before.Spec.Series)
			}
		}),
		kube.Watch(ctx, p.Cluster, &api.ImageDeliverySlice{}, func(before, after *api.ImageDeliverySlice) {
			slice := cmp.Or(after, before)
			t.queue.add(client.ObjectKey{Namespace: slice.Namespace, Name: slice.Spec.Delivery})
			if after != nil && after.Spec.Work.Series != "" && (before == nil || before.Generation != after.Generation) {
				t.queue.seriesChanged(after.Namespace, after.Spec.Work.Series)
			}
		}))
	if err != nil {
		return err
	}
	var counting sync.WaitGroup
	defer counting.Wait()
	counting.Go(func() { policies.Run(ctx, p.Log, 1, t.countPolicies) })
	t.queue.loop.Run(ctx, p.Log, workers, t.reconcile)
	return nil
}

func (p *planning) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	d := &api.ImageDelivery{}
	if err := p.config.Cluster.Cache.Get(ctx, key, d); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	if d.DeletionTimestamp != nil {
		d = &api.ImageDelivery{}
	}
	slices, err := p.ownSlices(ctx, key, d)
	if err != nil {
		return 0, err
	}
	in := jobs.Input{
		Delivery: d, Slices: slices, Now: time.Now(), WatchingSince: p.since,
		OfflineTimeout: p.config.OfflineTimeout, SlotGrace: p.config.SlotGrace,
	}
	if d.UID == "" {
		p.slices.forget(key)
		return 0, nil
	}
	if current, err := p.slices.checkCache(ctx, d, slices); !current {
		return cacheWait, err
	}
	if in.Series, err = p.otherReleases(ctx, d); err != nil {
		return 0, err
	}
	if jobs.Finished(d) {
		return p.reconcileFinished(ctx, in)
	}
	out, ready, err := p.decide(ctx, in)
	if !ready {
		return cacheWait, err
	}
	if p.queue.requeueIfLarge(key, kube.Pulls(d, out.Status)) {
		return 0, nil
	}
	if current, err := p.mayChangeMembers(ctx, in, out); !current {
		return cacheWait, err
	}
	if err := p.slices.write(ctx, d, out); err != nil {
		return 0, err
	}
	return kube.Until(out.Wake), p.writeStatus(ctx, d, out.Status)
}

// ownSlices returns the slices of d, and deletes those left by an earlier
// delivery of its name: the cluster may have no garbage collector.
func (p *planning) ownSlices(ctx context.Context, key client.ObjectKey, d *api.ImageDelivery) ([]api.ImageDeliverySlice, error) {
	all, err := p.config.Cluster.SlicesOf(ctx, key)
	if err != nil {
		return nil, err
	}
	var own []api.ImageDeliverySlice
	for _, slice := range all {
		owner := ownerOf(&slice)
		if d.UID != "" && owner == d.UID {
			own = append(own, slice)
			continue
		}
		gone, err := p.config.Cluster.Gone(ctx, key, owner, &api.ImageDelivery{})
		if gone {
			err = p.config.Cluster.Delete(ctx, &slice)
		}
		if err != nil {
			return nil, err
		}
	}
	return own, nil
}

// decide plans the delivery. It is not ready while a failure might be only an
// object that has not arrived yet.
func (p *planning) decide(ctx context.Context, in jobs.Input) (out jobs.Outcome, ready bool, err error) {
	d := in.Delivery
	if err := jobs.Validate(d, p.config.Cluster.Namespace); err != nil {
		return jobs.Refuse(in, reason.InvalidSpec, err.Error()), true, nil
	}
	// A retry is no start: refusing it would lose the results so far.
	starting := !jobs.Started(d) || (d.Status.Phase.Ended() && d.Status.Desired == 0)
	if starting {
		missed := &p.slices.stateOf(d).secretMissed
		switch unusable, err := p.checkSecrets(ctx, d); {
		case err != nil:
			return out, false, err
		case unusable != nil:
			*missed = cmp.Or(*missed, in.Now)
			return jobs.Refuse(in, reason.InvalidSecret, unusable.Error()+", then run dray retry"), in.Now.Sub(*missed) > pullsecret.Grace, nil
		}
		*missed = time.Time{}
	}

	in.Nodes = p.config.Fleet.Nodes()
	in.PodNodes, ready, err = p.followPods(ctx, d)
	if !ready {
		return out, false, err
	}
	nextLookup, ready := p.lookUp(ctx, &in)
	if !ready {
		return out, false, nil
	}
	out = jobs.Plan(in)
	out.Wake = sooner(out.Wake, nextLookup)
	if !starting || d.Spec.Keep || (out.Status.Desired > 0 && out.Status.Failed == 0) {
		return out, true, nil
	}
	// A node or a Pod that came a moment ago must not be reported missing.
	var nodesErr, podsErr error
	in.Nodes, nodesErr = p.config.Fleet.Live(ctx)
	in.PodNodes, podsErr = p.livePodNodes(ctx, d)
	if err := errors.Join(nodesErr, podsErr); err != nil {
		return out, false, err
	}
	live := jobs.Plan(in).Status
	return out, live.Desired == out.Status.Desired && live.Failed == out.Status.Failed, nil
}

func (p *planning) writeStatus(ctx context.Context, d *api.ImageDelivery, status api.ImageDeliveryStatus) error {
	before := d.Status
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	d.Status = status
	if err := p.config.Metrics.Time(metrics.Status, func() error { return p.config.Cluster.Live.Status().Update(ctx, d) }); err != nil {
		return client.IgnoreNotFound(err)
	}
	// A question from dray ready is no work, and its no is no failure.
	if d.Spec.Pulls() {
		p.config.Metrics.Advanced(before, status)
		p.announce(d, before)
	}
	return nil
}
