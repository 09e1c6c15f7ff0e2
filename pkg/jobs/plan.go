package jobs

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

const maxStatusMessageBytes = 2048

// Input is all that Plan decides from. Plan changes none of it.
type Input struct {
	// Delivery has passed Validate.
	Delivery *api.ImageDelivery
	// Slices are the delivery's own, and include every earlier Plan's writes.
	Slices []api.ImageDeliverySlice
	// Nodes holds every joined node by name.
	Nodes map[string]Node
	// PodNodes is NodesOfPods for the Pods that the spec selects, if it does.
	PodNodes []string
	Now      time.Time
	// WatchingSince is the end of the cloud's last outage. A node is not
	// blamed for being away before then.
	WatchingSince time.Time
	// OfflineTimeout serves deliveries that set none.
	OfflineTimeout time.Duration
	// SlotGrace is how long an admitted node keeps its slot while away.
	SlotGrace time.Duration
	// Resolved holds the digests that the depot has last had for this task's Lookups.
	Resolved map[api.ImageName]string
	// Denied are those of its Lookups for which a registry has no image, or refuses the depot.
	Denied map[api.ImageName]bool
	// Resolving are the unlisted full names whose nodes are to wait a moment more for the depot's answer.
	Resolving map[api.ImageName]bool
	// Series has the other deliveries of its series. Those that do not supersede it need no slices.
	Series []Release
}

// Outcome is what to write: first Delete, which may free a name for Create,
// then the other slices, then the status.
type Outcome struct {
	Create, Update, Delete []api.ImageDeliverySlice
	Status                 api.ImageDeliveryStatus
	// Wake is when to plan again if nothing else changes; zero for never.
	Wake time.Time
}

// Plan takes a delivery one step on.
func Plan(in Input) Outcome {
	d := in.Delivery

	// A new task gets new slices, so that no result outlives an edit that is taken back.
	var current, outdated []api.ImageDeliverySlice
	task := TaskID(d)
	for _, slice := range in.Slices {
		if slice.Spec.Task == task {
			current = append(current, slice)
		} else {
			outdated = append(outdated, slice)
		}
	}
	if Finished(d) {
		return planFinished(in, current)
	}
	selected, barred := members(in)
	planned := split(in, current, selected)
	a := newAdmission(in)
	a.decide(planned)
	noteHolds(in, planned)
	noteRules(in, planned)

	out := changes(current, planned)
	out.Delete, out.Wake = append(out.Delete, outdated...), a.wake
	states := States(d, planned)
	status := aggregate(states, &d.Spec)
	if barred > 0 {
		status.Message += fmt.Sprintf("; left out, as a NodePolicy does not allow the namespace %s: %s", d.Namespace, text.Count(barred, "node"))
	}
	status.Images = resolvedImages(planned, states)
	if (d.Spec.Keep && !Cancelled(d)) || len(out.Create)+len(out.Update) > 0 {
		// A kept delivery has no verdict, and whoever sees a verdict must find the slices that explain it.
		status.Phase = api.PhaseRunning
	}
	out.Status = completeStatus(in, status, tooOld(states))
	notePins(&out.Status, d, states, in.Now)
	return out
}

// currentSlices leaves out those of earlier tasks.
func currentSlices(in Input) []api.ImageDeliverySlice {
	task := TaskID(in.Delivery)
	return slices.DeleteFunc(slices.Clone(in.Slices), func(s api.ImageDeliverySlice) bool { return s.Spec.Task != task })
}

// Refuse ends a delivery that cannot run, and withdraws its tasks.
func Refuse(in Input, why, message string) Outcome {
	status := api.ImageDeliveryStatus{Phase: api.PhaseFailed, Reason: why, Message: message}
	return Outcome{Delete: in.Slices, Status: completeStatus(in, status, "")}
}

// members passes over the nodes that a policy bars, unless they were asked for by name or are being checked.
func members(in Input) (names []string, barred int) {
	d := in.Delivery
	names = fixedMembers(in)
	had := make(map[string]bool, len(names))
	for _, name := range names {
		had[name] = true
	}
	for _, name := range selectNodes(&d.Spec, in.Nodes, in.PodNodes) {
		switch {
		case had[name]:
		case len(d.Spec.NodeNames) == 0 && d.Spec.Pulls() && !in.Nodes[name].Allows(d.Namespace):
			barred++
		case len(had) == 0:
			names = append(names, name)
		}
	}
	return names, barred
}

