package state

import (
	"cmp"
	"fmt"
	"slices"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// View is the JSON of dray status.
type View struct {
	Summary
	Nodes []jobs.NodeState `json:"nodes"`
}

// ViewOf joins a job's deliveries and their slices.
func ViewOf(j Job, deliveries []api.ImageDelivery, parts []api.ImageDeliverySlice) View {
	view := View{Summarize(j, deliveries), []jobs.NodeState{}}
	if len(view.Images) == 0 {
		return view
	}
	for i := range deliveries {
		view.Nodes = append(view.Nodes, jobs.States(&deliveries[i], parts)...)
	}
	if len(deliveries) > 1 {
		view.mergeNodes()
	}
	return view
}

// Pulling reports whether a node is at work on a task, and waits for nothing.
func Pulling(task jobs.NodeState) bool { return !task.Phase.Ended() && reason.IsMoving(task.Reason) }

// Ready reports whether a node has all of a task's images now.
func Ready(task jobs.NodeState) bool { return task.Phase == api.PhaseSucceeded && !task.Missing }

// mergeNodes makes one of each node's states in a list's deliveries, and counts the nodes again.
func (v *View) mergeNodes() {
	slices.SortStableFunc(v.Nodes, func(a, b jobs.NodeState) int { return cmp.Compare(a.Name, b.Name) })
	merged := v.Nodes[:0]
	for _, part := range v.Nodes {
		if len(merged) == 0 || merged[len(merged)-1].Name != part.Name {
			merged = append(merged, part)
			continue
		}
		node := &merged[len(merged)-1]
		if rank(part.Phase) < rank(node.Phase) || (part.Missing && Ready(*node)) {
			node.Missing = part.Missing
			node.Phase, node.Reason, node.Message, node.NextStep = part.Phase, part.Reason, part.Message, part.NextStep
		}
		node.BytesDone, node.BytesTotal, node.Images = node.BytesDone+part.BytesDone, node.BytesTotal+part.BytesTotal, append(node.Images, part.Images...)
		node.Add(part.Sources)
	}
	v.Nodes, v.Desired, v.Active, v.Waiting, v.Succeeded, v.Failed, v.Skipped = merged, int32(len(merged)), 0, 0, 0, 0, 0
	v.Ready = 0
	for _, node := range merged {
		if Ready(node) {
			v.Ready++
		}
		switch {
		case node.Phase == api.PhaseSucceeded:
			v.Succeeded++
		case node.Phase == api.PhaseFailed:
			v.Failed++
		case node.Phase == api.PhaseSkipped:
			v.Skipped++
		case Pulling(node):
			v.Active++
		default:
			v.Waiting++
		}
	}
	if v.Reason == "" {
		v.Message = fmt.Sprintf("%s: all are on %d of %s", text.Count(len(v.Images), "image"), v.Ready, text.Count(len(merged), "node"))
	}
}

// Failure is the nodes that have failed for one reason.
type Failure struct {
	Reason string
	// Image is set if the reason lies with the image, and not with the node.
	Image string
	Nodes []string
	// Example is the first node's message, and NextStep the step that came with it.
	Example, NextStep string
}

// failures groups nodes that are added in their order.
type failures struct {
	groups []Failure
	index  map[[2]string]int
}

func (f *failures) add(node string, example Failure) {
	key := [2]string{example.Reason, example.Image}
	i, known := f.index[key]
	if !known {
		i, f.groups = len(f.groups), append(f.groups, example)
		f.index[key] = i
	}
	if names := f.groups[i].Nodes; len(names) == 0 || names[len(names)-1] != node {
		f.groups[i].Nodes = append(f.groups[i].Nodes, node)
	}
}

func (f *failures) commonestFirst() []Failure {
	slices.SortStableFunc(f.groups, func(a, b Failure) int { return len(b.Nodes) - len(a.Nodes) })
	return f.groups
}

func liesWithImage(why string) bool {
	return reason.OfSignature(why) || slices.Contains([]string{
		reason.ImageNotFound, reason.Unauthorized, reason.PlatformMismatch, reason.InvalidImage, reason.CorruptContent, reason.DigestUnavailable, reason.TagMoved,
	}, why)
}

// Failures puts a node under the reason of each image that failed on it.
func Failures(nodes []jobs.NodeState) []Failure {
	all := failures{index: map[[2]string]int{}}
	for _, node := range nodes {
		ofImage := liesWithImage(node.Reason) && slices.ContainsFunc(node.Images, func(i jobs.ImageState) bool { return i.Phase == api.PhaseFailed && i.Reason == node.Reason })
		if node.Phase == api.PhaseFailed && !ofImage {
			all.add(node.Name, Failure{Reason: node.Reason, Example: node.Message, NextStep: node.NextStep})
		}
		for _, image := range node.Images {
			if image.Phase != api.PhaseFailed {
				continue
			}
			example := Failure{Reason: image.Reason, Example: image.Shown() + ": " + image.Message, NextStep: image.NextStep}
			if liesWithImage(image.Reason) {
				example.Image = image.Image
			}
			all.add(node.Name, example)
		}
	}
	return all.commonestFirst()
}

// Losses has a group for each image that some node has lost since it succeeded.
func Losses(nodes []jobs.NodeState) []Failure {
	all := failures{index: map[[2]string]int{}}
	for _, node := range nodes {
		for _, image := range node.Images {
			if node.Missing && image.Missing {
				next := cmp.Or(image.NextStep, "run dray retry, unless the node brings it back by itself")
				all.add(node.Name, Failure{Reason: reason.ImageMissing, Image: image.Image, Example: image.Shown() + ": " + image.Message, NextStep: next})
			}
		}
		if node.Missing && !slices.ContainsFunc(node.Images, func(image jobs.ImageState) bool { return image.Missing }) {
			all.add(node.Name, Failure{Reason: reason.ImageMissing, Example: node.Message, NextStep: node.NextStep})
		}
	}
	return all.commonestFirst()
}
