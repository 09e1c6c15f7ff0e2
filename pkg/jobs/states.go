package jobs

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// NodeState is where one node stands in a delivery. Its JSON form is part of
// dray's output.
type NodeState struct {
	Name string `json:"name"`
	// UID is that of the EdgeNode that had the name, and empty if none had.
	UID   types.UID `json:"-"`
	Phase api.Phase `json:"phase"`
	// Missing means that the node has succeeded, and has since lost an image or become too old to vouch for one.
	Missing bool `json:"missing,omitempty"`
	// Reason and Message say why the node failed, what it waits for, or why an image is missing.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// NextStep is the part of Message that says what to do, if it has one.
	NextStep string `json:"nextStep,omitempty"`
	api.Progress
	api.Sources
	// Reported is when a hub last had a report from the node.
	Reported *metav1.Time `json:"reported,omitempty"`
	// Images is empty until the node has reported.
	Images []ImageState `json:"images,omitempty"`

	active bool
	round  int32
}

// ImageState is where one image stands on one node.
type ImageState struct {
	Image string `json:"image"`
	api.ImageReport
}

// Shown has the node's own name for the image too, if that is another.
func (s ImageState) Shown() string {
	if s.FullName == "" {
		return s.Image
	}
	return s.Image + " as " + s.FullName
}

// States joins the planner's decisions and the nodes' reports, for each node
// of the delivery's current task.
func States(d *api.ImageDelivery, all []api.ImageDeliverySlice) []NodeState {
	task := TaskID(d)
	var states []NodeState
	for _, slice := range slices.SortedFunc(slices.Values(all), compareSlices) {
		if slice.Spec.Task != task {
			continue
		}
		reports := reportsOf(&slice)
		for _, m := range slice.Spec.Nodes {
			states = append(states, stateOf(m, reports[keyOf(&slice.Spec, &m)], &slice.Spec))
		}
	}
	countBytes(states)
	return states
}

// countBytes sums up each node's images. One that a node has not sized yet
// counts with the size that others found, so that the total does not creep up
// as the job goes.
func countBytes(states []NodeState) {
	sizes, sized := map[int]int64{}, map[int]bool{}
	for _, node := range states {
		for i, image := range node.Images {
			sizes[i] = max(sizes[i], image.BytesTotal)
			if image.BytesTotal > 0 || image.Phase.Ended() {
				sized[i] = true
			}
		}
	}
	for n := range states {
		node := &states[n]
		earlier := node.BytesFromRegistry + node.BytesFromHub + node.BytesFromPeers + node.BytesFromBundles + node.BytesSavedByDeltas
		for _, image := range node.Images {
			node.Add(image.Sources)
		}
		// To a retry, what the round before it has brought is present.
		node.BytesPresent = max(node.BytesPresent-earlier, 0)
		if !node.Phase.Ended() && len(sizes) > 0 {
			node.UnsizedImages = int32(len(sizes) - len(sized))
		}
		for i, size := range sizes {
			switch {
			case i < len(node.Images) && (node.Images[i].BytesTotal > 0 || node.Images[i].Phase.Ended()):
				node.BytesDone += node.Images[i].BytesDone
				node.BytesTotal += node.Images[i].BytesTotal
			case !node.Phase.Ended():
				node.BytesTotal += size
			}
		}
	}
}

// ProgressText writes bytes as "3 MiB of 8 MiB", and says so if the total will grow.
func ProgressText(p api.Progress) string {
	words := text.Progress(p.BytesDone, p.BytesTotal)
	if words != "" && p.UnsizedImages > 0 {
		words += " and " + text.Count(int(p.UnsizedImages), "more image")
	}
	return words
}

func compareSlices(a, b api.ImageDeliverySlice) int { return cmp.Compare(a.Name, b.Name) }

