package jobs

import (
	"k8s.io/apimachinery/pkg/types"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// Merge returns the status that the slice should have once it has taken in the
// incoming reports. Their order and repetition make no difference. Reports of
// strangers, of other tasks and of nodes that may not work are dropped.
func Merge(slice *api.ImageDeliverySlice, incoming []api.NodeReport) api.ImageDeliverySliceStatus {
	stored, fresh := reportsOf(slice), newest(&slice.Spec, incoming)
	var status api.ImageDeliverySliceStatus
	for i := range slice.Spec.Nodes {
		m := &slice.Spec.Nodes[i]
		report := stored[keyOf(m)]
		if r := fresh[keyOf(m)]; r != nil && holdsTask(m) && supersedes(r, report, slice.Spec.Digests) {
			report = r
		}
		if report != nil {
			status.Nodes = append(status.Nodes, *report)
		}
	}
	return status
}

// Assignment is a slice's task as it stands for one node.
type Assignment struct {
	// Revision is that of the node's report in the slice, or 0.
	Revision int64
	// Suspended tells the node to keep the task and not work on it.
	Suspended bool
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
		report := reports[keyOf(m)]
		if !holdsTask(m) || ended(report, slice.Spec.Digests) {
			continue
		}
		assignment := Assignment{Suspended: m.Admission == api.Suspended}
		if report != nil {
			assignment.Revision = report.Revision
		}
		out[keyOf(m)] = assignment
	}
	return out
}

func holdsTask(m *api.Member) bool {
	return m.Admission == api.Admitted || m.Admission == api.Suspended
}

func keyOf(m *api.Member) Assignee { return Assignee{m.Name, m.UID} }

func reportsOf(slice *api.ImageDeliverySlice) map[Assignee]*api.NodeReport {
	return newest(&slice.Spec, slice.Status.Nodes)
}

func newest(spec *api.ImageDeliverySliceSpec, reports []api.NodeReport) map[Assignee]*api.NodeReport {
	out := make(map[Assignee]*api.NodeReport, len(reports))
	for i := range reports {
		r := &reports[i]
		key := Assignee{r.Name, r.UID}
		if r.Task == spec.Task && len(r.Images) == len(spec.Work.Images) && supersedes(r, out[key], spec.Digests) {
			out[key] = r
		}
	}
	return out
}

// supersedes goes by revision, except that an end is never undone: its slot
// has gone to another node by then.
func supersedes(r, old *api.NodeReport, digests []string) bool {
	switch {
	case old == nil:
		return true
	case ended(r, digests) != ended(old, digests):
		return ended(r, digests)
	}
	return r.Revision > old.Revision
}

func ended(r *api.NodeReport, digests []string) bool {
	if r == nil {
		return false
	}
	for i := range r.Images {
		if !standing(r, i, digests).Phase.Ended() {
			return false
		}
	}
	return true
}
