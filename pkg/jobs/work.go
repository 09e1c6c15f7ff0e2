// Package jobs holds the rules of a delivery as pure functions: which nodes it
// covers, how they are sliced, who may start, which report counts, and the
// verdict. It does no I/O and reads no clock.
package jobs

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

const defaultRetries = 3

// workOf fills in the defaults and drops repeats, so that two ways to write
// the same work give the same task.
func workOf(d *api.ImageDelivery) api.Work {
	work := *d.Spec.Work.DeepCopy()
	work.Images = unique(work.Images)
	work.ImagePullPolicy = cmp.Or(work.ImagePullPolicy, api.PullIfNotPresent)
	work.Retries = cmp.Or(work.Retries, new(int32(defaultRetries)))
	work.Checks = slices.Sorted(slices.Values(unique(append(work.Checks, api.CheckDisk))))
	for i := range work.PullSecrets {
		work.PullSecrets[i].Namespace = cmp.Or(work.PullSecrets[i].Namespace, d.Namespace)
	}
	return work
}

// ProtocolFor gives the version that a node must speak to do the work, or 0 if any that a hub accepts will do.
// An older node would skip the fields that it does not know, and report a success that is not true.
func ProtocolFor(work *api.Work, node Node) uint32 {
	switch {
	case work.Upgrade:
		return messages.UpgradeVersion
	case !work.Prune && !work.Retire && node.hasRuleFor(work):
		return messages.SignaturesVersion
	case work.Retire:
		return messages.HoldsVersion
	case len(work.RuntimeHandlers) > 0:
		return messages.HandlersVersion
	}
	return 0
}

// TooOldFor reports whether the node must be upgraded before it is given the work.
func (n Node) TooOldFor(work *api.Work) bool {
	return n.Protocol < messages.Version && n.Protocol < ProtocolFor(work, n)
}

// hasRuleFor reports whether a policy demands a signature of one of the work's images.
func (n Node) hasRuleFor(work *api.Work) bool {
	return slices.ContainsFunc(work.Images, func(image api.Image) bool { return n.SignedImages.Cover(string(image)) })
}

func (n Node) hasRuleForFullName(r *api.NodeReport) bool {
	return slices.ContainsFunc(r.Images, func(image api.ImageReport) bool { return image.FullName != "" && n.SignedImages.Cover(image.FullName) })
}

// Delivers reports whether the work leaves images on a node, which its task then watches.
func Delivers(work *api.Work) bool { return work.Pulls() && !work.Upgrade }

// TaskID identifies what each node of the delivery must do. A new release must
// give the same ID for the same delivery, or an upgrade would rerun every job.
func TaskID(d *api.ImageDelivery) string {
	return string(d.UID) + "." + identity{Work: new(workOf(d))}.hash()
}

// Started reports whether the status belongs to the work and the choice of
// nodes that the spec has now.
func Started(d *api.ImageDelivery) bool { return d.Status.Run == RunID(d) }

// Finished reports whether the delivery has a verdict that still stands.
func Finished(d *api.ImageDelivery) bool {
	// A verdict on the spec itself falls with any edit.
	reconsider := d.Status.Desired == 0 && d.Status.ObservedGeneration != d.Generation
	return d.Status.Phase.Ended() && !reconsider && d.Status.RetryFailed == d.Spec.RetryFailed && Started(d)
}

// Cancelled reports whether the spec calls off the run that it describes.
func Cancelled(d *api.ImageDelivery) bool {
	return d.Spec.CancelRun != "" && d.Spec.CancelRun == RunID(d)
}

// RunID identifies the work and the choice of nodes, as status.run does.
func RunID(d *api.ImageDelivery) string {
	return identity{Work: new(workOf(d)), NodeNames: d.Spec.NodeNames, NodeSelector: d.Spec.NodeSelector, PodSelector: d.Spec.PodSelector, Placement: d.Spec.Placement}.hash()
}

type identity struct {
	Work         *api.Work             `json:"work"`
	NodeNames    []string              `json:"nodeNames,omitempty"`
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`
	PodSelector  *api.PodSelector      `json:"podSelector,omitempty"`
	Placement    *api.Placement        `json:"placement,omitempty"`
}

func (id identity) hash() string {
	data, _ := json.Marshal(id) // Strings, numbers and lists of them always encode.
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

func unique[T comparable](items []T) []T {
	seen := make(map[T]bool, len(items))
	var kept []T
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			kept = append(kept, item)
		}
	}
	return kept
}