func stateOf(m api.Member, report *api.NodeReport, spec *api.ImageDeliverySliceSpec) NodeState {
	s := NodeState{Name: m.Name, UID: m.UID, Sources: m.Earlier, round: m.Round}
	if report != nil {
		s.Reported = report.Time
		for i, image := range spec.Work.Images {
			s.Images = append(s.Images, ImageState{string(image), effectiveReport(report, i, spec)})
		}
	}
	switch {
	case m.Admission == api.Abandoned:
		s.Phase, s.Reason = api.PhaseFailed, m.Reason
		s.explain(whyAbandoned(m.Reason))
		if m.Reason == reason.Superseded {
			s.Phase = api.PhaseSkipped
		}
		for i := range s.Images {
			if image := &s.Images[i]; !image.Phase.Ended() {
				image.Phase, image.Reason, image.Message, image.NextStep = s.Phase, s.Reason, s.Message, s.NextStep
			}
		}
		return s
	case ended(report, spec):
		s.Phase = api.PhaseSucceeded
		switch {
		case s.explainBy(func(image ImageState) bool { return image.Phase == api.PhaseFailed }):
			s.Phase = api.PhaseFailed
		case m.Reason == reason.EdgecoreTooOld:
			s.Missing, s.Reason = true, m.Reason
			s.explain(whyWaiting(m.Reason))
		default:
			s.Missing = s.explainBy(func(image ImageState) bool { return image.Missing })
		}
		return s
	case report == nil:
		s.Phase, s.Reason = api.PhasePending, cmp.Or(m.Reason, reason.Starting)
	default:
		s.Phase, s.Reason = api.PhaseRunning, m.Reason
	}
	s.active = m.Admission == api.Admitted && m.Reason == ""
	if s.Reason == "" || reason.IsHold(s.Reason) {
		s.explainBy(func(image ImageState) bool { return image.Phase == api.PhaseRunning })
	} else {
		s.explain(whyWaiting(s.Reason))
	}
	s.active = s.active && !reason.IsHold(s.Reason)
	return s
}

// explainBy takes the node's reason from its first image that matches, and reports whether there is one.
func (s *NodeState) explainBy(matches func(ImageState) bool) bool {
	i := slices.IndexFunc(s.Images, matches)
	if i >= 0 && s.Images[i].Reason != "" {
		image := &s.Images[i]
		s.Reason, s.Message, s.NextStep = image.Reason, image.Shown()+": "+image.Message, image.NextStep
	}
	return i >= 0
}

func (s *NodeState) explain(cause, next string) {
	s.Message, s.NextStep = cause, next
	if next != "" {
		s.Message += "; " + next
	}
}

func whyWaiting(code string) (cause, next string) {
	switch code {
	case reason.NodeOffline:
		return "waiting for the node to connect", ""
	case reason.RuntimeUnavailable:
		return "waiting for the node's container runtime to answer", ""
	case reason.Queued:
		return "waiting for other nodes to finish and free a slot", ""
	case reason.Paused:
		return "waiting for dray resume, or for parallelism to be raised above 0", ""
	case reason.EdgecoreTooOld:
		return "the node's edgecore is too old for the hub, or for what the job demands",
			"upgrade edgecore on the node"
	case reason.Starting:
		return "waiting for the node's first report", ""
	case reason.AwaitingCanary:
		return "waiting for the canaries to succeed", ""
	case reason.PausedAfterCanary:
		return "the canaries have succeeded, and the job is paused", reason.NextStep(code)
	case reason.CanaryFailed:
		return "a canary has failed or was skipped, so this node has not begun", "mend that, then run dray retry"
	case reason.NoMatchingNodes:
		return "none of the job's nodes matches its canary selector, so none has begun",
			"compare that with dray nodes -o wide"
	}
	return "", ""
}

func whyAbandoned(code string) (cause, next string) {
	switch code {
	case reason.NodeNotFound:
		return "no node of this name has joined", "check the name with dray nodes, or run edgecore join on the device"
	case reason.NodeOffline:
		return "the node stayed away past the offline timeout", "check its power and link, then run dray retry"
	case reason.RuntimeUnavailable:
		return "the node's container runtime stayed down past the offline timeout", "start it, then run dray retry"
	case reason.NodeReplaced:
		return "another device has joined under this name since the job ended", "dray retry delivers to it"
	case reason.Cancelled:
		return "the job was cancelled", "dray retry takes it up again"
	case reason.NamespaceNotAllowed:
		return "a NodePolicy does not allow this namespace on the node",
			"ask for it to be added to allowedNamespaces, or leave the node out"
	case reason.Superseded:
		return "a newer release of the series has taken this one's place", ""
	case reason.EdgecoreTooOld:
		return "the node's edgecore stayed too old for the job past the offline timeout",
			"upgrade it, then run dray retry"
	case reason.CanaryFailed, reason.NoMatchingNodes:
		return whyWaiting(code)
	case reason.DeadlineExceeded:
		return "the node had not finished when the job's time was up",
			"dray retry goes on from the bytes so far, and allows the same time again"
	}
	return "", ""
}

// DiskFull reports whether a node has reached its ceiling, and so pulls nothing.
func DiskFull(disk api.Disk) bool {
	return disk.MaxUsedPercent > 0 && disk.UsedPercent >= disk.MaxUsedPercent
}
