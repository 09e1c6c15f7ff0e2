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
	"drayage.dev/drayage/internal/reason"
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
	// OfflineTimeout and SlotGrace are as in jobs.Input.
	OfflineTimeout, SlotGrace time.Duration
	Metrics                   *metrics.Metrics
	Log                       *slog.Logger
}

// term is what a Planner learns while it leads.
type term struct {
	*Planner
	since  time.Time
	fleet  *fleet.Fleet
	ledger *ledger
	agenda *agenda
}

// Run plans until ctx is done.
func (p *Planner) Run(ctx context.Context) error {
	t := &term{
		Planner: p, since: time.Now(), fleet: fleet.New(p.Cluster), ledger: newLedger(p.Cluster, p.Metrics),
		agenda: &agenda{loop: kube.NewLoop(ctx), pulls: map[client.ObjectKey]int{}},
	}
	policies := kube.NewLoop(ctx)
	err := errors.Join(
		kube.Retry(ctx, p.Log, func() error { return t.ledger.inherit(ctx) }),
		t.fleet.Watch(ctx, func(change fleet.Change) {
			t.agenda.fleetChanged(change.Size)
			policies.AddAfter(client.ObjectKey{}, time.Second+time.Duration(change.Size)*fleetHold)
		}),
		kube.Watch(ctx, p.Cluster, &api.NodePolicy{}, func(_, _ *api.NodePolicy) { policies.Add(client.ObjectKey{}) }),
		kube.Watch(ctx, p.Cluster, &api.ImageDelivery{}, func(before, after *api.ImageDelivery) {
			t.agenda.deliveryChanged(client.ObjectKeyFromObject(cmp.Or(after, before)), after)
		}),
		kube.Watch(ctx, p.Cluster, &api.ImageDeliverySlice{}, func(before, after *api.ImageDeliverySlice) {
			slice := cmp.Or(after, before)
			t.agenda.sliceChanged(client.ObjectKey{Namespace: slice.Namespace, Name: slice.Spec.Delivery})
		}))
	if err != nil {
		return err
	}
	var counting sync.WaitGroup
	defer counting.Wait()
	counting.Go(func() { policies.Run(ctx, p.Log, 1, t.countPolicies) })
	t.agenda.loop.Run(ctx, p.Log, workers, t.reconcile)
	return nil
}

func (t *term) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	d := &api.ImageDelivery{}
	if err := t.Cluster.Cache.Get(ctx, key, d); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	if d.DeletionTimestamp != nil {
		d = &api.ImageDelivery{}
	}
	slices, err := t.ownSlices(ctx, key, d)
	if err != nil {
		return 0, err
	}
	in := jobs.Input{
		Delivery: d, Slices: slices, Now: time.Now(), WatchingSince: t.since,
		OfflineTimeout: t.OfflineTimeout, SlotGrace: t.SlotGrace,
	}
	if d.UID == "" || jobs.Finished(d) {
		t.ledger.forget(key)
		if d.UID == "" {
			return 0, nil
		}
		expiry := kube.Expiry(d.Status.CompletionTime, d.Spec.TTLSecondsAfterFinished)
		if kube.Due(expiry) {
			// A retry may have come since the cache was read.
			return 0, client.IgnoreNotFound(t.Cluster.Live.Delete(ctx, d, client.Preconditions{ResourceVersion: &d.ResourceVersion}))
		}
		return kube.Until(expiry), t.writeStatus(ctx, d, jobs.Plan(in).Status)
	}

	if current, err := t.ledger.current(ctx, d, slices); !current {
		return cacheWait, err
	}
	out, ready, err := t.decide(ctx, in)
	if !ready {
		return cacheWait, err
	}
	if t.agenda.putBack(key, kube.Pulls(d, out.Status)) {
		return 0, nil
	}
	if err := t.ledger.write(ctx, d, out); err != nil {
		return 0, err
	}
	return kube.Until(out.Wake), t.writeStatus(ctx, d, out.Status)
}

// ownSlices returns the slices of d, and deletes those left by an earlier
// delivery of its name: the cluster may have no garbage collector.
func (t *term) ownSlices(ctx context.Context, key client.ObjectKey, d *api.ImageDelivery) ([]api.ImageDeliverySlice, error) {
	all, err := t.Cluster.SlicesOf(ctx, key)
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
		gone, err := t.Cluster.Gone(ctx, key, owner, &api.ImageDelivery{})
		if gone {
			err = t.Cluster.Delete(ctx, &slice)
		}
		if err != nil {
			return nil, err
		}
	}
	return own, nil
}

// decide plans the delivery. It is not ready while a failure might be only an
// object that has not arrived yet.
func (t *term) decide(ctx context.Context, in jobs.Input) (out jobs.Outcome, ready bool, err error) {
	d := in.Delivery
	if err := jobs.Validate(d, t.Cluster.Namespace); err != nil {
		return jobs.Refuse(in, reason.InvalidSpec, err.Error()), true, nil
	}
	// A retry is no start: refusing it would lose the results so far.
	starting := !jobs.Started(d) || (d.Status.Phase.Ended() && d.Status.Desired == 0)
	if starting {
		missed := &t.ledger.page(d).secretMissed
		switch unusable, err := t.checkSecrets(ctx, d); {
		case err != nil:
			return out, false, err
		case unusable != nil:
			*missed = cmp.Or(*missed, in.Now)
			return jobs.Refuse(in, reason.InvalidSecret, unusable.Error()+", then run dray retry"), in.Now.Sub(*missed) > pullsecret.Grace, nil
		}
		*missed = time.Time{}
	}

	in.Nodes = t.fleet.Nodes()
	if in.PodNodes, err = t.podNodes(ctx, d); err != nil {
		return out, false, err
	}
	out = jobs.Plan(in)
	if again := in.Now.Add(podInterval); d.Spec.PodSelector != nil && (out.Wake.IsZero() || again.Before(out.Wake)) {
		out.Wake = again
	}
	if !starting || d.Spec.Keep || (out.Status.Desired > 0 && out.Status.Failed == 0) {
		return out, true, nil
	}
	// A node that joined a moment ago must not be reported missing.
	if in.Nodes, err = t.fleet.Live(ctx); err != nil {
		return out, false, err
	}
	live := jobs.Plan(in).Status
	return out, live.Desired == out.Status.Desired && live.Failed == out.Status.Failed, nil
}

func (t *term) writeStatus(ctx context.Context, d *api.ImageDelivery, status api.ImageDeliveryStatus) error {
	before := d.Status
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	d.Status = status
	if err := t.Metrics.Time(metrics.Status, func() error { return t.Cluster.Live.Status().Update(ctx, d) }); err != nil {
		return client.IgnoreNotFound(err)
	}
	// A question from dray ready is no work, and its no is no failure.
	if !d.Spec.CheckOnly {
		t.Metrics.Advanced(before, status)
		t.announce(d, before)
	}
	return nil
}
