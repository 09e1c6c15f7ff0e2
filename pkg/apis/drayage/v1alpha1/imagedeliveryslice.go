package v1alpha1

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// DeliveryUIDLabel holds, on a slice, the UID of its delivery.
const DeliveryUIDLabel = "drayage.dev/delivery-uid"

// Admission is the planner's decision about one node.
//
// +kubebuilder:validation:Enum=Queued;Admitted;Suspended;Abandoned
type Admission string

// The planner's decisions.
const (
	// Queued nodes have not been sent the task.
	Queued Admission = "Queued"
	// Admitted nodes may work.
	Admitted Admission = "Admitted"
	// Suspended nodes lost their slot while away or held back by a policy. They keep the task and
	// pause it until they are admitted again.
	Suspended Admission = "Suspended"
	// Abandoned nodes count as failed, or with the reason Superseded as skipped, whatever they report later.
	Abandoned Admission = "Abandoned"
)

// Member is one node of a delivery.
type Member struct {
	// Name of the EdgeNode.
	Name string `json:"name"`

	// UID of the EdgeNode, so that a replaced device inherits no result.
	// +optional
	UID types.UID `json:"uid,omitempty"`

	// Admission is Queued, Admitted, Suspended (it lost its slot while away or held back)
	// or Abandoned (it counts as failed).
	Admission Admission `json:"admission"`

	// Round counts the retries that this node has been given. Each makes a new
	// task for it.
	// +optional
	Round int32 `json:"round,omitempty"`

	// Earlier are the bytes that came to the node before its latest retry.
	// +optional
	Earlier Sources `json:"earlier,omitzero"`

	// Awaited means that the node has failed at the offline timeout, and is to get the task when it returns.
	// +optional
	Awaited bool `json:"awaited,omitempty"`

	// Superseded means that the node has a newer release, which ends its hold on this one's images.
	// +optional
	Superseded bool `json:"superseded,omitempty"`

	// Unchecked means that the node lacks signatures that a rule or its pinned key demands, and may fetch them after the task has ended.
	// +optional
	Unchecked bool `json:"unchecked,omitempty"`

	// Reason says what the node waits for, or why it was abandoned.
	// +optional
	Reason string `json:"reason,omitempty"`
}

// ResolutionState says whether the fleet has come to rely on the depot's digest. Any value means that it has.
type ResolutionState string

// ResolutionPulled means that a node has begun to pull it, so the depot is not asked again.
const ResolutionPulled ResolutionState = "Pulled"

// Resolution is what the registry has told the depot of one image's name.
type Resolution struct {
	// Digest is empty if the depot has had no answer.
	// +optional
	Digest string `json:"digest,omitempty"`

	// Absent means that the registry has denied the depot an image for which the job has a short name.
	// A node that cannot ask by itself then goes on to the next registry of its search.
	// +optional
	Absent bool `json:"absent,omitempty"`

	// State is unset until a node pulls that digest.
	// +optional
	State ResolutionState `json:"state,omitempty"`

	// Revision rises with each new digest. Where a delivery's slices differ, the highest counts.
	// +optional
	Revision int32 `json:"revision,omitempty"`
}

// ImageName is one of a delivery's images under one of the names that its nodes take it for.
type ImageName struct {
	// Image is an index into work.images.
	Image int `json:"image"`

	// FullName is what some nodes' Podman takes that short name for. With none, it is the name as a Pod would mean it.
	// +optional
	FullName string `json:"fullName,omitempty"`
}

// Compare orders names by image, with the job's own first.
func (n ImageName) Compare(other ImageName) int {
	return cmp.Or(cmp.Compare(n.Image, other.Image), cmp.Compare(n.FullName, other.FullName))
}

// Content is what an image's name stands for in a delivery.
type Content struct {
	ImageName `json:",inline"`

	// Digest is as in the slice's digests.
	// +optional
	Digest string `json:"digest,omitempty"`

	// Resolution is as in the slice's resolutions.
	// +optional
	Resolution Resolution `json:"resolution,omitzero"`
}

