package v1alpha1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The conditions of a delivery.
const (
	// ConditionReady is true while every selected node has every image.
	ConditionReady = "Ready"
	// ConditionMinReady, on a delivery with minReady, is true while at least that many nodes have every image.
	ConditionMinReady = "MinReady"
	// ConditionPinned, on a kept delivery, is false if a node's runtime cannot
	// shield the images from the kubelet's collection.
	ConditionPinned = "Pinned"
)

// ClusterOwnerLabel marks a delivery whose owner has no namespace.
const ClusterOwnerLabel = "drayage.dev/cluster-owner"

// CreatedAnnotation has a time in RFC 3339. It orders the releases of a series that were created within one second.
const CreatedAnnotation = "drayage.dev/created"

// ReferencedImagesAnnotation adds the images that a workload's containers name in command, args and env. It is set to "true", beside PrePullLabel.
const ReferencedImagesAnnotation = "drayage.dev/referenced-images"

// PrePullLabel gives a workload a kept delivery when it is set to "true".
const PrePullLabel = "drayage.dev/prepull"

// Image is an image reference, written as in a Pod.
//
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:XValidation:rule=`self.matches(r'^([a-zA-Z0-9.:\[\]-]+/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@\w+:[a-f0-9]+)?$')`,message="must be an image reference such as registry.example.com/shop/till:1.2, with a lower-case path and no scheme or spaces"
type Image string

// Check is a condition that a node must meet before it pulls.
//
// +kubebuilder:validation:Enum=disk;cpu;mem
type Check string

// The checks that a node can make.
const (
	CheckDisk   Check = "disk"
	CheckCPU    Check = "cpu"
	CheckMemory Check = "mem"
)

// PullPolicy says whether an image that the node already has is pulled again.
//
// +kubebuilder:validation:Enum=IfNotPresent;Always
type PullPolicy string

// The pull policies.
const (
	PullIfNotPresent PullPolicy = "IfNotPresent"
	PullAlways       PullPolicy = "Always"
)

// Selection says when a node selector is evaluated.
//
// +kubebuilder:validation:Enum=Continuous;Once
type Selection string

// The kinds of selection.
const (
	SelectContinuous Selection = "Continuous"
	SelectOnce       Selection = "Once"
)

// Phase is how far a delivery, a node or an image has come.
type Phase string

// The phases. A delivery is never Pending.
const (
	PhasePending   Phase = "Pending"
	PhaseRunning   Phase = "Running"
	PhaseSucceeded Phase = "Succeeded"
	PhaseFailed    Phase = "Failed"
	// PhaseSkipped is that of a node on which a newer release of the series has taken the delivery's place.
	PhaseSkipped Phase = "Skipped"
)

// Ended reports whether the phase is final.
func (p Phase) Ended() bool { return p == PhaseSucceeded || p == PhaseFailed || p == PhaseSkipped }

// PullSecret names a Secret that holds registry credentials.
type PullSecret struct {
	// Name of the Secret.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// Namespace of the Secret; the delivery's own if unset. Only a delivery in
	// cloudcore's namespace may name another.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// Optional lets the delivery go on when the Secret is missing or unusable.
	// +optional
	Optional bool `json:"optional,omitempty"`
}

