package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// planFinished leaves the verdict as it is, and keeps the counts and conditions true. Late nodes still take their turn.
func planFinished(in Input, current []api.ImageDeliverySlice) Outcome {
	d := in.Delivery
	before := States(d, current)
	// Slices that are lost or behind must not pass for the whole result.
	if len(before) < int(d.Status.Desired) || (d.Status.Desired == 0 && !mayBeCurrent(d)) {
		status := *d.Status.DeepCopy()
		if status.Release != nil {
			status.Release.Current = mayBeCurrent(d)
		}
		status.ObservedGeneration = d.Generation
		for i := range status.Conditions {
			status.Conditions[i].ObservedGeneration = d.Generation
		}
		return Outcome{Status: status}
	}
	a, planned := newAdmission(in), slices.Clone(current)
	for i := range planned {
		planned[i].Spec.Nodes = slices.Clone(planned[i].Spec.Nodes)
		a.takeLateNodes(&planned[i])
	}
	var names []string
	newcomers := maps.Clone(a.follows)
	for _, node := range before {
		names = append(names, node.Name)
		delete(newcomers, node.Name)
	}
	if d.Spec.Selection != api.SelectOnce {
		names = append(names, slices.Sorted(maps.Keys(newcomers))...)
	}
	if len(names) > len(before) || slices.ContainsFunc(States(d, planned), func(node NodeState) bool { return !node.Phase.Ended() }) {
		planned = split(in, planned, names)
		a.decide(planned)
	}
	noteHolds(in, planned)
	noteRules(in, planned)
	out := changes(current, planned)
	states := States(d, planned)
	status, notReady := afterVerdict(d, states)
	status.Images = withLateNames(status.Images, planned, states)
	out.Status, out.Wake = completeStatus(in, status, notReady), a.wake
	return out
}

// CatchesUp reports whether a node that is too late for a delivery's verdict still gets its task.
// The jobs of KubeEdge and OpenKruise, which own their deliveries, end for good.
func CatchesUp(d *api.ImageDelivery) bool {
	return (d.Spec.Pulls() || d.Spec.Retire) && !Cancelled(d) && metav1.GetControllerOf(d) == nil
}

// AwaitsNodes reports whether a finished delivery may get work when a node connects or is relabelled.
func AwaitsNodes(d *api.ImageDelivery) bool {
	s := &d.Status
	away := len(s.Failures) == maxFailures || slices.ContainsFunc(s.Failures, func(f api.Failure) bool {
		return slices.Contains([]string{reason.NodeOffline, reason.RuntimeUnavailable, reason.EdgecoreTooOld}, f.Reason)
	})
	return CatchesUp(d) && (IsCurrent(d) || away || s.Active+s.Waiting > 0)
}

// AffectsFinished reports whether a node's change may bear on any finished delivery. One that has joined
// may have taken a name there, and other rules or another edgecore may change whether its success still counts.
func AffectsFinished(before, after Node) bool {
	sameRules := before.PinnedKey == after.PinnedKey && slices.Equal(before.SignedImages, after.SignedImages)
	return after.UID != "" && (after.UID != before.UID || after.Protocol != before.Protocol || !sameRules)
}

// takeBack queues a member that has stayed away, once its node can work.
func (a *admission) takeBack(m *api.Member) {
	m.Awaited = m.Awaited && m.Admission == api.Abandoned
	if node, joined := a.in.Nodes[m.Name]; joined && m.Awaited && a.awayReason(node) == "" && CatchesUp(a.in.Delivery) && !a.pastDeadline() {
		m.Admission, m.Reason, m.UID, m.Awaited = api.Queued, "", node.UID, false
	}
}

// takeLateNodes queues the members that are to work after the verdict. A result belongs to the device that has
// earned it, so one that another has replaced counts as failed, unless the delivery is a current release.
func (a *admission) takeLateNodes(slice *api.ImageDeliverySlice) {
	reports := reportsOf(slice)
	for i := range slice.Spec.Nodes {
		m := &slice.Spec.Nodes[i]
		a.takeBack(m)
		switch node, joined := a.in.Nodes[m.Name]; {
		case !joined || (node.UID == m.UID && m.Reason != reason.NodeReplaced):
		case a.follows[m.Name]:
			*m = api.Member{Name: m.Name, UID: node.UID, Admission: api.Queued, Round: m.Round}
		case stateOf(*m, reports[keyOf(&slice.Spec, m)], &slice.Spec).Phase == api.PhaseSucceeded:
			*m = api.Member{Name: m.Name, UID: node.UID, Admission: api.Abandoned, Round: m.Round, Reason: reason.NodeReplaced}
		}
	}
}

// afterVerdict gives the status as it is now, and the reason for a Ready that has turned false since the verdict.
func afterVerdict(d *api.ImageDelivery, states []NodeState) (s api.ImageDeliveryStatus, notReady string) {
	verdict := d.Status.DeepCopy()
	now := aggregate(states, &d.Spec)
	s = now
	s.Phase, s.Reason, s.Images, s.CompletionTime = verdict.Phase, verdict.Reason, verdict.Images, verdict.CompletionTime

	var replaced []string
	for _, node := range states {
		if node.Reason == reason.NodeReplaced {
			replaced = append(replaced, node.Name)
		}
	}
	if verdict.Phase == api.PhaseSucceeded && now.Phase == api.PhaseFailed {
		s.Message = describeSuccess(now, &d.Spec.Work) + describeMissing(states)
		if len(replaced) == 0 {
			s.Message += "; since the job ended, " + now.Message
		}
	}
	switch counts := func(s *api.ImageDeliveryStatus) string {
		return fmt.Sprint(s.Desired, s.Succeeded, s.Failed, s.Skipped, s.Ready)
	}; {
	case len(replaced) > 0:
		slices.Sort(replaced)
		const note = "; replaced by another device since: "
		if verdict.Phase == api.PhaseFailed {
			s.Message, _, _ = strings.Cut(verdict.Message, note)
		}
		s.Message += note + text.Some(replaced, maxNamesShown) + "; dray retry delivers to the rest"
		if now.Phase == api.PhaseFailed {
			s.Reason = cmp.Or(s.Reason, reason.NodeReplaced)
		}
		return s, cmp.Or(s.Reason, reason.NodeReplaced)
	case now.Ready < now.Succeeded:
		return s, tooOld(states)
	case !now.Phase.Ended():
		return s, cmp.Or(now.Reason, string(now.Phase))
	case counts(&now) == counts(verdict):
		s.Message = verdict.Message
	}
	if s.Reason == reason.NodeReplaced {
		s.Reason = ""
	}
	return s, now.Reason
}