// ContentOf also reports whether the slice lists the name.
func (s *ImageDeliverySliceSpec) ContentOf(name ImageName) (_ Content, listed bool) {
	content := Content{ImageName: name}
	if name.FullName != "" {
		i, listed := slices.BinarySearchFunc(s.FullNames, name, func(c Content, name ImageName) int { return c.Compare(name) })
		if listed {
			content = s.FullNames[i]
		}
		return content, listed
	}
	if name.Image < len(s.Digests) {
		content.Digest = s.Digests[name.Image]
	}
	if name.Image < len(s.Resolutions) {
		content.Resolution = s.Resolutions[name.Image]
	}
	return content, true
}

// Contents gives each image under the job's own name, and then under the others.
func (s *ImageDeliverySliceSpec) Contents() []Content {
	all := make([]Content, len(s.Work.Images), len(s.Work.Images)+len(s.FullNames))
	for i := range all {
		all[i], _ = s.ContentOf(ImageName{Image: i})
	}
	for _, content := range s.FullNames {
		if content.Image >= 0 && content.Image < len(s.Work.Images) {
			all = append(all, content)
		}
	}
	return all
}

// NameOf gives the full name if there is one, and otherwise the job's own as it is written.
func (s *ImageDeliverySliceSpec) NameOf(name ImageName) string {
	return cmp.Or(name.FullName, string(s.Work.Images[name.Image]))
}

// ImageDeliverySliceSpec is written by the planner.
type ImageDeliverySliceSpec struct {
	// Delivery is the name of the ImageDelivery that owns this slice.
	Delivery string `json:"delivery"`

	// Task identifies the work: the delivery's UID and a hash of it.
	Task string `json:"task"`

	// Work is the delivery's work with defaults filled in.
	Work Work `json:"work"`

	// RetryFailed is the delivery's, as last applied to these members.
	// +optional
	RetryFailed int32 `json:"retryFailed,omitempty"`

	// HoldFor is the delivery's, or 0s once that is cancelled.
	// +kubebuilder:validation:Type=string
	// +optional
	HoldFor *metav1.Duration `json:"holdFor,omitempty"`

	// Release is the delivery's key in its series. A newer release has a key that sorts later.
	// +optional
	Release string `json:"release,omitempty"`

	// Digests is empty, or has one entry for each of work.images: the digest
	// that every node must end with, or "" until it is fixed. A tag's that is not
	// in resolutions is from nodes alone, and each node checks it with its own registry.
	// +listType=atomic
	// +optional
	Digests []string `json:"digests,omitempty"`

	// Resolutions is empty, or has one entry for each of work.images.
	// +listType=atomic
	// +optional
	Resolutions []Resolution `json:"resolutions,omitempty"`

	// FullNames are those that members have reported for the short names among work.images, in order.
	// Each has a digest of its own.
	// +listType=atomic
	// +optional
	FullNames []Content `json:"fullNames,omitempty"`

	// Nodes are the members of this slice.
	// +kubebuilder:validation:MaxItems=200
	// +listType=atomic
	// +optional
	Nodes []Member `json:"nodes,omitempty"`
}

