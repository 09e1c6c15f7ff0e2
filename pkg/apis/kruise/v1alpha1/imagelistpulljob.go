package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	drayage "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// ImageListPullJobSpec says which images go to which nodes. Parallelism and
// the deadline hold for each image by itself.
type ImageListPullJobSpec struct {
	// Images to pull.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=255
	// +listType=set
	Images []drayage.Image `json:"images"`

	ImagePullJobTemplate `json:",inline"`
}

// FailedImageStatus names an image that failed on at least one node.
type FailedImageStatus struct {
	// ImagePullJob is the job that has the details.
	// +optional
	ImagePullJob string `json:"imagePullJob,omitempty"`

	// Name is the image.
	// +optional
	Name string `json:"name,omitempty"`

	// Message says why it failed.
	// +optional
	Message string `json:"message,omitempty"`
}

// ImageListPullJobStatus counts the job's images.
type ImageListPullJobStatus struct {
	// StartTime is when the job began.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`

	// CompletionTime is when the last image ended.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`

	// Desired is the number of images.
	Desired int32 `json:"desired"`

	// Active is the number of images that a node is pulling.
	// +optional
	Active int32 `json:"active"`

	// Completed is the number of images on which every node has ended.
	// +optional
	Completed int32 `json:"completed"`

	// Succeeded is the number of images on which every node has succeeded.
	// +optional
	Succeeded int32 `json:"succeeded"`

	// FailedImageStatuses lists the images that failed somewhere.
	// +optional
	FailedImageStatuses []FailedImageStatus `json:"failedImageStatuses,omitempty"`
}

// ImageListPullJob pulls several images, each by an ImagePullJob of its own.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=TOTAL,type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name=SUCCEEDED,type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name=COMPLETED,type=integer,JSONPath=`.status.completed`
// +kubebuilder:printcolumn:name=AGE,type=date,JSONPath=`.metadata.creationTimestamp`
type ImageListPullJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ImageListPullJobSpec `json:"spec"`
	// +optional
	Status ImageListPullJobStatus `json:"status,omitzero"`
}

// ImageListPullJobList is a list of ImageListPullJob.
//
// +kubebuilder:object:root=true
type ImageListPullJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ImageListPullJob `json:"items"`
}
