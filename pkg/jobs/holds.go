package jobs

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

// A node keeps a task after it has ended, for as long as the delivery stands. It holds each image until
// its first use, and reports when one goes. The report's phases stay as the record of the run.

// holdFor is how long a member's node holds an image that no container has used.
func holdFor(m *api.Member, spec *api.ImageDeliverySliceSpec) time.Duration {
	switch {
	case m.Superseded || spec.Work.Keep || spec.Work.Upgrade || !spec.Work.Pulls():
		return 0
	case spec.HoldFor != nil:
		return spec.HoldFor.Duration
	}
	return messages.DefaultHold
}

// stageOf also reports whether the node has any more use for the task.
func stageOf(m *api.Member, report *api.NodeReport, spec *api.ImageDeliverySliceSpec) (_ messages.Task_Stage, wanted bool) {
	if spec.Work.Keep || !ended(report, spec) {
		return messages.Task_STAGE_OPEN, true
	}
	lostHeld := func(i api.ImageReport) bool { return i.Missing && i.HeldSince != nil }
	// An image that has come before a rule, or before its latest key, needs its signatures whether or not it is held.
	if (m.Unchecked && lacksSignatures(report)) || (holdFor(m, spec) > 0 && slices.ContainsFunc(report.Images, lostHeld)) {
		return messages.Task_STAGE_REPAIRING, true
	}
	delivered := slices.ContainsFunc(report.Images, func(i api.ImageReport) bool { return i.Phase == api.PhaseSucceeded })
	return messages.Task_STAGE_ENDED, delivered && Delivers(&spec.Work)
}

func lacksSignatures(report *api.NodeReport) bool {
	return slices.ContainsFunc(report.Images, func(i api.ImageReport) bool { return i.Missing && i.Reason == reason.SignatureUnchecked })
}

// noteRules tells the slices what today's rules on signatures mean for the members that have ended.
func noteRules(in Input, planned []api.ImageDeliverySlice) {
	cancelled := Cancelled(in.Delivery)
	for i := range planned {
		spec, reports := &planned[i].Spec, reportsOf(&planned[i])
		for j := range spec.Nodes {
			m := &spec.Nodes[j]
			node, report := in.Nodes[m.Name], reports[keyOf(spec, m)]
			done := m.Admission != api.Abandoned && ended(report, spec)
			watched := done && Delivers(&spec.Work) && node.UID == m.UID
			// The report alone would let a stolen node ask for the credentials of any task that it has had.
			m.Unchecked = watched && !cancelled && lacksSignatures(report) && (node.PinnedKey || node.hasRuleFor(&spec.Work) || node.hasRuleForFullName(report))
			switch {
			case watched && node.TooOldFor(&spec.Work):
				m.Reason = reason.EdgecoreTooOld
			case done && m.Reason == reason.EdgecoreTooOld:
				m.Reason = ""
			}
		}
	}
}

// afterEnd gives a report that has ended, with what a newer one says of the images now.
func afterEnd(record, newer *api.NodeReport, spec *api.ImageDeliverySliceSpec) *api.NodeReport {
	out := *newer
	out.Images = slices.Clone(record.Images)
	for i, now := range newer.Images {
		was, succeeded := &out.Images[i], effectiveReport(newer, i, spec).Phase == api.PhaseSucceeded
		switch {
		case was.Phase != api.PhaseSucceeded && (succeeded || now.Phase == api.PhaseFailed), succeeded && was.Digest != now.Digest:
			*was = now
		case was.Phase == api.PhaseSucceeded:
			missing := now.Missing || !succeeded
			if missing || was.Missing {
				was.Reason, was.Message, was.NextStep = now.Reason, now.Message, now.NextStep
			}
			if missing && was.Reason == "" {
				was.Reason, was.Message = reason.ImageMissing, "it has left the node, which is fetching it again"
			}
			was.Missing, was.Pinned, was.HeldSince = missing, now.Pinned && !missing, now.HeldSince
		}
	}
	return &out
}

// noteHolds tells the slices which holds have ended. The members are the planner's own copies.
func noteHolds(in Input, planned []api.ImageDeliverySlice) {
	d := in.Delivery
	var superseded map[string]bool
	if slices.ContainsFunc(planned, func(s api.ImageDeliverySlice) bool {
		return slices.ContainsFunc(s.Spec.Nodes, func(m api.Member) bool { return !m.Superseded && (m.Admission != api.Abandoned || m.Awaited) })
	}) {
		superseded = withNewerRelease(in)
	}
	for i := range planned {
		spec := &planned[i].Spec
		spec.HoldFor, spec.Release = d.Spec.HoldFor, releaseKeyAt(d, in.Now)
		if Cancelled(d) {
			spec.HoldFor = &metav1.Duration{}
		}
		for j := range spec.Nodes {
			spec.Nodes[j].Superseded = spec.Nodes[j].Superseded || superseded[spec.Nodes[j].Name]
		}
	}
}