// ImageReport is the state of one image on one node.
type ImageReport struct {
	// Phase is Pending, Running, Succeeded or Failed.
	Phase Phase `json:"phase"`

	// Reason says in one word why the image failed, or what it waits for.
	// +optional
	Reason string `json:"reason,omitempty"`

	// Message names the cause and the next step. Without a reason, it says why
	// the image took another way than the usual one.
	// +optional
	Message string `json:"message,omitempty"`

	// NextStep is the part of Message that says what to do, if the node has named one.
	// +optional
	NextStep string `json:"nextStep,omitempty"`

	// FullName is what the node's Podman takes a short name for, if that is not Docker Hub's image.
	// +optional
	FullName string `json:"fullName,omitempty"`

	// Digest is the manifest digest that the node fetches or, once it has
	// succeeded, that the runtime confirmed.
	// +optional
	Digest string `json:"digest,omitempty"`

	// Resolved means that the node had Digest from the registry, and not from
	// an image that it held already.
	// +optional
	Resolved bool `json:"resolved,omitempty"`

	// Pinned means that the runtime shields the image from the kubelet's collection.
	// +optional
	Pinned bool `json:"pinned,omitempty"`

	// HeldSince is when the node began to hold the image, by its own clock. It is unset once the hold has ended.
	// +optional
	HeldSince *metav1.Time `json:"heldSince,omitempty"`

	// Missing means that the image has succeeded, and that no container could start from it now.
	// +optional
	Missing bool `json:"missing,omitempty"`

	Progress `json:",inline"`
	Sources  `json:",inline"`

	// PulledWith is edgecore if that unpacked the image, and cri if the runtime
	// pulled it. It is unset for an image that was there already.
	// +optional
	PulledWith string `json:"pulledWith,omitempty"`

	// Estimate is set for a missing image, in a delivery that asks for one.
	// +optional
	Estimate *Estimate `json:"estimate,omitempty"`
}

// Estimate is what a pull of one image would take on one node.
type Estimate struct {
	// Layers are those that the node lacks. The last may sum up several.
	// +listType=atomic
	// +optional
	Layers []LayerEstimate `json:"layers,omitempty"`

	// DiskRoomBytes is what is left under the disk's ceiling.
	// +optional
	DiskRoomBytes int64 `json:"diskRoomBytes,omitempty"`

	// AllowanceBytes is what is left of the month's allowance, if the node has one.
	// +optional
	AllowanceBytes *int64 `json:"allowanceBytes,omitempty"`

	// Shares means that the node listens for peers.
	// +optional
	Shares bool `json:"shares,omitempty"`
}

// LayerEstimate is what one layer would take.
type LayerEstimate struct {
	// ID is the same on all nodes that need the same bytes.
	ID int64 `json:"id"`

	// Bytes would cross the link without a delta.
	// +optional
	Bytes int64 `json:"bytes,omitempty"`

	// DeltaID is as ID, and is unset if there is no delta.
	// +optional
	DeltaID int64 `json:"deltaID,omitempty"`

	// DeltaBytes would cross the link with the delta.
	// +optional
	DeltaBytes int64 `json:"deltaBytes,omitempty"`

	// DiskBytes is the room that the pull would need for it.
	// +optional
	DiskBytes int64 `json:"diskBytes,omitempty"`
}

// NodeReport is a node's latest word on a task.
type NodeReport struct {
	// Name of the EdgeNode.
	Name string `json:"name"`

	// UID of the EdgeNode.
	UID types.UID `json:"uid"`

	// Task that the report is about.
	Task string `json:"task"`

	// Revision rises with each report of this node on this task.
	Revision int64 `json:"revision"`

	// Time is when a hub received the report.
	// +optional
	Time *metav1.Time `json:"time,omitempty"`

	// Images has one entry for each of spec.work.images, in that order.
	// +listType=atomic
	Images []ImageReport `json:"images"`
}

// ImageDeliverySliceStatus is written by the hubs.
type ImageDeliverySliceStatus struct {
	// Nodes holds the latest report of each member that has sent one.
	// +listType=atomic
	// +optional
	Nodes []NodeReport `json:"nodes,omitempty"`
}

// ImageDeliverySlice holds up to 200 nodes of one ImageDelivery. Only
// cloudcore writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Delivery,type=string,JSONPath=`.spec.delivery`
// +kubebuilder:printcolumn:name=First node,type=string,JSONPath=`.spec.nodes[0].name`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Task,type=string,JSONPath=`.spec.task`,priority=1
type ImageDeliverySlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ImageDeliverySliceSpec `json:"spec"`
	// +optional
	Status ImageDeliverySliceStatus `json:"status,omitzero"`
}

// ImageDeliverySliceList is a list of ImageDeliverySlice.
//
// +kubebuilder:object:root=true
type ImageDeliverySliceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImageDeliverySlice `json:"items"`
}
