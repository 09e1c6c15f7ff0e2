// Package v1alpha1 holds OpenKruise's image jobs as Drayage serves them.
//
// +kubebuilder:object:generate=true
// +groupName=apps.kruise.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	drayage "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "apps.kruise.io", Version: "v1alpha1"}

// AddToScheme registers this API's kinds.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &ImagePullJob{}, &ImagePullJobList{}, &ImageListPullJob{}, &ImageListPullJobList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}

// CompletionType says whether a job ends.
type CompletionType string

// The completion types.
const (
	// CompleteAlways ends the job once every node has ended.
	CompleteAlways CompletionType = "Always"
	// CompleteNever keeps the image on the nodes until the job is deleted.
	CompleteNever CompletionType = "Never"
)

// NodeSelector selects nodes by name or by label.
//
// +kubebuilder:validation:XValidation:rule="!has(self.names) || size(self.names) == 0 || ((!has(self.matchLabels) || size(self.matchLabels) == 0) && (!has(self.matchExpressions) || size(self.matchExpressions) == 0))",message="select by names or by labels, not both"
type NodeSelector struct {
	// Names lists the nodes. One that has not joined fails with NodeNotFound.
	// +kubebuilder:validation:MaxItems=10000
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=set
	// +optional
	Names []string `json:"names,omitempty"`

	metav1.LabelSelector `json:",inline"`
}

// PullPolicy limits the attempts at the image on each node.
type PullPolicy struct {
	// TimeoutSeconds limits one attempt. Time spent queued, powered off or cut
	// off does not count. 0 means 600.
	// +kubebuilder:default=600
	// +kubebuilder:validation:Minimum=0
	// +optional
	TimeoutSeconds *int32 `json:"timeoutSeconds,omitempty"`

	// BackoffLimit is the number of further attempts after the first has failed.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +optional
	BackoffLimit *int32 `json:"backoffLimit,omitempty"`
}

// CompletionPolicy says how the job ends.
//
// +kubebuilder:validation:XValidation:rule="!has(self.type) || self.type != 'Never' || !(has(self.activeDeadlineSeconds) || has(self.ttlSecondsAfterFinished))",message="type Never takes neither activeDeadlineSeconds nor ttlSecondsAfterFinished"
type CompletionPolicy struct {
	// Type is Always to end once every node has ended, or Never to keep the
	// image on the nodes until the job is deleted.
	// +kubebuilder:default=Always
	// +kubebuilder:validation:Enum=Always;Never
	// +optional
	Type CompletionType `json:"type,omitempty"`

	// ActiveDeadlineSeconds ends the job this long after its start, and counts
	// unfinished nodes as failed.
	// +kubebuilder:validation:Minimum=1
	// +optional
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`

	// TTLSecondsAfterFinished deletes the job this long after it has ended.
	// Unset keeps it.
	// +kubebuilder:validation:Minimum=0
	// +optional
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// ImagePullJobSpec says which image goes to which nodes.
type ImagePullJobSpec struct {
	// Image to pull.
	Image drayage.Image `json:"image"`

	ImagePullJobTemplate `json:",inline"`
}

// ImagePullJobTemplate says where an image goes, and how.
//
// +kubebuilder:validation:XValidation:rule="!has(self.podSelector) || !has(self.selector)",message="set selector or podSelector, not both"
// +kubebuilder:validation:XValidation:rule="!has(self.completionPolicy.activeDeadlineSeconds) || self.completionPolicy.activeDeadlineSeconds >= self.pullPolicy.timeoutSeconds",message="completionPolicy.activeDeadlineSeconds must be at least pullPolicy.timeoutSeconds, which is 600 unless set"
type ImagePullJobTemplate struct {
	// PullSecrets names Secrets in the job's namespace. Missing ones are skipped.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	PullSecrets []string `json:"pullSecrets,omitempty"`

	// Selector chooses the nodes until the job ends. Unset or empty means all.
	// +optional
	Selector *NodeSelector `json:"selector,omitempty"`

	// PodSelector chooses the nodes of matching Pods in the job's namespace,
	// other than those that have ended or are being deleted.
	// +optional
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`

	// Parallelism is the most nodes that pull at once. Unset means 1, and 0
	// lets no further node start.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? (self >= 0 && self <= 2147483647) : self.matches('^[0-9]{1,9}$')",message="must be a number of nodes, 0 or more; percentages are not allowed"
	// +optional
	Parallelism *intstr.IntOrString `json:"parallelism,omitempty"`

	// PullPolicy limits the attempts at the image on each node.
	// +kubebuilder:default={}
	// +optional
	PullPolicy *PullPolicy `json:"pullPolicy,omitempty"`

	// ImagePullPolicy is IfNotPresent, or Always to ask the registry even when
	// the node has the image.
	// +kubebuilder:default=IfNotPresent
	// +optional
	ImagePullPolicy drayage.PullPolicy `json:"imagePullPolicy,omitempty"`

	// SandboxConfig is passed to the runtime with the pull.
	// +optional
	SandboxConfig *drayage.SandboxConfig `json:"sandboxConfig,omitempty"`

	// CompletionPolicy says how the job ends.
	// +kubebuilder:default={}
	// +optional
	CompletionPolicy CompletionPolicy `json:"completionPolicy,omitzero"`
}

// ImagePullJobStatus counts the job's nodes.
type ImagePullJobStatus struct {
	// ObservedGeneration is that of the spec which this status describes.
	// Drayage adds it.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// StartTime is when the job began.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`

	// CompletionTime is when the job ended.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`

	// Desired is the number of selected nodes.
	Desired int32 `json:"desired"`

	// Active is the number of nodes at work.
	// +optional
	Active int32 `json:"active"`

	// Succeeded is the number of nodes whose runtime confirmed the image.
	// +optional
	Succeeded int32 `json:"succeeded"`

	// Failed is the number of nodes that failed.
	// +optional
	Failed int32 `json:"failed"`

	// FailedNodes names the nodes that failed.
	// +optional
	FailedNodes []string `json:"failedNodes,omitempty"`

	// Message gives the job's progress in OpenKruise's words.
	// +optional
	Message string `json:"message,omitempty"`

	// Reason says why the job failed, or what it waits for. Drayage adds it.
	// +optional
	Reason string `json:"reason,omitempty"`

	// Progress is in bytes, over all nodes. Drayage adds it.
	drayage.Progress `json:",inline"`

	// Failures holds the first 20 failures. Drayage adds it.
	// +optional
	Failures []drayage.Failure `json:"failures,omitempty"`
}

// ImagePullJob pulls one image onto nodes before it is needed.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=TOTAL,type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name=ACTIVE,type=integer,JSONPath=`.status.active`
// +kubebuilder:printcolumn:name=SUCCEED,type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name=FAILED,type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name=AGE,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=MESSAGE,type=string,JSONPath=`.status.message`
type ImagePullJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ImagePullJobSpec `json:"spec"`
	// +optional
	Status ImagePullJobStatus `json:"status,omitzero"`
}

// ImagePullJobList is a list of ImagePullJob.
//
// +kubebuilder:object:root=true
type ImagePullJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImagePullJob `json:"items"`
}
