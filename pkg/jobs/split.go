package jobs

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// A slice stays near sliceBytes even when every image fails on every node with
// the longest message, which is a third of what etcd takes.
const (
	maxSliceNodes = 200
	sliceBytes    = 512 << 10
	nodeBytes     = 900
	imageBytes    = 800
	estimateBytes = 2200
	fullNameBytes = 400
)

func sliceCapacity(work *api.Work) int {
	perImage := imageBytes
	if work.Estimate {
		perImage += estimateBytes
	}
	perNode := nodeBytes + len(work.Images)*perImage
	for _, image := range work.Images {
		if imageref.IsShort(string(image)) {
			perNode += fullNameBytes
		}
	}
	return max(1, min(maxSliceNodes, sliceBytes/perNode))
}

// split returns slices that hold exactly the selected nodes, and any of the
// existing ones that are left empty. A node stays in the slice that has it.
func split(in Input, existing []api.ImageDeliverySlice, selected []string) []api.ImageDeliverySlice {
	d := in.Delivery
	spec := api.ImageDeliverySliceSpec{Delivery: d.Name, Task: TaskID(d), Work: workOf(d), RetryFailed: d.Spec.RetryFailed}
	contents := fixDigests(spec.Work.Images, existing, in)
	setOwnContents(&spec, contents)
	unplaced := make(map[string]bool, len(selected))
	for _, name := range selected {
		unplaced[name] = true
	}

	out, newRun := slices.Clone(existing), !Started(d)
	byName := make(map[string]int, len(out))
	for i := range out {
		byName[out[i].Name] = i
		out[i].Spec = spec
		for _, name := range namesToList(&existing[i]) {
			if content := contents[name]; !in.Resolving[name] {
				content.ImageName = name
				out[i].Spec.FullNames = append(out[i].Spec.FullNames, content)
			}
		}
		for _, member := range existing[i].Spec.Nodes {
			if unplaced[member.Name] {
				delete(unplaced, member.Name)
				if newRun && member.Admission == api.Abandoned {
					member.Admission = api.Queued
				}
				out[i].Spec.Nodes = append(out[i].Spec.Nodes, member)
			}
		}
		restartForNewDigests(&out[i], &existing[i].Spec, followsTags(d))
		askAgain(&out[i], &existing[i].Spec)
		reopen(&out[i], &existing[i].Spec)
		if existing[i].Spec.RetryFailed != spec.RetryFailed {
			retry(&out[i])
		}
	}

	newcomers := slices.DeleteFunc(slices.Clone(selected), func(name string) bool { return !unplaced[name] })
	capacity := sliceCapacity(&spec.Work)
	for index := 0; len(newcomers) > 0; index++ {
		name := fmt.Sprintf("%s-%04d", d.UID, index)
		i, ok := byName[name]
		if !ok {
			i = len(out)
			out = append(out, api.ImageDeliverySlice{ObjectMeta: sliceMeta(d, name), Spec: spec})
		}
		for members := &out[i].Spec.Nodes; len(*members) < capacity && len(newcomers) > 0; newcomers = newcomers[1:] {
			*members = append(*members, newMember(&out[i], newcomers[0]))
		}
	}
	slices.SortFunc(out, compareSlices)
	return out
}

// newMember gives a node that was in the slice before a round other than that
// of the report it left there, which may no longer be true.
func newMember(slice *api.ImageDeliverySlice, name string) api.Member {
	m := api.Member{Name: name, Admission: api.Queued}
	for slices.ContainsFunc(slice.Status.Nodes, func(r api.NodeReport) bool { return r.Name == name && r.Task == keyOf(&slice.Spec, &m).task }) {
		m.Round++
	}
	return m
}

// retry puts the members that have failed, were skipped or lack an image back in the queue.
func retry(slice *api.ImageDeliverySlice) {
	reports := reportsOf(slice)
	for i := range slice.Spec.Nodes {
		m := &slice.Spec.Nodes[i]
		report := reports[keyOf(&slice.Spec, m)]
		// A node that is too old would lose the task that keeps its images, and not be given the new one.
		if s := stateOf(*m, report, &slice.Spec); s.Phase == api.PhaseFailed || s.Phase == api.PhaseSkipped || (s.Missing && s.Reason != reason.EdgecoreTooOld) {
			requeue(m, report)
		}
	}
}

// requeue gives a member a new task, and keeps count of the bytes that the last one has brought. report may be nil.
func requeue(m *api.Member, report *api.NodeReport) {
	m.Admission, m.Round, m.Superseded = api.Queued, m.Round+1, false
	for _, image := range cmp.Or(report, &api.NodeReport{}).Images {
		image.BytesPresent = 0
		m.Earlier.Add(image.Sources)
	}
}

func sliceMeta(d *api.ImageDelivery, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: d.Namespace,
		Name:      name,
		Labels:    map[string]string{api.DeliveryUIDLabel: string(d.UID)},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: api.GroupVersion.String(),
			Kind:       "ImageDelivery",
			Name:       d.Name,
			UID:        d.UID,
			Controller: new(true),
		}},
	}
}
