package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// TaskStatus is a node's state as KubeEdge's later v1alpha1 gives it.
type TaskStatus struct {
	// NodeName is the node's name.
	// +optional
	NodeName string `json:"nodeName,omitempty"`

	// State is Pulling, Successful or Failed; unset until the node starts.
	// +optional
	State string `json:"state,omitempty"`

	// Event is the step at which the node stands: Init, Check, Pull or TimeOut.
	// +optional
	Event string `json:"event,omitempty"`

	// Action is Success or Failure once the node has ended.
	// +optional
	Action string `json:"action,omitempty"`

	// Reason says why the node failed, or what it waits for.
	// +optional
	Reason string `json:"reason,omitempty"`

	// Time is that of the node's latest report.
	// +optional
	Time string `json:"time,omitempty"`
}

// NodeTaskStatus is a node's state as v1alpha2 gives it.
type NodeTaskStatus struct {
	// NodeName is the node's name.
	// +optional
	NodeName string `json:"nodeName,omitempty"`

	// Phase is Pending, InProgress, Successful or Failure.
	// +optional
	Phase string `json:"phase,omitempty"`

	// Reason says why the node failed, or what it waits for.
	// +optional
	Reason string `json:"reason,omitempty"`

	// ActionFlow holds the steps that the node has been through.
	// +optional
	ActionFlow []ActionStatus `json:"actionFlow,omitempty"`

	// ImageStatus has an entry for each image once the node has started.
	// +optional
	ImageStatus []ImageResult `json:"imageStatus,omitempty"`
}

// ActionStatus is the result of one step on one node.
type ActionStatus struct {
	// Action is Check or Pull.
	// +optional
	Action string `json:"action,omitempty"`

	// Status is True if the step succeeded.
	// +optional
	Status metav1.ConditionStatus `json:"status,omitempty"`

	// Reason says why it did not.
	// +optional
	Reason string `json:"reason,omitempty"`

	// Time is that of the node's latest report.
	// +optional
	Time string `json:"time,omitempty"`
}

// ImageResult is the state of one image on one node, as v1alpha2 gives it.
type ImageResult struct {
	// Image as the spec names it.
	// +optional
	Image string `json:"image,omitempty"`

	// Status is True or False once the image has ended.
	// +optional
	Status metav1.ConditionStatus `json:"status,omitempty"`

	// Reason says why the image failed, or how far it has come.
	// +optional
	Reason string `json:"reason,omitempty"`
}