// SandboxConfig is passed to the runtime with a pull. Some runtimes choose a
// snapshotter by it.
type SandboxConfig struct {
	// Labels of the sandbox.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Annotations of the sandbox. With the labels, they may take up 16 KiB.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}

// RuntimeHandler names the images that Pods of one RuntimeClass use.
type RuntimeHandler struct {
	// Name is the RuntimeClass's handler, or * for every handler that a node has.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$`
	Name string `json:"name"`

	// Images are among the delivery's own. Unset means all of them.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=512
	// +listType=atomic
	// +optional
	Images []string `json:"images,omitempty"`
}

// PodSelector selects the nodes on which Pods run.
type PodSelector struct {
	metav1.LabelSelector `json:",inline"`

	// AllNamespaces looks beyond the delivery's own. Only a delivery in
	// cloudcore's namespace may set it.
	// +optional
	AllNamespaces bool `json:"allNamespaces,omitempty"`

	// NamespaceSelector narrows the namespaces by their labels.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
}

// Placement selects the nodes on which a Pod with these fields could run.
type Placement struct {
	// NodeName is as in a Pod, and overrides the rest.
	// +optional
	NodeName string `json:"nodeName,omitempty"`

	// NodeSelector is as in a Pod.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// NodeAffinity is a Pod's required node affinity.
	// +optional
	NodeAffinity *corev1.NodeSelector `json:"nodeAffinity,omitempty"`

	// Tolerations are as in a Pod. Taints under node.kubernetes.io, such as
	// unreachable, exclude no node: they pass.
	// +listType=atomic
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
}

// Work is what each node must do. Editing any of it runs the delivery again.
type Work struct {
	// Images to put on each node, in this order.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	Images []Image `json:"images"`

	// ImagePullPolicy is IfNotPresent (the default), or Always to ask the
	// registry even when the node has the image. With keep, Always follows the tags at refreshInterval.
	// +optional
	ImagePullPolicy PullPolicy `json:"imagePullPolicy,omitempty"`

	// IfNotPresent names those of the images to which Always does not apply, such as a pause image.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=512
	// +listType=atomic
	// +optional
	IfNotPresent []string `json:"ifNotPresent,omitempty"`

	// PullSecrets hold registry credentials. A node receives only those that
	// match its images.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	PullSecrets []PullSecret `json:"pullSecrets,omitempty"`

	// Checks to pass before a pull: cpu and mem must be at most 80% used. The
	// node's disk ceiling holds whether or not disk is listed.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	Checks []Check `json:"checks,omitempty"`

	// Retries is the number of further attempts at an image after the first
	// has failed. Unset means 3.
	// +kubebuilder:validation:Minimum=0
	// +optional
	Retries *int32 `json:"retries,omitempty"`

	// TimeoutSeconds limits a node's own work on all the images. Time spent
	// queued, powered off or cut off does not count. 0 or unset means no limit.
	// +kubebuilder:validation:Minimum=0
	// +optional
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`

	// AttemptTimeoutSeconds limits one attempt at one image, counted in the
	// same way. 0 or unset means no limit.
	// +kubebuilder:validation:Minimum=0
	// +optional
	AttemptTimeoutSeconds int32 `json:"attemptTimeoutSeconds,omitempty"`

	// Keep makes the delivery last until it is deleted. Each node pins the
	// images and pulls again any that goes missing, with or without a hub, and
	// so keeps the registry's credentials.
	// +optional
	Keep bool `json:"keep,omitempty"`

	// Reclaim lets a node remove an image that this kept delivery brought to it,
	// once no delivery or container has used it for a while. It may be set on a
	// delivery that a job or a workload owns.
	// +optional
	Reclaim bool `json:"reclaim,omitempty"`

	// Series names the thing that this delivery is a release of. On the nodes that both select, a newer
	// delivery of the series in this namespace takes the place of an older one that they have not finished.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	// +optional
	Series string `json:"series,omitempty"`

	// KeepPrevious is how many earlier releases of the series a node keeps once it has this one. It removes the
	// images that Drayage has brought for older ones, unless something uses them. Unset means that all stay.
	// A kept delivery is a series by itself. It may be set on a delivery that a job or a workload owns.
	// +kubebuilder:validation:Minimum=0
	// +optional
	KeepPrevious *int32 `json:"keepPrevious,omitempty"`

	// Rollback is set by dray series rollback.
	// +optional
	Rollback *Rollback `json:"rollback,omitempty"`

	// Retire ends the series. Each node removes the images that Drayage has brought for it, once nothing else wants them.
	// +optional
	Retire bool `json:"retire,omitempty"`

	// Prune removes the images from each node on which Drayage has brought them and nothing
	// uses them. Only a delivery in cloudcore's namespace may set it.
	// +optional
	Prune bool `json:"prune,omitempty"`

	// Upgrade means that the one image is edgecore's own. Each node runs the program in it, if its upgrade key has signed it.
	// Only a delivery in cloudcore's namespace may set it.
	// +optional
	Upgrade bool `json:"upgrade,omitempty"`

	// CheckOnly asks each node's runtime for the images and pulls nothing. One
	// that is not there fails with ImageMissing.
	// +optional
	CheckOnly bool `json:"checkOnly,omitempty"`

	// Estimate has each node say what a pull of each missing image would take, and pulls nothing.
	// +optional
	Estimate bool `json:"estimate,omitempty"`

	// SandboxConfig is passed to the runtime with each pull.
	// +optional
	SandboxConfig *SandboxConfig `json:"sandboxConfig,omitempty"`

	// RuntimeHandlers have images unpacked and checked for these handlers too, on
	// the nodes where they have a snapshotter of their own. They may take up 128 KiB.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	RuntimeHandlers []RuntimeHandler `json:"runtimeHandlers,omitempty"`

	// AnyPlatform delivers an image that is not built for the node's platform,
	// for emulation or because it is mislabelled. It may be set on a delivery
	// that a job or a workload owns.
	// +optional
	AnyPlatform bool `json:"anyPlatform,omitempty"`
}

// Pulls reports whether the work brings images. A check, an estimate and a removal do not.
func (w *Work) Pulls() bool { return !w.CheckOnly && !w.Estimate && !w.Prune && !w.Retire }

// PullsAlways reports whether a node asks the registry for an image even if it has one of that name.
func (w *Work) PullsAlways(image Image) bool {
	return w.ImagePullPolicy == PullAlways && !slices.Contains(w.IfNotPresent, string(image))
}

// ImageDeliverySpec says which images go to which nodes, and how.
//
// +kubebuilder:validation:XValidation:rule="[has(self.nodeNames) && size(self.nodeNames) > 0, has(self.nodeSelector), has(self.podSelector), has(self.placement)].exists_one(x, x)",message="set exactly one of nodeNames and nodeSelector, or else podSelector or placement; nodeSelector: {} selects every node"
// +kubebuilder:validation:XValidation:rule="!has(self.keep) || !self.keep || !(has(self.activeDeadlineSeconds) || (has(self.selection) && self.selection == 'Once'))",message="a kept delivery never ends and follows its selector, so it takes neither activeDeadlineSeconds nor selection: Once"
// +kubebuilder:validation:XValidation:rule="!has(self.reclaim) || !self.reclaim || (has(self.keep) && self.keep)",message="reclaim needs keep: true, or the node could not tell that the images are still wanted"
// +kubebuilder:validation:XValidation:rule="!has(self.keep) || !self.keep || !((has(self.checkOnly) && self.checkOnly) || (has(self.estimate) && self.estimate) || (has(self.prune) && self.prune))",message="checkOnly, estimate and prune pull nothing, so they cannot go with keep; drop one"
// +kubebuilder:validation:XValidation:rule="!has(self.keepPrevious) || has(self.series) || (has(self.keep) && self.keep)",message="keepPrevious needs series or keep: true, or the node could not tell which releases belong together"
// +kubebuilder:validation:XValidation:rule="!has(self.retire) || !self.retire || (has(self.series) && !(has(self.keep) && self.keep))",message="retire needs the series to end, and cannot go with keep"
// +kubebuilder:validation:XValidation:rule="!has(self.pauseAfterCanary) || !self.pauseAfterCanary || has(self.canary)",message="pauseAfterCanary needs canary, which selects the nodes that go first"
type ImageDeliverySpec struct {
	Work `json:",inline"`

	// NodeNames lists EdgeNodes. One that has not joined fails with NodeNotFound.
	// +kubebuilder:validation:MaxItems=10000
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=atomic
	// +optional
	NodeNames []string `json:"nodeNames,omitempty"`

	// NodeSelector selects EdgeNodes by their own labels and those of the Node
	// of the same name. An empty selector selects every node.
	// +optional
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`

	// PodSelector selects the joined nodes that have a matching Pod which has
	// not ended and is not being deleted.
	// +optional
	PodSelector *PodSelector `json:"podSelector,omitempty"`

	// Placement selects the joined nodes on which a Pod could run.
	// +optional
	Placement *Placement `json:"placement,omitempty"`

	// RetryFailed runs the delivery again, on the nodes that have failed and no
	// others, each time it is raised. It may be set on a delivery that a job owns.
	// +kubebuilder:validation:Minimum=0
	// +optional
	RetryFailed int32 `json:"retryFailed,omitempty"`

	// Paused stops transfers and keeps their bytes. A node that has had a kept
	// image still repairs it. It may be set on a delivery that a job or a workload owns.
	// +optional
	Paused bool `json:"paused,omitempty"`

	// CancelRun, when it equals status.run, fails the nodes that have not
	// finished, and ends a kept delivery and any hold too. An edit of the work makes another
	// run. It may be set on a delivery that a job or a workload owns.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	CancelRun string `json:"cancelRun,omitempty"`

	// HoldFor is the longest that a node pins an image, and brings it back, while no container has used it.
	// Unset means 720h, and 0s no hold. It may be set on a delivery that a job owns.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') || duration(self) == duration('0s')",message="must be a duration of at least 1s, such as 72h, or 0s for no hold"
	// +optional
	HoldFor *metav1.Duration `json:"holdFor,omitempty"`

	// TTLSecondsAfterFinished deletes the delivery this long after its verdict, but not while it is a series' current release.
	// +kubebuilder:validation:Minimum=0
	// +optional
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`

	// Selection is Continuous (the default) to follow the selector until the
	// delivery ends, or Once to keep the nodes that matched at the start.
	// +optional
	Selection Selection `json:"selection,omitempty"`

	// Parallelism is the most nodes that work at once. Unset means no limit,
	// and 0 lets no further node start.
	// +kubebuilder:validation:Minimum=0
	// +optional
	Parallelism *int32 `json:"parallelism,omitempty"`

	// MaxSites is the most sites at which nodes work at once. A node without a
	// site counts as one. It may be set on a delivery that a job or a workload owns.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxSites *int32 `json:"maxSites,omitempty"`

	// MaxNodesPerSite is the most nodes that work at once at each site. It may
	// be set on a delivery that a job or a workload owns.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxNodesPerSite *int32 `json:"maxNodesPerSite,omitempty"`

	// Canary selects the nodes that go first. The others start once all of these have
	// succeeded. It may be set on a delivery that a job or a workload owns.
	// +optional
	Canary *metav1.LabelSelector `json:"canary,omitempty"`

	// PauseAfterCanary keeps the others waiting after that, until it is unset. It may be set wherever canary may.
	// +optional
	PauseAfterCanary bool `json:"pauseAfterCanary,omitempty"`

	// MinReady is the count or the percentage of nodes, such as "98%", at which the condition
	// MinReady turns true. It may be set on a delivery that a job or a workload owns.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule=`type(self) == int ? self >= 1 : self.matches(r'^[0-9]+(\.[0-9]+)?%$')`,message="must be a count of at least 1, or a percentage such as 98%"
	// +optional
	MinReady *intstr.IntOrString `json:"minReady,omitempty"`

	// FailureTolerance is the share of nodes, from "0" (the default) to "1",
	// that may fail without failing the delivery.
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:XValidation:rule=`self.matches(r'^(0?\.[0-9]+|0|1(\.0+)?)$')`,message="must be a decimal from 0 to 1, such as 0.05"
	// +optional
	FailureTolerance string `json:"failureTolerance,omitempty"`

	// ActiveDeadlineSeconds ends the delivery this long after its start, and
	// fails the nodes that have not finished. Unset means no deadline.
	// +kubebuilder:validation:Minimum=1
	// +optional
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`

	// RefreshInterval is how often a kept delivery with imagePullPolicy Always
	// looks whether its tags have moved. Unset means 10m, and 0s that they are
	// resolved only at the start. It may be set on a delivery that a job or a workload owns.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') || duration(self) == duration('0s')",message="must be a duration of at least 1s, such as 5m or 6h, or 0s for never"
	// +optional
	RefreshInterval *metav1.Duration `json:"refreshInterval,omitempty"`

	// OfflineTimeout is how long a node may stay away before it fails, such as
	// "72h". Unset means cloudcore's --offline-timeout, 24h by default. The node still gets the images when it returns.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be a duration of at least 1s, such as 90m or 72h"
	// +optional
	OfflineTimeout *metav1.Duration `json:"offlineTimeout,omitempty"`
}

// Failure says what failed where, and why.
type Failure struct {
	// Node on which it failed.
	Node string `json:"node"`

	// Image that failed; unset when the node as a whole did.
	// +optional
	Image string `json:"image,omitempty"`

	// Reason is one word from a fixed set, such as ImageNotFound.
	Reason string `json:"reason"`

	// Message names the cause and the next step.
	// +optional
	Message string `json:"message,omitempty"`

	// NextStep is the part of Message that says what to do, if that is known.
	// +optional
	NextStep string `json:"nextStep,omitempty"`
}

// Progress counts the bytes of compressed layers. An image that a node has
// already counts for nothing.
type Progress struct {
	// BytesDone is how much has arrived, or was there from another image.
	// +optional
	BytesDone int64 `json:"bytesDone,omitempty"`

	// BytesTotal is how much there is, as far as any node has found out.
	// +optional
	BytesTotal int64 `json:"bytesTotal,omitempty"`

	// UnsizedImages are not in BytesTotal yet, since no node has begun on them.
	// +optional
	UnsizedImages int32 `json:"unsizedImages,omitempty"`
}

// Sources says where the bytes of compressed layers came from. A plain pull counts for none.
type Sources struct {
	// BytesFromRegistry crossed the link, from a registry or a mirror.
	// +optional
	BytesFromRegistry int64 `json:"bytesFromRegistry,omitempty"`

	// BytesFromPeers came from other nodes of the site.
	// +optional
	BytesFromPeers int64 `json:"bytesFromPeers,omitempty"`

	// BytesPresent were on the node already, as layers or as the whole image.
	// +optional
	BytesPresent int64 `json:"bytesPresent,omitempty"`

	// BytesFromHub crossed the link, from the hub's depot.
	// +optional
	BytesFromHub int64 `json:"bytesFromHub,omitempty"`

	// BytesFromBundles were read from a bundle that was plugged into the node.
	// +optional
	BytesFromBundles int64 `json:"bytesFromBundles,omitempty"`

	// BytesSavedByDeltas did not have to come, since a delta came in the layer's place.
	// +optional
	BytesSavedByDeltas int64 `json:"bytesSavedByDeltas,omitempty"`
}

// Add counts other in.
func (s *Sources) Add(other Sources) {
	s.BytesFromRegistry += other.BytesFromRegistry
	s.BytesFromPeers += other.BytesFromPeers
	s.BytesPresent += other.BytesPresent
	s.BytesFromHub += other.BytesFromHub
	s.BytesFromBundles += other.BytesFromBundles
	s.BytesSavedByDeltas += other.BytesSavedByDeltas
}

// ResolvedImage is the content that a name stands for in one delivery.
type ResolvedImage struct {
	// Image as the spec names it, or the full name that some nodes' Podman takes a short one for.
	Image string `json:"image"`

	// Digest is what the registry gave the depot, or else what the nodes report of their registries.
	Digest string `json:"digest"`
}

// ImageDeliveryStatus sums up the nodes. Each node's own state is in the
// delivery's ImageDeliverySlices.
type ImageDeliveryStatus struct {
	// Phase is Running, Succeeded or Failed.
	// +optional
	Phase Phase `json:"phase,omitempty"`

	// State is the phase, or for a delivery that is running, Paused or Keeping where that applies.
	// +optional
	State string `json:"state,omitempty"`

	// Reason says in one word why the delivery failed, or what it waits for.
	// +optional
	Reason string `json:"reason,omitempty"`

	// Message says the same in full.
	// +optional
	Message string `json:"message,omitempty"`

	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Run identifies the work and the choice of nodes. A verdict stands until
	// an edit changes it.
	// +optional
	Run string `json:"run,omitempty"`

	// RetryFailed is the value of spec.retryFailed that has been acted on.
	// +optional
	RetryFailed int32 `json:"retryFailed,omitempty"`

	// StartTime is when this run began.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`

	// CompletionTime is when this run reached its verdict.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`

	// Desired is the number of selected nodes.
	// +optional
	Desired int32 `json:"desired"`

	// Active is the number of nodes at work.
	// +optional
	Active int32 `json:"active"`

	// Waiting is the number of unfinished nodes that are queued or away.
	// +optional
	Waiting int32 `json:"waiting"`

	// Succeeded is the number of nodes whose runtime confirmed every image.
	// +optional
	Succeeded int32 `json:"succeeded"`

	// Ready is the number of those that still have them.
	// +optional
	Ready int32 `json:"ready"`

	// Failed is the number of nodes that failed.
	// +optional
	Failed int32 `json:"failed"`

	// Release places a delivery in its series.
	// +optional
	Release *ReleaseStatus `json:"release,omitempty"`

	// Skipped is the number of nodes on which a newer release of the series has taken this one's place.
	// +optional
	Skipped int32 `json:"skipped,omitempty"`

	Progress `json:",inline"`
	Sources  `json:",inline"`

	// Images holds the digest that every node must end with, for each image
	// that the depot or a node has resolved.
	// +listType=atomic
	// +optional
	Images []ResolvedImage `json:"images,omitempty"`

	// Failures holds the first 20 failures.
	// +listType=atomic
	// +optional
	Failures []Failure `json:"failures,omitempty"`

	// Conditions holds Ready, which is true while every node has every image,
	// MinReady if the spec has that, and for a kept delivery Pinned.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ImageDelivery puts images on edge nodes. Each ImagePrePullJob and
// ImagePullJob owns one, and it can be written directly.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=drayage
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name=Active,type=integer,JSONPath=`.status.active`
// +kubebuilder:printcolumn:name=Waiting,type=integer,JSONPath=`.status.waiting`
// +kubebuilder:printcolumn:name=Succeeded,type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name=Failed,type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
type ImageDelivery struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ImageDeliverySpec `json:"spec"`
	// +optional
	Status ImageDeliveryStatus `json:"status,omitzero"`
}

// ImageDeliveryList is a list of ImageDelivery.
//
// +kubebuilder:object:root=true
type ImageDeliveryList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImageDelivery `json:"items"`
}