// fixedMembers gives the nodes of a delivery that follows its selector no longer, and otherwise none.
func fixedMembers(in Input) (names []string) {
	d := in.Delivery
	if !Started(d) || (d.Spec.Selection != api.SelectOnce && (d.Spec.RetryFailed == 0 || d.Spec.Keep)) {
		return nil
	}
	// A retry is for the nodes that failed, not for those that match by now. Its
	// count outlives an edit of the work, and only the rounds say that this task had one.
	retried, open := d.Status.RetryFailed != d.Spec.RetryFailed, false
	for _, node := range States(d, in.Slices) {
		names, retried, open = append(names, node.Name), retried || node.round > 0, open || !node.Phase.Ended()
	}
	// If a slice has been lost, those left must not pass for the whole fleet.
	if len(names) < int(d.Status.Desired) || (d.Spec.Selection != api.SelectOnce && open && !retried) {
		return nil
	}
	return names
}

func changes(existing, planned []api.ImageDeliverySlice) Outcome {
	before := make(map[string]api.ImageDeliverySliceSpec, len(existing))
	for _, slice := range existing {
		before[slice.Name] = slice.Spec
	}
	var out Outcome
	for _, slice := range planned {
		spec, exists := before[slice.Name]
		switch {
		case len(slice.Spec.Nodes) == 0:
			out.Delete = append(out.Delete, slice)
		case !exists:
			out.Create = append(out.Create, slice)
		case !sameDecisions(&spec, &slice.Spec):
			out.Update = append(out.Update, slice)
		}
	}
	return out
}

func sameDecisions(a, b *api.ImageDeliverySliceSpec) bool {
	return a.RetryFailed == b.RetryFailed && a.Release == b.Release && reflect.DeepEqual(a.HoldFor, b.HoldFor) &&
		slices.Equal(a.Digests, b.Digests) && slices.Equal(a.Resolutions, b.Resolutions) && slices.Equal(a.FullNames, b.FullNames) && slices.Equal(a.Nodes, b.Nodes)
}

func startOf(d *api.ImageDelivery, now time.Time) *metav1.Time {
	if Started(d) && d.Status.StartTime != nil && (Finished(d) || !d.Status.Phase.Ended()) {
		return d.Status.StartTime.DeepCopy()
	}
	return new(metav1.NewTime(now).Rfc3339Copy())
}

// completeStatus adds to a status what ties it to the delivery and to time.
// notReady, if set, says better than the status why some nodes lack the images.
func completeStatus(in Input, s api.ImageDeliveryStatus, notReady string) api.ImageDeliveryStatus {
	d, now := in.Delivery, in.Now
	at := metav1.NewTime(now).Rfc3339Copy()
	s.Run, s.ObservedGeneration, s.StartTime = RunID(d), d.Generation, startOf(d, now)
	s.RetryFailed, s.Release = d.Spec.RetryFailed, releaseStatus(in)
	s.Message = text.Clean(s.Message, maxStatusMessageBytes)
	if s.Phase.Ended() && s.CompletionTime == nil {
		s.CompletionTime = &at
	}

	if notReady == "" && s.Phase.Ended() && s.Ready < s.Succeeded {
		notReady = reason.ImageMissing
	}
	ready := metav1.Condition{
		Type:               api.ConditionReady,
		Status:             metav1.ConditionFalse,
		Reason:             cmp.Or(notReady, s.Reason, string(s.Phase)),
		Message:            s.Message,
		ObservedGeneration: d.Generation,
		LastTransitionTime: at,
	}
	if (s.Phase.Ended() || d.Spec.Keep) && s.Desired > 0 && s.Ready == s.Desired {
		ready.Status, ready.Reason = metav1.ConditionTrue, string(api.PhaseSucceeded)
	}
	s.Conditions = slices.Clone(d.Status.Conditions)
	meta.SetStatusCondition(&s.Conditions, ready)
	noteMinReady(&s, d, now)
	s.State = StateOf(s.Phase, d.Spec.Paused, d.Spec.Keep)
	return s
}

// StateOf is the one word for a delivery that kubectl, dray and the page all show.
func StateOf(phase api.Phase, paused, keep bool) string {
	switch {
	case phase == api.PhaseRunning && paused:
		return "Paused"
	case phase == api.PhaseRunning && keep:
		return "Keeping"
	}
	return string(phase)
}
