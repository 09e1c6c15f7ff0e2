// Package v1alpha1 holds KubeEdge's ImagePrePullJob as Drayage serves it.
//
// +kubebuilder:object:generate=true
// +groupName=operations.kubeedge.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	drayage "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "operations.kubeedge.io", Version: "v1alpha1"}

// AddToScheme registers this API's kinds.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &ImagePrePullJob{}, &ImagePrePullJobList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}

// State is how far a job, a node or an image has come. What has not started
// has none.
//
// +kubebuilder:validation:Enum=prepulling;successful;failed
type State string

// The states.
const (
	StatePrePulling State = "prepulling"
	StateSuccessful State = "successful"
	StateFailed     State = "failed"
)

// ImagePrePullTemplate says which images go to which nodes.
//
// +kubebuilder:validation:XValidation:rule="(has(self.nodeNames) && size(self.nodeNames) > 0) != has(self.labelSelector)",message="set exactly one of nodeNames and labelSelector"
type ImagePrePullTemplate struct {
	// Images to pull, in this order. One that the node has is skipped.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Images []drayage.Image `json:"images"`

	// NodeNames lists the nodes. One that has not joined fails with NodeNotFound.
	// +kubebuilder:validation:MaxItems=10000
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	NodeNames []string `json:"nodeNames,omitempty"`

	// LabelSelector selects the nodes, once, when the job starts.
	// +optional
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`

	// ImageSecrets names one Secret with registry credentials, as namespace/name.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:XValidation:rule=`self.matches('^([a-z0-9-]+/[a-z0-9.-]+)?$')`,message="must name one Secret as namespace/name, such as default/registry-login"
	// +optional
	ImageSecrets string `json:"imageSecrets,omitempty"`

	// CheckItems are checked before a pull: cpu and mem must be at most 80%
	// used. The node's disk ceiling holds whether or not disk is listed.
	// +kubebuilder:default={disk}
	// +kubebuilder:validation:MaxItems=8
	// +optional
	CheckItems []drayage.Check `json:"checkItems,omitempty"`

	// RetryTimes is the number of further attempts at an image after the first
	// has failed.
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +optional
	RetryTimes int32 `json:"retryTimes,omitempty"`

	// TimeoutSecondsOnEachNode limits a node's own work. Time spent queued,
	// powered off or cut off does not count. 0 or unset means 360.
	// +kubebuilder:validation:Minimum=0
	// +optional
	TimeoutSecondsOnEachNode int32 `json:"timeoutSecondsOnEachNode,omitempty"`

	// TimeoutSeconds is KubeEdge's later name for the same limit, and wins if
	// it is above 0.
	// +kubebuilder:validation:Minimum=0
	// +optional
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`

	// FailureTolerate is the share of nodes, from "0" (the default) to "1", that
	// may fail without failing the job.
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:XValidation:rule=`self.matches(r'^(0?\.[0-9]+|0|1(\.0+)?)?$')`,message="must be a decimal from 0 to 1, such as 0.05"
	// +optional
	FailureTolerate string `json:"failureTolerate,omitempty"`

	// Concurrency is the most nodes that work at once. 0 or less means 1.
	// +kubebuilder:default=1
	// +optional
	Concurrency int32 `json:"concurrency,omitempty"`
}

// ImagePrePullJobSpec describes the job.
type ImagePrePullJobSpec struct {
	// ImagePrePullTemplate says which images go to which nodes.
	ImagePrePullTemplate ImagePrePullTemplate `json:"imagePrePullTemplate"`
}

// ImageStatus is the state of one image on one node.
type ImageStatus struct {
	// Image as the spec names it.
	// +optional
	Image string `json:"image,omitempty"`

	// State is unset until the node starts on this image.
	// +optional
	State State `json:"state,omitempty"`

	// Reason says why the image failed, or what it waits for.
	// +optional
	Reason string `json:"reason,omitempty"`
}

// ImagePrePullStatus is the state of one node.
type ImagePrePullStatus struct {
	// NodeName is the node's name.
	// +optional
	NodeName string `json:"nodeName,omitempty"`

	// State is unset until the node starts.
	// +optional
	State State `json:"state,omitempty"`

	// Reason says why the node failed, or what it waits for.
	// +optional
	Reason string `json:"reason,omitempty"`

	// NodeStatus says the same in the shape of KubeEdge's later v1alpha1.
	// +optional
	NodeStatus *TaskStatus `json:"nodeStatus,omitempty"`

	// ImageStatus has an entry for each image once the node has started.
	// +optional
	ImageStatus []ImageStatus `json:"imageStatus,omitempty"`
}

// ImagePrePullJobStatus is the state of the job and its nodes.
type ImagePrePullJobStatus struct {
	// ObservedGeneration is that of the spec which this status describes.
	// Drayage adds it.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// State of the job.
	// +optional
	State State `json:"state,omitempty"`

	// Reason says why the job failed, or what it waits for.
	// +optional
	Reason string `json:"reason,omitempty"`

	// Event is the step at which the job stands: Init, Check, Pull or TimeOut.
	// +optional
	Event string `json:"event,omitempty"`

	// Action is Success or Failure once the job has ended.
	// +optional
	Action string `json:"action,omitempty"`

	// Time is when the job ended, or else when it began.
	// +optional
	Time string `json:"time,omitempty"`

	// Phase is v1alpha2's word for the state: InProgress, Completed or Failure.
	// +optional
	Phase string `json:"phase,omitempty"`

	// NodeStatus has v1alpha2's entry for each node in status.
	// +optional
	NodeStatus []NodeTaskStatus `json:"nodeStatus,omitempty"`

	// Status has an entry for each node. Past 512 KiB, failed nodes come first
	// and reason says how many were left out.
	// +optional
	Status []ImagePrePullStatus `json:"status,omitempty"`
}

// ImagePrePullJob pulls images onto edge nodes before they are needed.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.reason`
type ImagePrePullJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ImagePrePullJobSpec `json:"spec"`
	// +optional
	Status ImagePrePullJobStatus `json:"status,omitzero"`
}

// ImagePrePullJobList is a list of ImagePrePullJob.
//
// +kubebuilder:object:root=true
type ImagePrePullJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImagePrePullJob `json:"items"`
}
