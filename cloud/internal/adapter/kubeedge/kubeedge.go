// Package kubeedge translates KubeEdge's ImagePrePullJob.
package kubeedge

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

const (
	defaultTimeoutSeconds = 360
	// maxNodeStatusBytes leaves room in 512 KiB for the job's own reason.
	maxNodeStatusBytes = 496 << 10
)

// Kind is ImagePrePullJob.
type Kind struct{}

// GroupVersionKind implements adapter.Kind.
func (Kind) GroupVersionKind() schema.GroupVersionKind {
	return kubeedge.GroupVersion.WithKind("ImagePrePullJob")
}

// New implements adapter.Kind.
func (Kind) New() *kubeedge.ImagePrePullJob { return &kubeedge.ImagePrePullJob{} }

// Spec implements adapter.Kind.
func (Kind) Spec(job *kubeedge.ImagePrePullJob) (api.ImageDeliverySpec, error) {
	t := job.Spec.ImagePrePullTemplate
	spec := api.ImageDeliverySpec{
		Work: api.Work{
			Images:         t.Images,
			Checks:         t.CheckItems,
			Retries:        new(t.RetryTimes),
			TimeoutSeconds: cmp.Or(t.TimeoutSecondsOnEachNode, defaultTimeoutSeconds),
		},
		NodeNames:    t.NodeNames,
		NodeSelector: t.LabelSelector,
		Selection:    api.SelectOnce,
		Parallelism:  new(max(t.Concurrency, 1)),
	}
	if len(t.Images) == 0 {
		return spec, errors.New("spec.imagePrePullTemplate.images is empty; list at least one image there")
	}
	if (len(t.NodeNames) > 0) == (t.LabelSelector != nil) {
		return spec, errors.New("set exactly one of nodeNames and labelSelector in spec.imagePrePullTemplate")
	}
	if t.ImageSecrets != "" {
		namespace, name, _ := strings.Cut(t.ImageSecrets, "/")
		if namespace == "" || name == "" {
			return spec, errors.New("imageSecrets must name one Secret as namespace/name, such as default/registry-login")
		}
		spec.PullSecrets = []api.PullSecret{{Namespace: namespace, Name: name}}
	}
	return spec, nil
}

// SetStatus implements adapter.Kind.
func (Kind) SetStatus(job *kubeedge.ImagePrePullJob, status api.ImageDeliveryStatus, nodes []jobs.NodeState) {
	entries := make([]kubeedge.ImagePrePullStatus, len(nodes))
	for i, node := range nodes {
		entries[i] = kubeedge.ImagePrePullStatus{NodeName: node.Name, State: stateOf(node.Phase), Reason: reason.Line(node.Reason, node.Message)}
		for _, image := range node.Images {
			why := reason.Line(image.Reason, image.Message)
			if why == "" && image.Phase == api.PhaseRunning {
				why = text.Progress(image.BytesDone, image.BytesTotal)
			}
			entries[i].ImageStatus = append(entries[i].ImageStatus, kubeedge.ImageStatus{Image: image.Image, State: stateOf(image.Phase), Reason: why})
		}
	}
	job.Status = kubeedge.ImagePrePullJobStatus{ObservedGeneration: job.Generation, State: stateOf(status.Phase), Status: fit(entries)}
	if status.Phase != api.PhaseSucceeded {
		job.Status.Reason = reason.Line(status.Reason, status.Message)
	}
	if left := len(entries) - len(job.Status.Status); left > 0 {
		job.Status.Reason = fmt.Sprintf("%s (%s left out of this status; dray status shows all)",
			reason.Line(status.Reason, status.Message), text.Count(left, "node"))
	}
}

// fit keeps as many entries as one object can hold, failed ones first.
func fit(entries []kubeedge.ImagePrePullStatus) []kubeedge.ImagePrePullStatus {
	rank := []kubeedge.State{kubeedge.StateFailed, kubeedge.StatePrePulling, "", kubeedge.StateSuccessful}
	ranked := slices.SortedStableFunc(slices.Values(entries), func(a, b kubeedge.ImagePrePullStatus) int {
		return slices.Index(rank, a.State) - slices.Index(rank, b.State)
	})
	size := 0
	for i, entry := range ranked {
		data, _ := json.Marshal(entry) // Strings always encode.
		if size += len(data) + 1; size > maxNodeStatusBytes {
			return ranked[:i]
		}
	}
	return entries
}

func stateOf(phase api.Phase) kubeedge.State {
	switch phase {
	case api.PhaseRunning:
		return kubeedge.StatePrePulling
	case api.PhaseSucceeded:
		return kubeedge.StateSuccessful
	case api.PhaseFailed:
		return kubeedge.StateFailed
	default:
		return ""
	}
}

// Verdict implements adapter.Kind.
func (Kind) Verdict(job *kubeedge.ImagePrePullJob) (bool, string) {
	s := job.Status
	current := s.ObservedGeneration == 0 || s.ObservedGeneration == job.Generation
	return current && (s.State == kubeedge.StateSuccessful || s.State == kubeedge.StateFailed), s.Reason
}

// Expiry implements adapter.Kind. An ImagePrePullJob stays until it is deleted.
func (Kind) Expiry(*kubeedge.ImagePrePullJob) time.Time { return time.Time{} }
