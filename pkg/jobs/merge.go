package jobs

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

// Merge returns the status that the slice should have once it has taken in the
// incoming reports. Their order and repetition make no difference. Reports of
// strangers, of other tasks and of nodes that may not work are dropped.
func Merge(slice *api.ImageDeliverySlice, incoming []api.NodeReport) api.ImageDeliverySliceStatus {
	stored, fresh := reportsOf(slice), newest(&slice.Spec, incoming)
	var status api.ImageDeliverySliceStatus
	for i := range slice.Spec.Nodes {
		m := &slice.Spec.Nodes[i]
		report := stored[keyOf(&slice.Spec, m)]
		if r := fresh[keyOf(&slice.Spec, m)]; r != nil && holdsTask(m) {
			report = merged(report, withOtherNamesOnly(r, &slice.Spec.Work), &slice.Spec)
		}
		if report != nil {
			status.Nodes = append(status.Nodes, *report)
		}
	}
	return status
}

// Assignment is a slice's task as it stands for one node.
type Assignment struct {
	// Task is the ID under which the node has the task.
	Task string
	// Revision is that of the node's report in the slice, or 0.
	Revision int64
	// Suspended tells the node to keep the task and not work on it.
	Suspended bool
	// Held means that it is suspended only because a policy holds the node back. It may still take what peers and bundles have.
	Held bool
	// Stage says whether the task has ended, and HoldFor how long the node holds an image that no container has used.
	Stage   messages.Task_Stage
	HoldFor time.Duration
}

// Assignee identifies the node of an Assignment.
type Assignee struct {
	Name string
	UID  types.UID
}

// Assignments lists the nodes that should have the slice's task now.
func Assignments(slice *api.ImageDeliverySlice) map[Assignee]Assignment {
	reports := reportsOf(slice)
	out := map[Assignee]Assignment{}
	for i := range slice.Spec.Nodes {
		m := &slice.Spec.Nodes[i]
		report := reports[keyOf(&slice.Spec, m)]
		stage, wanted := stageOf(m, report, &slice.Spec)
		// A queued node hears of a kept task and of a release, so that it lets go of none of their images meanwhile.
		early := slice.Spec.Work.Keep || (slice.Spec.Work.Series != "" && slice.Spec.Work.Pulls())
		if told := holdsTask(m) || (early && m.Admission == api.Queued); !told || !wanted {
			continue
		}
		assignment := Assignment{Task: keyOf(&slice.Spec, m).task, Stage: stage, HoldFor: holdFor(m, &slice.Spec)}
		assignment.Suspended = m.Admission != api.Admitted && stage == messages.Task_STAGE_OPEN
		assignment.Held = assignment.Suspended && reason.IsHold(m.Reason)
		if report != nil {
			assignment.Revision = report.Revision
		}
		out[Assignee{m.Name, m.UID}] = assignment
	}
	return out
}

func holdsTask(m *api.Member) bool {
	return m.Admission == api.Admitted || m.Admission == api.Suspended
}

// reportKey says whose report it is, and on what.
type reportKey struct {
	Assignee
	task string
}

// keyOf gives each retry of a member a task of its own, so that the node starts
// afresh and its earlier failure counts no more.
func keyOf(spec *api.ImageDeliverySliceSpec, m *api.Member) reportKey {
	key := reportKey{Assignee{m.Name, m.UID}, spec.Task}
	if m.Round > 0 {
		key.task = fmt.Sprintf("%s.%d", spec.Task, m.Round)
	}
	return key
}

func reportsOf(slice *api.ImageDeliverySlice) map[reportKey]*api.NodeReport {
	return newest(&slice.Spec, slice.Status.Nodes)
}

func newest(spec *api.ImageDeliverySliceSpec, reports []api.NodeReport) map[reportKey]*api.NodeReport {
	out := make(map[reportKey]*api.NodeReport, len(reports))
	for i := range reports {
		r := &reports[i]
		key := reportKey{Assignee{r.Name, r.UID}, r.Task}
		if len(r.Images) == len(spec.Work.Images) {
			out[key] = merged(out[key], r, spec)
		}
	}
	return out
}

// merged goes by revision, except that an end is never undone: its slot
// has gone to another node by then. A kept task has no end. known may be nil.
func merged(known, r *api.NodeReport, spec *api.ImageDeliverySliceSpec) *api.NodeReport {
	if known == nil {
		return r
	}
	older, newer := r, known
	if r.Revision > known.Revision {
		older, newer = known, r
	}
	switch {
	case spec.Work.Keep || !ended(older, spec):
		return newer
	case spec.Work.Pulls() && older.Revision < newer.Revision:
		return afterEnd(older, newer, spec)
	case ended(newer, spec):
		return newer
	}
	return older
}

func ended(r *api.NodeReport, spec *api.ImageDeliverySliceSpec) bool {
	if r == nil {
		return false
	}
	for i := range r.Images {
		if !effectiveReport(r, i, spec).Phase.Ended() {
			return false
		}
	}
	return true
}
