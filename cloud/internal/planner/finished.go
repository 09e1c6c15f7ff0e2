package planner

import (
	"context"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// reconcileFinished deletes a delivery that has outlived its TTL, and keeps the others true to the fleet.
func (p *planning) reconcileFinished(ctx context.Context, in jobs.Input) (time.Duration, error) {
	d := in.Delivery
	p.slices.stateOf(d).closePods()
	in.Nodes = p.config.Fleet.Nodes()
	nextLookup, _ := p.lookUp(ctx, &in) // Only a late node waits for an answer.
	out := jobs.Plan(in)
	out.Wake = sooner(out.Wake, nextLookup)
	if expiry := kube.Expiry(d.Status.CompletionTime, d.Spec.TTLSecondsAfterFinished); !jobs.IsCurrent(&api.ImageDelivery{Status: out.Status}) {
		if kube.Due(expiry) {
			// A retry may have come since the cache was read.
			return 0, client.IgnoreNotFound(p.config.Cluster.Live.Delete(ctx, d, client.Preconditions{ResourceVersion: &d.ResourceVersion}))
		}
		out.Wake = sooner(out.Wake, expiry)
	}
	for _, slice := range out.Update {
		if current, err := p.replacementsAreCurrent(ctx, &slice, in.Nodes); !current {
			return cacheWait, err
		}
	}
	if err := p.slices.write(ctx, d, out); err != nil {
		return 0, err
	}
	return kube.Until(out.Wake), p.writeStatus(ctx, d, out.Status)
}

// sooner takes zero for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// mayChangeMembers asks the API server before a device is put into a delivery that could have ended. A cache
// that lacks the verdict would have the new device take the place of a result that the status still counts.
func (p *planning) mayChangeMembers(ctx context.Context, in jobs.Input, out jobs.Outcome) (bool, error) {
	d := in.Delivery
	changes := len(out.Create) > 0 || slices.ContainsFunc(out.Update, func(after api.ImageDeliverySlice) bool {
		before := in.Slices[slices.IndexFunc(in.Slices, func(s api.ImageDeliverySlice) bool { return s.Name == after.Name })]
		return !slices.EqualFunc(before.Spec.Nodes, after.Spec.Nodes, func(a, b api.Member) bool { return a.Name == b.Name && a.UID == b.UID })
	})
	if !changes || d.Spec.Keep || len(in.Slices) == 0 {
		return true, nil
	}
	live := &api.ImageDelivery{}
	if err := p.config.Cluster.Live.Get(ctx, client.ObjectKeyFromObject(d), live); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return !jobs.Finished(live), nil
}

// replacementsAreCurrent keeps a fleet that is behind from taking a result from the device that earned it.
func (p *planning) replacementsAreCurrent(ctx context.Context, slice *api.ImageDeliverySlice, nodes map[string]jobs.Node) (bool, error) {
	for _, m := range slice.Spec.Nodes {
		if m.Reason != reason.NodeReplaced {
			continue
		}
		var node api.EdgeNode
		if err := p.config.Cluster.Live.Get(ctx, client.ObjectKey{Name: m.Name}, &node); client.IgnoreNotFound(err) != nil {
			return false, err
		}
		if node.UID != nodes[m.Name].UID {
			return false, nil
		}
	}
	return true, nil
}
